"""Embedder, judge, guards and detectors: all that reads a question for its meaning."""

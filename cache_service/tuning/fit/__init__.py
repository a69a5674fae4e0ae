"""Fits models and thresholds."""

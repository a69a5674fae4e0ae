"""Evaluation, replay and reports."""

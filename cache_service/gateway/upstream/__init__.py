"""Calls to backends: routes, retries, fallback and streams."""

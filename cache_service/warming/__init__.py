"""Fills the cache before anyone asks."""

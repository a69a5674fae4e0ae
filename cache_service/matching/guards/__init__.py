"""Cheap checks that refuse what the models would let through."""

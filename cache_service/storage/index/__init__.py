"""The nearest-neighbour indexes."""

"""Work in the background, one job a file."""

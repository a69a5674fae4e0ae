"""What the web console shows, and its static files."""

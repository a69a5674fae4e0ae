"""Settings, one module for each table."""

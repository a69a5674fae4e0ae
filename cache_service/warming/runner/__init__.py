"""The side that runs in `cache-service warm`."""

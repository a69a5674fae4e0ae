"""The HTTP client. It imports nothing of the server but the values in `core`."""

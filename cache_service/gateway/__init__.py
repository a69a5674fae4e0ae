"""The proxy: provider requests in, cached or forwarded replies out."""

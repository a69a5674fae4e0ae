"""The providers' routes, which lead to the proxy."""

"""The providers' own caches of prompt prefixes."""

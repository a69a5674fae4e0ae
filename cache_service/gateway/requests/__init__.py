"""From a provider's request to the cache's question."""

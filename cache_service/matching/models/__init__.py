"""The embedder and the judge, as the service runs them."""

"""Filling the cache ahead of traffic. `desk` and `lost` run in the service, the rest beside it."""

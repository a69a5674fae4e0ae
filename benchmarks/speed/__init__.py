"""`make bench`: the service beside its baselines, over real HTTP. See docs/performance.md."""

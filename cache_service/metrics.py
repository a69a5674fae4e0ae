"""Prometheus metrics. Labels are tenants, reasons and components, all of them bounded sets."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.lookups = self.counter("lookups", "Lookups by outcome", "tenant", "reason")
        self.stores = self.counter("stores", "Stores by outcome", "tenant", "reason")
        self.revisions = self.counter("revisions", "Revisions by outcome", "tenant", "reason")
        self.faults = self.counter("faults", "Calls that a model or store failed", "component")
        self.proxy_requests = self.counter("proxy_requests", "By outcome", "tenant", "outcome")
        self.proxy_tokens = self.counter("proxy_tokens", "Tokens", "tenant", "account", "kind")
        self.prompt_cache = self.counter("prompt_cache", "Calls by outcome", "tenant", "outcome")
        self.healthy = Gauge(
            "cache_service_healthy", "1 while a part works", ["component"], registry=self.registry
        )

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"cache_service_{name}", meaning, labels, registry=self.registry)

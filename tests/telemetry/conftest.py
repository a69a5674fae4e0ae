"""Most telemetry comes from the proxy, so these tests use its fixtures."""

from tests.gateway.conftest import chat, claude, provider, sdk, sdk_for, service, stats

__all__ = ["chat", "claude", "provider", "sdk", "sdk_for", "service", "stats"]

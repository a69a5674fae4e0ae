# Prometheus alerting rules. The thresholds are starting points: set them from your own traffic.
groups:
  - name: cache-service
    rules:
      - alert: CacheServiceAbsent
        expr: absent(cache_service_healthy)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of cache-service is being scraped.

      - alert: CacheServicePartDown
        expr: cache_service_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.component }} of {{ $labels.instance }} is failing. /readyz has the cause.

      - alert: CacheServiceRevisionsRefused
        expr: |
          sum(rate(cache_service_http_requests_total{route=~"/v1/revisions|/v1/webhooks/.*", status=~"[45].."}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Revisions are being refused, so answers from old documents may still be served.

      - alert: CacheServiceLookupsUnavailable
        expr: |
          sum by (tenant) (rate(cache_service_lookups_total{reason="unavailable"}[5m]))
            / sum by (tenant) (rate(cache_service_lookups_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.tenant }}'s lookups miss through a fault."

      - alert: CacheServiceModelsBusy
        expr: |
          sum by (tenant) (rate(cache_service_lookups_total{reason="busy"}[5m]))
            / sum by (tenant) (rate(cache_service_lookups_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.tenant }}'s lookups skip the models. Add cores or replicas."

      - alert: CacheServiceStoresWaiting
        expr: cache_service_stores_waiting > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The embedder is behind with {{ $labels.tenant }}'s stores. Soon its misses will wait for theirs.

      - alert: CacheServiceSlowLookups
        expr: |
          histogram_quantile(0.95, sum by (tenant, le) (rate(cache_service_lookup_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Lookups for {{ $labels.tenant }} are slow. If the judge stage is, add cores or replicas.

      - alert: CacheServiceHitRateHalved
        expr: |
          (
            sum by (tenant) (rate(cache_service_lookups_total{reason=~"exact|semantic"}[30m]))
              or 0 * sum by (tenant) (rate(cache_service_lookups_total[30m]))
          ) / sum by (tenant) (rate(cache_service_lookups_total[30m]))
            < 0.5 * sum by (tenant) (rate(cache_service_lookups_total{reason=~"exact|semantic"}[1d]))
              / sum by (tenant) (rate(cache_service_lookups_total[1d]))
          and sum by (tenant) (increase(cache_service_lookups_total[30m])) > 200
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The hit rate of {{ $labels.tenant }} is under half of the last day's. See its misses by reason.

      - alert: CacheServiceBackendErrors
        expr: |
          sum by (tenant) (rate(cache_service_proxy_requests_total{outcome="errors"}[5m]))
            / sum by (tenant) (rate(cache_service_proxy_requests_total{outcome!="hits"}[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.tenant }}'s backend calls fail."

      - alert: CacheServicePromptsDiverge
        expr: |
          sum by (tenant) (rate(cache_service_prompt_cache_total{outcome="diverged"}[30m]))
            / sum by (tenant) (rate(cache_service_prompt_cache_total[30m])) > 0.25
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The fixed part of {{ $labels.tenant }}'s prompts keeps changing. The console says where.

      - alert: CacheServiceLedgerReset
        expr: increase(cache_service_ledger_resets_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Redis may have lost data, so {{ $labels.tenant }} has no entries. Announce its documents' versions again.

      - alert: CacheServiceRedisEvicting
        expr: delta(cache_service_ledger_evicted_keys[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Redis is evicting keys. Give it more memory, or lower the tenants' max_bytes.

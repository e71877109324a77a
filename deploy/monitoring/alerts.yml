# Prometheus alert rules. NearsideDown expects the scrape job to be called "nearside".
groups:
  - name: nearside
    rules:
      - alert: NearsideDown
        expr: up{job="nearside"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot reach the sidecar, and its app may not be able to either.

      - alert: NearsideRedisUnreachable
        expr: nearside_breaker_state > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The breaker for a Redis node is not closed, so commands for its keys fail.

      - alert: NearsideStaleHits
        expr: increase(nearside_audit_stale_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The audit found L1 serving old values. Look for a proxy that drops Redis's invalidations.

      - alert: NearsideRefusingWrites
        expr: increase(nearside_refused_writes_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Redis is past admission.budget, so writes get OOM errors.

      - alert: NearsideRefusingClients
        expr: increase(nearside_refused_connections_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Connections are being turned away at limits.clients.

      - alert: NearsideLinksDropping
        expr: increase(nearside_link_drops_total[10m]) > 5
        labels: { severity: warning }
        annotations:
          summary: Links to Redis keep dropping. Each drop fails its commands and empties its part of L1.

      - alert: NearsideRedisShortOfMemory
        expr: nearside_memory_pressure >= 50
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Redis is near its memory limit, so fills of cache keys are being shed.

      - alert: NearsideSlowReplies
        expr: histogram_quantile(0.99, rate(nearside_reply_seconds_bucket{answer="waited"}[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the requests that wait for Redis, a lease or an origin take more than 250 ms.

      - alert: NearsideOriginFailing
        expr: rate(nearside_origin_failures_total[5m]) / rate(nearside_origin_calls_total[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the calls to a rule's origin fail.

      - alert: NearsideEventsLagging
        expr: nearside_events_lag > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Change events are piling up, so the keys that they invalidate stay stale for longer.

      - alert: NearsideStampede
        expr: nearside_stampeding_patterns > 0
        for: 5m
        labels: { severity: info }
        annotations:
          summary: Some keys are recomputed by many requests at once. The status page has the fix.

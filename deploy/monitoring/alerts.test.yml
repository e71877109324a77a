# For `promtool test rules`. Each series is harmless for half an hour, and then goes wrong.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="nearside"}', values: 1x10 0 1x18 0x30 }
      - { series: 'nearside_breaker_state{node="0"}', values: 0x10 2 0x18 2x30 }
      - { series: nearside_audit_stale_total, values: 0x30 0+1x30 }
      - { series: nearside_refused_writes_total, values: 0x30 0+1x30 }
      - { series: nearside_refused_connections_total, values: 0x30 0+1x30 }
      - { series: nearside_link_drops_total, values: 0x10 2x19 2+1x30 }
      - { series: 'nearside_memory_pressure{node="0"}', values: 20x30 80x30 }
      - { series: 'nearside_reply_seconds_bucket{answer="waited", le="0.25"}', values: 0+999x30 29970+900x30 }
      - { series: 'nearside_reply_seconds_bucket{answer="waited", le="1"}', values: 0+1000x61 }
      - { series: 'nearside_reply_seconds_bucket{answer="waited", le="+Inf"}', values: 0+1000x61 }
      - { series: 'nearside_origin_calls_total{rule="nearby"}', values: 0+100x61 }
      - { series: 'nearside_origin_failures_total{rule="nearby"}', values: 0+1x30 30+50x30 }
      - { series: nearside_events_lag, values: 500x30 20000x30 }
      - { series: nearside_stampeding_patterns, values: 0x30 1x30 }
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="NearsideDown"}', value: 1 }
          - { labels: '{alertname="NearsideRedisUnreachable"}', value: 1 }
          - { labels: '{alertname="NearsideStaleHits"}', value: 1 }
          - { labels: '{alertname="NearsideRefusingWrites"}', value: 1 }
          - { labels: '{alertname="NearsideRefusingClients"}', value: 1 }
          - { labels: '{alertname="NearsideLinksDropping"}', value: 1 }
          - { labels: '{alertname="NearsideRedisShortOfMemory"}', value: 1 }
          - { labels: '{alertname="NearsideSlowReplies"}', value: 1 }
          - { labels: '{alertname="NearsideOriginFailing"}', value: 1 }
          - { labels: '{alertname="NearsideEventsLagging"}', value: 1 }
          - { labels: '{alertname="NearsideStampede"}', value: 1 }

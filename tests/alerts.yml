# `promtool test rules`: each of docs/alerts.yml's rules fires on its fault, and none on a healthy service.
rule_files: [../docs/alerts.yml]
tests:
  - name: healthy, through one blip and one revocation
    interval: 1m
    input_series:
      - { series: 'lock_calls_total{template="t",outcome="acquired"}', values: 0+100x30 }
      - { series: 'lock_calls_total{template="t",outcome="busy"}', values: 0+1x30 }
      - { series: 'lock_calls_total{template="t",outcome="unavailable"}', values: 0x10 9x19 }
      - { series: 'lock_losses_total{template="t",reason="revoked"}', values: 0x10 1x19 }
      - { series: lock_renewals_total, values: 0+20x30 }
      - { series: lock_renewal_failures_total, values: 0x10 9x19 }
      - { series: lock_release_failures_total, values: 0x10 9x19 }
      - { series: 'lock_wait_seconds_bucket{template="t",le="1"}', values: 0+100x30 }
      - { series: 'lock_wait_seconds_bucket{template="t",le="+Inf"}', values: 0+100x30 }
      - { series: 'lock_held{template="t"}', values: 1x30 }
      - { series: 'lock_hold_seconds_count{template="t"}', values: 0+100x30 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: [] }

  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: 'lock_calls_total{template="t",outcome="acquired"}', values: 0+10x30 }
      - { series: 'lock_calls_total{template="t",outcome="busy"}', values: 0+5x30 }
      - { series: 'lock_calls_total{template="t",outcome="unavailable"}', values: 0+1x30 }
      - { series: 'lock_losses_total{template="t",reason="expired"}', values: 0x27 1x2 }
      - { series: lock_renewals_total, values: 0x30 }
      - { series: lock_renewal_failures_total, values: 0+1x30 }
      - { series: lock_release_failures_total, values: 0+1x30 }
      - { series: 'lock_wait_seconds_bucket{template="t",le="1"}', values: 0+10x30 }
      - { series: 'lock_wait_seconds_bucket{template="t",le="5"}', values: 0+16x30 }
      - { series: 'lock_wait_seconds_bucket{template="t",le="+Inf"}', values: 0+16x30 }
      # Its first call has not ended, so it has no hold time yet.
      - { series: 'lock_held{template="stuck"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="LockLost"}', value: 1 }
          - { labels: '{alertname="LockOftenBusy"}', value: 1 }
          - { labels: '{alertname="LockReleasesFailing"}', value: 1 }
          - { labels: '{alertname="LockRenewalsFailing"}', value: 1 }
          - { labels: '{alertname="LockStoreUnavailable"}', value: 1 }
          - { labels: '{alertname="LockStuck"}', value: 1 }
          - { labels: '{alertname="LockWaitsLong"}', value: 1 }

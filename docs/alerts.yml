# Prometheus alert rules for the lock metrics. operations.md says what to do about each.
groups:
  - name: locks
    rules:
      - alert: LockLost
        expr: sum by (job, template, reason) (increase(lock_losses_total{reason=~"expired|gone|max_hold"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Work under {{ $labels.template }} lost its lock ({{ $labels.reason }})"

      - alert: LockStoreUnavailable
        expr: sum by (job) (rate(lock_calls_total{outcome="unavailable"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot take locks"

      - alert: LockRenewalsFailing
        expr: >
          sum by (job, instance) (rate(lock_renewal_failures_total[5m]))
          > 0.05 * sum by (job, instance) (rate(lock_renewals_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} fails to renew its locks"

      - alert: LockReleasesFailing
        expr: sum by (job, instance) (rate(lock_release_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} fails to release its locks"

      # A job that skips its run when another has the key is busy by design: exclude its template.
      - alert: LockOftenBusy
        expr: >
          sum by (job, template) (rate(lock_calls_total{outcome="busy"}[5m]))
          > 0.1 * sum by (job, template) (rate(lock_calls_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the calls on {{ $labels.template }} give up"

      # Needs buckets, with one above 1 s.
      - alert: LockWaitsLong
        expr: histogram_quantile(0.99, sum by (job, template, le) (rate(lock_wait_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls on {{ $labels.template }} wait for over a second"

      # A leader holds its key for good by design: exclude its template.
      - alert: LockStuck
        expr: >
          sum by (job, instance, template) (lock_held) > 0
          unless sum by (job, instance, template) (rate(lock_hold_seconds_count[2m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds {{ $labels.template }}, and has finished no such call for 15 minutes"

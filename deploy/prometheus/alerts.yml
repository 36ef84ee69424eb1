# Every server reports the same figures, so each rule takes the maximum over them.
groups:
  - name: reconcile
    rules:
      - alert: ReconcileNotScraped
        expr: absent(reconcile_sweep_age_seconds)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No metrics from Reconcile. The site or its database is down, and no other rule can fire.

      - alert: ReconcileRestoreWaiting
        expr: max(reconcile_pauses{scope="restore"}) > 0
        labels: {severity: page}
        annotations:
          summary: All calls are held after a restore or a failover. Run `reconcile restore status`.

      - alert: ReconcileNoWorker
        expr: max by (lane) (reconcile_workers) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker serves the {{ $labels.lane }} lane.

      - alert: ReconcileSweepStopped
        expr: max(reconcile_sweep_age_seconds) > 300
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The sweep has stopped, so cases are not escalated and webhooks are not matched.

      - alert: ReconcileQueueDelayed
        expr: max by (provider) (reconcile_queue_delay_seconds{lane="interactive"}) > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Interactive work for {{ $labels.provider }} has waited over a minute. Is it paused or rate-limited?

      - alert: ReconcileProviderDown
        expr: max by (provider) (reconcile_breaker_open) == 1 unless max by (provider) (reconcile_key_refused) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The breaker of {{ $labels.provider }} is open. Its work waits.

      - alert: ReconcileKeyRefused
        expr: max by (provider) (reconcile_key_refused) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The credentials for {{ $labels.provider }} are refused. Its work waits until they are renewed.

      - alert: ReconcileProviderErrors
        expr: |
          sum by (provider, step) (max by (provider, step, outcome) (reconcile_recent_calls{outcome=~"unknown|retry|lapsed"}))
            / (sum by (provider, step) (max by (provider, step, outcome) (reconcile_recent_calls)) >= 20) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over a tenth of the {{ $labels.step }}s to {{ $labels.provider }} fail or get no clear answer.

      - alert: ReconcileProviderSlow
        expr: max by (provider) (reconcile_recent_call_seconds{quantile="0.95"}) > 3
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: One call in twenty to {{ $labels.provider }} takes over 3 s.

      - alert: ReconcileUnknownsPilingUp
        expr: |
          max by (provider) (reconcile_stages{state="unknown"})
            - max by (provider) (reconcile_stages{state="unknown"} offset 1h) > 50
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Unknown outcomes at {{ $labels.provider }} have risen by over 50 in an hour.

      - alert: ReconcileCasesOverdue
        expr: max by (team) (reconcile_cases_overdue) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Team {{ $labels.team }} has cases past their deadline.

      - alert: ReconcileCasesUnowned
        expr: max by (team) (reconcile_cases_unowned) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Team {{ $labels.team }} has cases that nobody owns. Put someone on call.

      - alert: ReconcileAlertsUndelivered
        expr: max(reconcile_alerts_undelivered) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: An incident's own alert was not delivered. Open the console.

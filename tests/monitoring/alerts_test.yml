rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: a healthy site raises nothing
    interval: 1m
    input_series:
      - {series: reconcile_sweep_age_seconds, values: 10x90}
      - {series: 'reconcile_workers{lane="bulk"}', values: 1x90}
      - {series: 'reconcile_pauses{scope="restore"}', values: 0x90}
      - {series: 'reconcile_pauses{scope="batch"}', values: 1x90}
      - {series: 'reconcile_queue_delay_seconds{lane="bulk", provider="mail"}', values: 900x90}
      - {series: 'reconcile_stages{state="unknown", provider="mail"}', values: 500x90}
      - {series: 'reconcile_recent_calls{provider="mail", step="send", outcome="done"}', values: 99x90}
      - {series: 'reconcile_recent_calls{provider="mail", step="send", outcome="unknown"}', values: 1x90}
      - {series: 'reconcile_recent_calls{provider="quiet", step="send", outcome="unknown"}', values: 1x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
  - name: each trouble fires its rule once however many servers report it
    interval: 1m
    input_series:
      - {series: 'reconcile_sweep_age_seconds{instance="a"}', values: 900x90}
      - {series: 'reconcile_sweep_age_seconds{instance="b"}', values: 900x90}
      - {series: 'reconcile_workers{lane="bulk"}', values: 0x90}
      - {series: 'reconcile_pauses{scope="restore"}', values: 1x90}
      - {series: 'reconcile_queue_delay_seconds{lane="interactive", provider="mail"}', values: 900x90}
      - {series: 'reconcile_breaker_open{provider="mail"}', values: 1x90}
      - {series: 'reconcile_breaker_open{provider="bank"}', values: 1x90}
      - {series: 'reconcile_key_refused{provider="bank"}', values: 1x90}
      - {series: 'reconcile_key_refused{provider="mail"}', values: 0x90}
      - {series: 'reconcile_recent_calls{provider="mail", step="lookup", outcome="absent"}', values: 900x90}
      - {series: 'reconcile_stages{state="unknown", provider="mail"}', values: 0+2x90}
      - {series: 'reconcile_recent_calls{provider="mail", step="send", outcome="done"}', values: 50x90}
      - {series: 'reconcile_recent_calls{provider="mail", step="send", outcome="unknown"}', values: 50x90}
      - {series: 'reconcile_recent_call_seconds{provider="mail", step="send", quantile="0.95"}', values: 4x90}
      - {series: 'reconcile_cases_overdue{team="payments"}', values: 1x90}
      - {series: 'reconcile_cases_unowned{team="payments"}', values: 1x90}
      - {series: reconcile_alerts_undelivered, values: 1x90}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: [{labels: "{}", value: 12}]}
      - {expr: 'count(count by (alertname) (ALERTS))', eval_time: 80m, exp_samples: [{labels: "{}", value: 12}]}
  - name: silence is noticed
    interval: 1m
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 10m, exp_samples: [{labels: "{}", value: 1}]}

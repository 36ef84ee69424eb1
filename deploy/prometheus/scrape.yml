rule_files:
  - alerts.yml

scrape_configs:
  - job_name: reconcile
    scrape_interval: 30s
    scheme: https
    metrics_path: /metrics
    authorization:
      credentials_file: reconcile-token
    static_configs:
      - targets: [reconcile.example.com]

"""What probes and Prometheus ask."""

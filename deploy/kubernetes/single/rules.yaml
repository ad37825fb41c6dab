# Reports what a cap on each metric would refuse. Remove dry_run to enforce it.
limits:
  - name: per-metric
    by: [__name__]
    max_series: 50000
    dry_run: true

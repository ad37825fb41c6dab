# A starting point for cardguard --rules.file. docs/rules.md describes every key.
#
# Each rule here is a dry run: the report shows what it would do, and all series
# still pass. Take out a dry_run line once the figures look right.

# Rewrites run in order. Series that end up with the same labels are merged.
rewrites:
  - name: drop-debug-metrics
    match: '{__name__=~"debug_.*"}'
    drop: true
    dry_run: true

  - name: strip-request-ids
    drop_labels: [request_id, trace_id, session_id]
    dry_run: true

  # Every other label is merged away, also one that appears later.
  - name: jobs-by-queue
    match: jobs_processed_total
    keep_labels: [job, queue, status]
    dry_run: true

  - name: template-order-paths
    match: '{job="api"}'
    relabel_configs:
      - source_labels: [path]
        regex: '/orders/\d+(/.*)?'
        target_label: path
        replacement: '/orders/:id$1'
    dry_run: true

# Limits count the rewritten series, and refuse only new ones.
limits:
  # Past 200 paths in one job, further ones are counted under path="__overflow__".
  - name: paths-per-job
    match: http_requests_total
    by: [job]
    labels: [path]
    max_values: 200
    overflow: fold
    dry_run: true

  - name: series-per-metric
    by: [__name__]
    max_series: 50_000
    owner: platform
    overrides:
      - match: apiserver_request_duration_seconds
        max_series: 200_000
        description: Until the API server's buckets are trimmed.
        expires: 2030-12-31
    dry_run: true

  - name: series-per-tenant
    max_series: 2_000_000
    dry_run: true

# Only for metrics whose name and metadata lead to the wrong kind of merge.
merges:
  - match: replication_lag_seconds
    as: max

# Applies the rule that a finding suggests, where that rule drops nothing.
autopilot:
  dry_run: true

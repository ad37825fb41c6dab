# The demo's rules. Edit them, or put another file beside this one: the guard loads it.
rewrites:
  - name: no-debug
    match: '{__name__=~"debug_.*"}'
    drop: true
  - name: no-customer-id
    match: checkout_steps_total
    drop_labels: [customer_id]

limits:
  - name: per-metric
    by: [__name__]
    max_series: 5000
  - name: team-budgets
    by: [namespace]
    max_series: 10000
    overrides:
      - {match: '{namespace="analytics"}', max_series: 800}
  - name: tighter-team-budgets
    by: [namespace]
    max_series: 7000
    dry_run: true

autopilot:
  tenants: [ci]

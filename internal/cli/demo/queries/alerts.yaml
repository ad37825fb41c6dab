groups:
  - name: shop
    rules:
      - alert: TooManyErrors
        expr: sum by (job) (rate(http_requests_total{status="500"}[5m])) / sum by (job) (rate(http_requests_total[5m])) > 0.05
      - alert: PodStuck
        expr: kube_pod_status_phase{phase=~"Pending|Unknown"} == 1
        for: 15m
      - alert: TargetDown
        expr: up == 0

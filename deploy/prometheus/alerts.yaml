# Alerts on the guard's own metrics. Load them into the Prometheus that scrapes
# the guard, not into the storage behind it. docs/alerts.md has the runbooks.
groups:
  - name: cardguard
    rules:
      # A finding that a rule contains wakes nobody. Its labels stay as they were when it opened.
      - alert: CardguardExplosion
        expr: |
          max by (job, tenant, id, team, metric, label, source_job, source_namespace) (cardguard_finding) == 1
          unless on (job, tenant, id) cardguard_finding_contained == 1
        labels:
          severity: warning
        annotations:
          summary: 'The series of {{ $labels.metric }} are multiplying{{ with $labels.label }}, because of {{ . }}{{ end }}.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardexplosion

      # The budget alerts leave out the new targets of a rollout, and have the `by` labels
      # namespace and team as labels. Add a label_replace for any other that you route by.
      - alert: CardguardBudgetNearlyFull
        expr: |
          label_replace(label_replace(
            max by (job, tenant, rule, budget) (
              (cardguard_budget_used - cardguard_budget_starting or cardguard_budget_used) / cardguard_budget_max
            ) >= 0.8 < 1,
          "namespace", "$1", "budget", `(?:.*,)?namespace="(.*?)"(?:,.*)?`), "team", "$1", "budget", `(?:.*,)?team="(.*?)"(?:,.*)?`)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Limit {{ $labels.rule }} is {{ $value | humanizePercentage }} full{{ with $labels.budget }} for {{ . }}{{ end }}.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardbudgetnearlyfull

      # A maximum of 0 is a ban, which is full on purpose.
      - alert: CardguardBudgetFull
        expr: |
          label_replace(label_replace(
            max by (job, tenant, rule, budget) (
              (cardguard_budget_used - cardguard_budget_starting or cardguard_budget_used) / (cardguard_budget_max > 0)
            ) >= 1,
          "namespace", "$1", "budget", `(?:.*,)?namespace="(.*?)"(?:,.*)?`), "team", "$1", "budget", `(?:.*,)?team="(.*?)"(?:,.*)?`)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Limit {{ $labels.rule }} is full{{ with $labels.budget }} for {{ . }}{{ end }}, and admits nothing new.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardbudgetfull

      # A rule that has always dropped its share is no news.
      - alert: CardguardSamplesDropped
        expr: |
          sum by (job) (rate(cardguard_samples_total{outcome="dropped"}[5m]))
            / sum by (job) (rate(cardguard_samples_total[5m])) > 0.01
          unless
          sum by (job) (rate(cardguard_samples_total{outcome="dropped"}[5m]))
            <= 2 * sum by (job) (rate(cardguard_samples_total{outcome="dropped"}[5m] offset 1h))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The guard has begun to drop {{ $value | humanizePercentage }} of all samples.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardsamplesdropped

      - alert: CardguardUpstreamFailing
        expr: |
          sum by (job, instance) (rate(cardguard_upstream_requests_total{code=~"5..|429"}[5m]))
            / sum by (job, instance) (rate(cardguard_upstream_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of the writes from {{ $labels.instance }} to the storage fail.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardupstreamfailing

      # The failures that the storage's own don't account for.
      - alert: CardguardOverloaded
        expr: |
          (
            sum by (job, instance) (rate(cardguard_write_requests_total{code=~"5.."}[5m]))
            - sum by (job, instance) (rate(cardguard_upstream_requests_total{code=~"5.."}[5m]) or 0 * cardguard_build_info)
          ) / sum by (job, instance) (rate(cardguard_write_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} turns away {{ $value | humanizePercentage }} of its writes.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardoverloaded

      - alert: CardguardWritesRefused
        expr: sum by (job, code) (rate(cardguard_write_requests_total{code=~"4.."}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Senders keep getting {{ $labels.code }}, and may be dropping those batches.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardwritesrefused

      - alert: CardguardMergedSamplesRefused
        expr: rate(cardguard_merged_samples_refused_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The storage keeps refusing merged samples of {{ $labels.instance }}, and they are lost.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardmergedsamplesrefused

      - alert: CardguardOTLPPointsRejected
        expr: rate(cardguard_otlp_rejected_points_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} keeps getting invalid OTLP points, and leaves them out.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardotlppointsrejected

      - alert: CardguardReloadFailed
        expr: cardguard_config_last_reload_successful == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} refused its rules files, and runs the old rules.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardreloadfailed

      - alert: CardguardRuleBreaksQuery
        expr: max without (instance, pod) (cardguard_broken_queries) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Rewrites remove what queries need, in {{ $value }} cases. The Savings page names them.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardrulebreaksquery

      - alert: CardguardQueriesUnreadable
        expr: cardguard_queries_last_read_successful == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} fails to read its --queries.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardqueriesunreadable

      - alert: CardguardMemoryFull
        expr: cardguard_memory_full == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has no memory left for new series.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardmemoryfull

      - alert: CardguardStateFailing
        expr: cardguard_state_failing == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} fails to write to its state folder.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardstatefailing

      - alert: CardguardValkeyUnreachable
        expr: cardguard_cluster_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has lost Valkey, and enforces limits on its own.'
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardvalkeyunreachable

      # Change the job if yours has another name.
      - alert: CardguardDown
        expr: absent(up{job="cardguard"} == 1)
        for: 5m
        labels:
          job: cardguard
          severity: critical
        annotations:
          summary: No guard is running, so samples wait at their senders.
          runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguarddown

# promtool test rules alerts_test.yaml
# Series have one value a minute. A check without exp_alerts expects silence.
rule_files: [alerts.yaml]

tests:
  - name: two guards raise one alert for an explosion, until it is contained
    input_series:
      - series: 'cardguard_finding{job="cardguard",instance="a",id="f1",metric="requests_total",label="user_id",source_job="api"}'
        values: _ 1x3 stale
      - series: 'cardguard_finding{job="cardguard",instance="b",id="f1",metric="requests_total",label="user_id",source_job="api"}'
        values: _ 1x9
      - series: 'cardguard_finding_contained{job="cardguard",instance="b",id="f1"}'
        values: _ 0x3 1x5
    alert_rule_test:
      - eval_time: 0m
        alertname: CardguardExplosion
      - eval_time: 1m
        alertname: CardguardExplosion
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, id: f1, metric: requests_total, label: user_id, source_job: api}
            exp_annotations:
              summary: The series of requests_total are multiplying, because of user_id.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardexplosion
      - eval_time: 5m
        alertname: CardguardExplosion

  - name: a budget fills, and a ban stays quiet
    input_series:
      - series: 'cardguard_budget_used{job="cardguard",instance="a",rule="teams",budget="team=\"a\""}'
        values: 79x19 80x19 100x9
      - series: 'cardguard_budget_max{job="cardguard",instance="a",rule="teams",budget="team=\"a\""}'
        values: 100x49
      - series: 'cardguard_budget_used{job="cardguard",instance="a",rule="ban"}'
        values: 5x49
      - series: 'cardguard_budget_max{job="cardguard",instance="a",rule="ban"}'
        values: 0x49
    alert_rule_test:
      - eval_time: 19m
        alertname: CardguardBudgetNearlyFull
      - eval_time: 39m
        alertname: CardguardBudgetNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, rule: teams, budget: 'team="a"', team: a}
            exp_annotations:
              summary: Limit teams is 80% full for team="a".
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardbudgetnearlyfull
      - eval_time: 39m
        alertname: CardguardBudgetFull
      - eval_time: 45m
        alertname: CardguardBudgetNearlyFull
      - eval_time: 45m
        alertname: CardguardBudgetFull
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, rule: teams, budget: 'team="a"', team: a}
            exp_annotations:
              summary: Limit teams is full for team="a", and admits nothing new.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardbudgetfull

  - name: a rollout is quiet, and a full budget is routed by its namespace
    input_series:
      - series: 'cardguard_budget_used{job="cardguard",namespace="monitoring",rule="r",budget="job=\"api\",namespace=\"shop\""}'
        values: 140x39
      - series: 'cardguard_budget_starting{job="cardguard",namespace="monitoring",rule="r",budget="job=\"api\",namespace=\"shop\""}'
        values: 34x19 stale
      - series: 'cardguard_budget_max{job="cardguard",namespace="monitoring",rule="r",budget="job=\"api\",namespace=\"shop\""}'
        values: 140x39
    alert_rule_test:
      - eval_time: 19m
        alertname: CardguardBudgetNearlyFull
      - eval_time: 19m
        alertname: CardguardBudgetFull
      - eval_time: 25m
        alertname: CardguardBudgetFull
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, rule: r, budget: 'job="api",namespace="shop"', namespace: shop}
            exp_annotations:
              summary: Limit r is full for job="api",namespace="shop", and admits nothing new.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardbudgetfull

  - name: a steady share of drops is quiet after an hour, and a rise is not
    input_series:
      - series: 'cardguard_samples_total{job="cardguard",instance="a",outcome="forwarded"}'
        values: 0+900x120
      - series: 'cardguard_samples_total{job="cardguard",instance="a",outcome="dropped"}'
        values: 0+100x89 9000+900x30
    alert_rule_test:
      - eval_time: 20m
        alertname: CardguardSamplesDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard}
            exp_annotations:
              summary: The guard has begun to drop 10% of all samples.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardsamplesdropped
      - eval_time: 89m
        alertname: CardguardSamplesDropped
      - eval_time: 110m
        alertname: CardguardSamplesDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard}
            exp_annotations:
              summary: The guard has begun to drop 50% of all samples.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardsamplesdropped

  - name: the storage fails, which is not the guard's overload
    input_series:
      - series: 'cardguard_upstream_requests_total{job="cardguard",instance="a",code="204"}'
        values: 0+60x40
      - series: 'cardguard_upstream_requests_total{job="cardguard",instance="a",code="503"}'
        values: 0x9 0+60x30
      - series: 'cardguard_write_requests_total{job="cardguard",instance="a",code="204"}'
        values: 0+60x40
      - series: 'cardguard_write_requests_total{job="cardguard",instance="a",code="503"}'
        values: 0x9 0+60x30
    alert_rule_test:
      - eval_time: 12m
        alertname: CardguardUpstreamFailing
      - eval_time: 30m
        alertname: CardguardUpstreamFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: cardguard, instance: a}
            exp_annotations:
              summary: 50% of the writes from a to the storage fail.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardupstreamfailing
      - eval_time: 30m
        alertname: CardguardOverloaded
      - eval_time: 30m
        alertname: CardguardWritesRefused

  - name: the guard turns writes away while the storage is well
    input_series:
      - series: 'cardguard_build_info{job="cardguard",instance="a"}'
        values: 1x40
      - series: 'cardguard_upstream_requests_total{job="cardguard",instance="a",code="204"}'
        values: 0+60x40
      - series: 'cardguard_write_requests_total{job="cardguard",instance="a",code="204"}'
        values: 0+60x40
      - series: 'cardguard_write_requests_total{job="cardguard",instance="a",code="503"}'
        values: 0+20x40
    alert_rule_test:
      - eval_time: 30m
        alertname: CardguardOverloaded
        exp_alerts:
          - exp_labels: {severity: critical, job: cardguard, instance: a}
            exp_annotations:
              summary: a turns away 25% of its writes.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardoverloaded
      - eval_time: 30m
        alertname: CardguardUpstreamFailing

  - name: one refused batch is quiet, and a stream of them is not
    input_series:
      - series: 'cardguard_write_requests_total{job="cardguard",instance="a",code="400"}'
        values: 0x4 1x24 2+1x30
    alert_rule_test:
      - eval_time: 21m
        alertname: CardguardWritesRefused
      - eval_time: 50m
        alertname: CardguardWritesRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, code: "400"}
            exp_annotations:
              summary: Senders keep getting 400, and may be dropping those batches.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardwritesrefused

  - name: one lost sample or point is quiet, and a stream of them is not
    input_series:
      - series: 'cardguard_merged_samples_refused_total{job="cardguard",instance="a"}'
        values: 0x4 1x24 2+1x30
      - series: 'cardguard_otlp_rejected_points_total{job="cardguard",instance="a"}'
        values: 0x4 1x24 2+1x30
    alert_rule_test:
      - eval_time: 21m
        alertname: CardguardMergedSamplesRefused
      - eval_time: 50m
        alertname: CardguardMergedSamplesRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: The storage keeps refusing merged samples of a, and they are lost.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardmergedsamplesrefused
      - eval_time: 21m
        alertname: CardguardOTLPPointsRejected
      - eval_time: 50m
        alertname: CardguardOTLPPointsRejected
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a keeps getting invalid OTLP points, and leaves them out.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardotlppointsrejected

  - name: a rule breaks queries, and a source of them fails, at 15m
    input_series:
      - series: 'cardguard_broken_queries{job="cardguard",instance="a",tenant="shop"}'
        values: 0x14 3x20
      - series: 'cardguard_queries_last_read_successful{job="cardguard",instance="a"}'
        values: 1x14 0x20
    alert_rule_test:
      - eval_time: 14m
        alertname: CardguardRuleBreaksQuery
      - eval_time: 20m
        alertname: CardguardRuleBreaksQuery
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, tenant: shop}
            exp_annotations:
              summary: Rewrites remove what queries need, in 3 cases. The Savings page names them.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardrulebreaksquery
      - eval_time: 20m
        alertname: CardguardQueriesUnreadable
      - eval_time: 32m
        alertname: CardguardQueriesUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a fails to read its --queries.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardqueriesunreadable

  - name: the guard's health goes bad at 15m
    input_series:
      - series: 'cardguard_config_last_reload_successful{job="cardguard",instance="a"}'
        values: 1x14 0x20
      - series: 'cardguard_memory_full{job="cardguard",instance="a"}'
        values: 0x14 1x20
      - series: 'cardguard_state_failing{job="cardguard",instance="a"}'
        values: 0x14 1x20
      - series: 'cardguard_cluster_up{job="cardguard",instance="a"}'
        values: 1x14 0x20
    alert_rule_test:
      - eval_time: 14m
        alertname: CardguardReloadFailed
      - eval_time: 30m
        alertname: CardguardReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a refused its rules files, and runs the old rules.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardreloadfailed
      - eval_time: 14m
        alertname: CardguardMemoryFull
      - eval_time: 30m
        alertname: CardguardMemoryFull
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a has no memory left for new series.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardmemoryfull
      - eval_time: 14m
        alertname: CardguardStateFailing
      - eval_time: 30m
        alertname: CardguardStateFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a fails to write to its state folder.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardstatefailing
      - eval_time: 14m
        alertname: CardguardValkeyUnreachable
      - eval_time: 30m
        alertname: CardguardValkeyUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, job: cardguard, instance: a}
            exp_annotations:
              summary: a has lost Valkey, and enforces limits on its own.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguardvalkeyunreachable

  - name: one guard of two may be down
    input_series:
      - series: 'up{job="cardguard",instance="a"}'
        values: 0x30
      - series: 'up{job="cardguard",instance="b"}'
        values: 1x14 0x15
    alert_rule_test:
      - eval_time: 14m
        alertname: CardguardDown
      - eval_time: 25m
        alertname: CardguardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: cardguard}
            exp_annotations:
              summary: No guard is running, so samples wait at their senders.
              runbook_url: https://github.com/cardguard/cardguard/blob/main/docs/alerts.md#cardguarddown

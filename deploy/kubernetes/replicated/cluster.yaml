# The guards reach each other's write port at their pod addresses, which a
# network policy must allow.
- op: replace
  path: /spec/replicas
  value: 3
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --cluster.url=redis://:$(VALKEY_PASSWORD)@cardguard-valkey:6379
- op: add
  path: /spec/template/spec/containers/0/env
  value:
    - name: VALKEY_PASSWORD
      valueFrom:
        secretKeyRef: {name: cardguard-valkey, key: password}
- op: add
  path: /spec/template/spec/topologySpreadConstraints
  value:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          app.kubernetes.io/name: cardguard

# The guards call each other at port 9203 of their pod addresses, which a network
# policy must allow.
- op: replace
  path: /spec/replicas
  value: 3
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --cluster.listen-address=:9203
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value: {name: cluster, containerPort: 9203}
- op: add
  path: /spec/template/spec/containers/0/env
  value:
    - name: VALKEY_PASSWORD
      valueFrom:
        secretKeyRef: {name: cardguard-valkey, key: password}
    # This is --cluster.url, kept off the command line.
    - name: CARDGUARD_CLUSTER_URL
      value: redis://:$(VALKEY_PASSWORD)@cardguard-valkey:6379
- op: add
  path: /spec/template/spec/topologySpreadConstraints
  value:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          app.kubernetes.io/name: cardguard

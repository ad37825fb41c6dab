# It needs no disk: the guards fill it again when it comes back empty.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cardguard-valkey
  labels:
    app.kubernetes.io/name: cardguard-valkey
spec:
  replicas: 1
  # Two at once would split the guards into two clusters.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: cardguard-valkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cardguard-valkey
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: valkey
          image: valkey/valkey:9.1
          # An evicted key would free room in a budget that is really full.
          command: [valkey-server, --requirepass, $(VALKEY_PASSWORD), --save, "", --maxmemory, 768mb, --maxmemory-policy, noeviction]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: cardguard-valkey, key: password}
          ports:
            - name: valkey
              containerPort: 6379
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: cardguard-valkey
  labels:
    app.kubernetes.io/name: cardguard-valkey
spec:
  selector:
    app.kubernetes.io/name: cardguard-valkey
  ports:
    - name: valkey
      port: 6379
      targetPort: valkey

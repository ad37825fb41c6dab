apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cardguard
  labels:
    app.kubernetes.io/name: cardguard
spec:
  # Two guards without --cluster.url would double every budget: see ../replicated.
  replicas: 1
  serviceName: cardguard
  selector:
    matchLabels:
      app.kubernetes.io/name: cardguard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cardguard
    spec:
      automountServiceAccountToken: false
      # Time to finish writes, send merged samples and save.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cardguard
          image: cardguard
          args:
            - --upstream.url=http://mimir-distributor:8080/api/v1/push
            - --rules.file=/etc/cardguard/rules/*.yaml
            - --storage.path=/var/lib/cardguard/state
            - --write.listen-address=:9201
            - --web.listen-address=:9202
          ports:
            - name: write
              containerPort: 9201
            - name: web
              containerPort: 9202
          # Reading a large state takes a while.
          startupProbe:
            httpGet: {path: /-/ready, port: web}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /-/healthy, port: web}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # --memory.limit follows the memory limit. CPU has none, so that a backlog clears quickly.
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/cardguard
            # With a subPath, changed rules would never reach the pod.
            - name: rules
              mountPath: /etc/cardguard/rules
              readOnly: true
      volumes:
        - name: rules
          configMap:
            name: cardguard-rules
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
---
apiVersion: v1
kind: Service
metadata:
  name: cardguard
  labels:
    app.kubernetes.io/name: cardguard
spec:
  selector:
    app.kubernetes.io/name: cardguard
  ports:
    - name: write
      port: 9201
      targetPort: write
    - name: web
      port: 9202
      targetPort: web

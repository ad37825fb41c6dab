apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cardguard
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: cardguard

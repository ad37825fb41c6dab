# Three guards that act as one, and their Valkey. Set up ../single first, then:
#
#   kubectl create secret generic cardguard-valkey --from-literal=password="$(openssl rand -hex 24)"
#
# The password becomes part of a URL, so keep to letters and digits.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../single
  - valkey.yaml
  - disruption-budget.yaml
patches:
  - path: cluster.yaml
    target:
      kind: StatefulSet
      name: cardguard

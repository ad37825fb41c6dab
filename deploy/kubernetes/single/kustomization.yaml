# One guard. Set the image below, and --upstream.url in cardguard.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cardguard.yaml
images:
  - name: cardguard
    newName: registry.example.com/cardguard
    newTag: latest
configMapGenerator:
  - name: cardguard-rules
    files:
      - rules.yaml
    options:
      # The guard reloads changed rules by itself; a new name would restart it.
      disableNameSuffixHash: true

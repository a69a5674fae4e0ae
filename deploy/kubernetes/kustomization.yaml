# Create the Secret `cache-service` first: docs/deploy.md lists its keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cache-service
resources:
  - service.yaml
  - redis.yaml
  - qdrant.yaml
  - network.yaml
images:
  - name: cache-service
    newName: registry.example.com/cache-service
    newTag: 0.1.0
configMapGenerator:
  - name: cache-service
    files:
      - cache.toml

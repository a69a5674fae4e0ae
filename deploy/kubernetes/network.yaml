# Whoever can write to Redis can plant answers, so only the replicas may reach the stores.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stores
spec:
  podSelector:
    matchExpressions:
      - { key: app, operator: In, values: [redis, qdrant] }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: cache-service }

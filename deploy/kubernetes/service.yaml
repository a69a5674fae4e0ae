apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-service
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: cache-service }
  template:
    metadata:
      labels: { app: cache-service }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      # Service links would add CACHE_SERVICE_* variables, which is the prefix of the settings.
      enableServiceLinks: false
      # Streams in progress finish before a replica exits.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: cache-service }
      containers:
        - name: cache-service
          image: cache-service
          args: [serve, --host, 0.0.0.0, --config, /etc/cache-service/cache.toml]
          ports:
            - { name: http, containerPort: 8080 }
          env:
            - name: CACHE_SERVICE_TENANTS__DEFAULT__API_KEYS
              valueFrom:
                secretKeyRef: { name: cache-service, key: api-keys }
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: cache-service, key: redis-password }
            - name: CACHE_SERVICE_STORAGE__QDRANT_API_KEY
              valueFrom:
                secretKeyRef: { name: cache-service, key: qdrant-api-key }
            - name: CACHE_SERVICE_STORAGE__REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
            - name: CACHE_SERVICE_STORAGE__QDRANT_URL
              value: http://qdrant:6333
            - name: CACHE_SERVICE_SERVER__STOP_TIMEOUT
              value: "100"
          # A new pod must reach its stores. After that it stays in the Service while they are
          # down, because it still answers with misses and forwards to the providers.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { cpu: "2", memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/cache-service, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: cache-service } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: cache-service
spec:
  selector: { app: cache-service }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cache-service
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: cache-service }

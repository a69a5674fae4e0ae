# Two replicas behind nginx, on Redis and Qdrant. docs/deploy.md says how to run it.
name: cache-service

x-replica: &replica
  build: ..
  command: [serve, --host, 0.0.0.0, --config, /etc/cache-service/cache.toml]
  environment:
    CACHE_SERVICE_TENANTS__DEFAULT__API_KEYS: '["${CACHE_API_KEY:?see docs/deploy.md}"]'
    CACHE_SERVICE_STORAGE__REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deploy.md}@redis:6379/0
    CACHE_SERVICE_SERVER__STOP_TIMEOUT: "100"
    CACHE_SERVICE_STORAGE__QDRANT_URL: http://qdrant:6333
    CACHE_SERVICE_STORAGE__QDRANT_API_KEY: ${QDRANT_API_KEY:?see docs/deploy.md}
  volumes:
    - ./cache.toml:/etc/cache-service/cache.toml:ro
  depends_on: [redis, qdrant]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 3g
  # Streams in progress finish before a replica exits.
  stop_grace_period: 2m
  restart: unless-stopped

services:
  cache-1: *replica
  cache-2: *replica

  nginx:
    image: nginx:1.28-alpine
    ports: ["${CACHE_LISTEN:-127.0.0.1:8080}:8080"]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    # nginx looks the replicas' addresses up when it starts, so it restarts with them.
    depends_on:
      cache-1: { condition: service_healthy, restart: true }
      cache-2: { condition: service_healthy, restart: true }
    stop_grace_period: 2m
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    command:
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/deploy.md}
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - volatile-lru
    volumes: [redis:/data]
    mem_limit: 2g
    restart: unless-stopped

  qdrant:
    image: qdrant/qdrant:v1.21.0
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY:?see docs/deploy.md}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: [qdrant:/qdrant/storage]
    mem_limit: 2g
    restart: unless-stopped

volumes:
  redis:
  qdrant:

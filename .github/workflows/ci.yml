name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The contract suites use these. The fault tests start servers of their own, to break them.
    services:
      redis:
        image: redis:7.4-alpine
        ports: ["6379:6379"]
      qdrant:
        image: qdrant/qdrant:v1.21.0
        ports: ["6333:6333"]
    env:
      REDIS_URL: redis://127.0.0.1:6379/0
      QDRANT_URL: http://127.0.0.1:6333
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/cache-service
            ~/.cache/huggingface
          key: models-${{ hashFiles('cache_service/matching/models/prepared.py', 'cache_service/matching/fitted/*.safetensors') }}
      - name: Install the CPU build of torch
        run: |
          python -m venv .venv
          .venv/bin/pip install -c constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      CACHE_API_KEY: only-for-this-run
      REDIS_PASSWORD: only-for-this-run
      QDRANT_API_KEY: only-for-this-run
    steps:
      - uses: actions/checkout@v4
      - run: kubectl kustomize deploy/kubernetes
      - run: docker build --tag cache-service .
      - run: docker compose -f deploy/compose.yaml up --wait --wait-timeout 600
      - name: Store an answer, and find it by meaning
        run: |
          post() {
            curl --fail-with-body -sS -H "Authorization: Bearer $CACHE_API_KEY" \
              --json "$2" "http://127.0.0.1:8080/v1/$1"
          }
          curl --fail --retry 10 --retry-all-errors http://127.0.0.1:8080/readyz
          post store '{"query": "What is the deadline for a refund?", "answer": "30 days"}'
          sleep 2
          post lookup '{"query": "What is the time limit for getting a refund?"}' | jq --exit-status .hit
      - if: failure()
        run: docker compose -f deploy/compose.yaml logs

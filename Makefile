PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PEERS := build/peers

.PHONY: serve test test-llamaindex demo bench lint models

serve: $(READY)  ## Run the service. Pass flags as ARGS="--config cache.toml"
	$(BIN)/cache-service serve $(ARGS)

test: models  ## Run the tests. Pass pytest's flags as ARGS="-k lease"
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# Apart from the rest: it brings aiohttp, with which Gemini's SDK behaves differently.
test-llamaindex: models
	$(BIN)/pip install -q --upgrade --target build/llamaindex llama-index-core llama-index-llms-openai
	PYTHONPATH=build/llamaindex $(BIN)/pytest tests/gateway/test_frameworks.py

demo: models  ## Show hits and refusals against a real, temporary service
	@$(BIN)/python examples/demo.py

bench: models $(PEERS)/litellm/.installed $(PEERS)/libraries/.installed  ## See docs/performance.md
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict cache_service
	$(BIN)/lint-imports

models: $(READY)
	@$(BIN)/cache-service prepare >/dev/null

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# Each peer has an environment of its own: their dependencies conflict.
$(PEERS)/%/.installed: benchmarks/peers/%.txt constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c constraints.txt -r $<
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PEERS := build/peers

.PHONY: serve test demo bench lint models

serve: $(READY)  ## Run the service. Pass flags as ARGS="--config cache.toml"
	$(BIN)/cache-service serve $(ARGS)

test: models  ## Run the tests. Pass pytest's flags as ARGS="-k lease"
	$(BIN)/pytest $(ARGS)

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

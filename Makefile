PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test quick lint generated lowest gpu

demo: .venv/.installed
	$(BIN)/trackeval demo

install: .venv/.installed

# Three workers for two cores, since many tests wait for a server or a timeout.
test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist worksteal

quick: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(BIN):$$PATH" actionlint .github/workflows/*.yml .github/templates/*.yml
	$(BIN)/zizmor --offline --quiet --strict-collection action.yml .github/workflows/*.yml .github/templates/*.yml

# For whoever has a GPU: every task on it against the CPU, then the benchmark, which ends with the
# manual's table. It makes its own models and data. BENCHMARK takes the benchmark's options.
DEVICE ?= cuda

gpu: .venv/.installed-dev
	@test $(DEVICE) = cpu || $(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no CUDA device here. Rehearse with DEVICE=cpu.")'
	TRACKEVAL_TEST_DEVICE=$(DEVICE) $(BIN)/pytest -m gpu -n 4 tests/test_every_device.py
	$(BIN)/python -m benchmarks.device --device $(DEVICE) $(if $(VALIDATE),--validate "$(VALIDATE)") $(BENCHMARK)

# The files that are made from others. Tests fail while they are out of date.
generated: .venv/.installed
	$(BIN)/python -m trackeval.commands.init.schemas schemas
	cp .github/templates/on-change.yml trackeval/commands/init/workflow.yml

# The demo and some tests on the oldest release that each dependency's range allows.
LOWEST ?= .venv-lowest
LOWEST_TESTS := checkpoints cli data engine gate images launch pipeline_file statistics tables

lowest: .venv/.installed-dev
	$(BIN)/uv venv --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct -r pyproject.toml 'pytest>=9' 'hypothesis>=6.140'
	$(LOWEST)/bin/python -m trackeval demo --out $(LOWEST)/demo
	PYTHONPATH="$(CURDIR)" $(LOWEST)/bin/python -m pytest $(LOWEST_TESTS:%=tests/test_%.py) -k "not fashion"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trackeval needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	scripts/install $(BIN)/python -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	scripts/install $(BIN)/python -e '.[dev]'
	touch $@ .venv/.installed

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest $(addprefix --cov=controller.,guard loop stop watch)

.PHONY: demo test soak lint bench

demo: $(VENV)/train.installed
	$(BIN)/kilotick demo $(PRESET)

test: $(VENV)/dev.installed $(VENV)/oldest
	$(PYTEST) -m "not real_time and not matrix" -n auto --dist worksteal --cov-fail-under=0 --cov-report=
	$(PYTEST) -m real_time --cov-append

# Every real-time fault row on every bus, then ten minutes under load at each rate. About 40 minutes.
soak: $(VENV)/dev.installed
	$(BIN)/pytest -m matrix

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks

$(VENV)/%.installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@

# The oldest onnxruntime that setup.cfg admits, for the test that exported files load in it.
$(VENV)/oldest: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@ \
		$$(sed -n 's/ *onnxruntime>=/onnxruntime==/p' setup.cfg)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

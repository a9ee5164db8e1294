PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long lint docs benchmark
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-backends
	$(BIN)/python examples/hospitals.py output

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -m "not long"

test-long: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto -m long

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build

benchmark: $(VENV)/has-benchmarks
	mkdir -p output
	$(BIN)/python benchmarks/speed.py --plot output/speed.png
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/chains.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs only its own extra.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

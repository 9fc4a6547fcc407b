PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel-check

demo: .venv/plot.installed
	$(BIN)/python examples/digits_map.py

test: .venv/dev.installed
	$(BIN)/python -m pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs the wheel alone in a new environment, and fits a map away from the checkout.
wheel-check: .venv/dev.installed
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
	$(BIN)/python -m build --outdir "$$dir"; \
	$(PYTHON) -m venv "$$dir/env"; cd "$$dir"; \
	env/bin/pip install --quiet *.whl; \
	env/bin/python -c "import numpy, sksom; \
	print(sksom.ReSTMap((2, 3)).fit(numpy.eye(5)).labels_, sksom.__file__)"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra, such as .venv/bench.installed.
.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

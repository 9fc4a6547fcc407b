PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs wheel-check

demo: .venv/plot.installed
	$(BIN)/python examples/digits_map.py

test: .venv/dev.installed
	$(BIN)/python -m pytest

# The core, without torch or Dask, on the lowest versions that pyproject.toml allows.
CORE_TESTS := backend classifier cluster density density_faults faults grid metrics missing \
	outlier outlier_faults outlier_stream \
	properties restmap sklearn stored tables training
test-oldest: .venv/oldest/installed
	.venv/oldest/bin/python -m pytest -k "not torch and not cuda and not SOCOM" \
		$(CORE_TESTS:%=tests/test_%.py)

# scikit-learn 1.6 cannot read the column names of the latest polars.
.venv/oldest/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet pandas polars==1.20.0 pytest skops $$($(PYTHON) -c \
		"import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(' '.join(project['dependencies']).replace('>=', '=='))")
	touch $@

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in docs/_build. Building it runs the examples.
docs: .venv/dev.installed
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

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

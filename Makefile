PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest test-newest test-gpu test-stand-in lint docs pictures wheel-check

demo: .venv/plot.installed
	$(BIN)/python examples/digits_map.py

PYTEST := -m pytest --numprocesses=2 --dist=worksteal
test: .venv/dev.installed
	$(BIN)/python tests/browser.py
	$(BIN)/python $(PYTEST)

# The core, which needs neither torch nor matplotlib.
CORE_TESTS := backend classifier cluster cluster_faults copies dask encoder imputer regressor density density_faults distances faults grid metrics \
	missing novelty outlier outlier_faults outlier_stream properties restmap search series sklearn stored tables \
	training weights wide written
TEST_CORE := $(PYTEST) -k "not torch and not SOCOM" $(CORE_TESTS:%=tests/test_%.py)
TEST_TOOLS := pandas pyarrow pytest pytest-xdist skops
REQUIREMENTS = $(shell $(PYTHON) -c "import shlex, tomllib; \
	project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(shlex.join(project['dependencies'] + project['optional-dependencies']['dask']))")

# On the lowest versions that pyproject.toml allows.
test-oldest: .venv/oldest/installed
	.venv/oldest/bin/python $(TEST_CORE)

# That Dask predates pandas 3, and that scikit-learn cannot read the latest polars' names.
.venv/oldest/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet $(TEST_TOOLS) "pandas<3" polars==1.20.0 \
		$(subst >=,==,$(REQUIREMENTS))
	touch $@

# On the newest Python that Numba supports, which micromamba fetches, and the newest libraries.
test-newest: .venv/newest/installed
	.venv/newest/bin/python $(TEST_CORE)

.venv/newest/installed: pyproject.toml | $(BIN)/python
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge \
		python=3.14 pip
	$(@D)/bin/python -m pip install --quiet $(TEST_TOOLS) polars $(REQUIREMENTS)
	touch $@

# Its tests fail where torch finds no GPU.
test-gpu: .venv/dev.installed .venv/bench.installed
	$(BIN)/python -m pytest -m gpu --exitfirst tests
	$(BIN)/python -m benchmarks.devices --only 30x30 100x100

# The same tests on a stand-in for a GPU, which computes on the CPU.
test-stand-in: .venv/dev.installed
	PYTHONPATH=tests $(BIN)/python $(PYTEST) -p stand_in -m gpu tests

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in docs/_build. Building it runs the examples.
docs: .venv/dev.installed
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

pictures: .venv/dev.installed
	$(BIN)/python docs/draw_pictures.py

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

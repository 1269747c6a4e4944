PYTHON ?= python3
BIN = .venv/bin

# Without cached bytecode, each process that a test or a benchmark starts would compile the source.
unexport PYTHONDONTWRITEBYTECODE

# Checked first, or an environment with too old a Python would stay in the way of the next try.
TOO_OLD = loopwise needs Python 3.11 or later; name one, as in: make demo PYTHON=python3.12
VENV = $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("$(TOO_OLD)")' \
	&& $(PYTHON) -m venv

.PHONY: demo test test-core lint docs public-api bench chart fuzz fuzz-dask cpp models distilgpt2 calibration accuracy conformance torch-coverage onnx-coverage

demo: .venv-demo/installed
	.venv-demo/bin/python examples/kepler.py

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --dist worksteal

# The tests that need no array library but NumPy, on any Python: `make test-core PYTHON=python3.13`.
CORE = .venv-core-$(notdir $(PYTHON))
WORKERS ?= auto
test-core: $(CORE)/installed
	$(CORE)/bin/pytest -q -n $(WORKERS) --dist worksteal --core

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual in site/. The variable silences the theme's notice about another MkDocs.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Records new public names and parameters, and refuses to drop old ones.
public-api: .venv/installed-test
	$(BIN)/python tests/public_api.py

# `make bench ONLY="throughput kepler"` runs a part.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

# The same run, which also redraws the manual's chart.
chart: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY) --chart docs/performance.svg

FUZZ_SECONDS ?= 600
fuzz: .venv/installed-test
	LOOPWISE_FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/pytest -q -s tests/generated

fuzz-dask: .venv/installed-test
	LOOPWISE_TEST_DASK_ROUNDS=50 $(BIN)/pytest -q -n auto tests/hosts/test_dask_programs.py

# Builds every exported kernel with every binding.
cpp: .venv/installed-test
	LOOPWISE_TEST_CPP=all $(BIN)/pytest -q -n auto tests/cpp_bridge

models: .venv/installed-test
	LOOPWISE_TEST_MODELS=all $(BIN)/pytest -q -n auto tests/torch_bridge/test_models.py

distilgpt2: .venv/installed-transformers
	$(BIN)/python examples/distilgpt2.py

calibration: .venv/installed-test
	$(BIN)/python examples/calibration.py

accuracy: .venv/installed-test
	LOOPWISE_TEST_SAMPLES=20000 $(BIN)/pytest -q -n auto tests/math
	LOOPWISE_TEST_SAMPLES=100 $(BIN)/pytest -q -n auto tests/special
	LOOPWISE_TEST_SAMPLES=300 $(BIN)/python -m tests.special.table

CONFORMANCE_EXAMPLES ?= 100
conformance: .venv/installed-test
	LOOPWISE_TEST_EXAMPLES=$(CONFORMANCE_EXAMPLES) $(BIN)/pytest -q -n auto tests/xp

# Runs all of PyTorch's operator samples, and writes the counts into the manual.
torch-coverage: .venv/installed-test
	$(BIN)/python -m tests.torch_bridge.opinfo --write

# Runs all of ONNX's node cases, and writes the figure into the manual.
onnx-coverage: .venv/installed-test
	$(BIN)/python -m tests.onnx_bridge.nodes --write

# The demo's environment holds the required dependencies and nothing else.
.venv-demo/installed: pyproject.toml
	@$(VENV) .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable .
	touch $@

$(CORE)/installed: pyproject.toml
	@$(VENV) $(CORE)
	$(CORE)/bin/python -m pip install --quiet --editable ".[test-core]"
	touch $@

$(BIN)/python:
	@$(VENV) .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

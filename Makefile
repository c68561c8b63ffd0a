# Needs Python 3.11 or later and make; the development tools also need a C compiler.
# Each target installs what it uses, inside this directory.
PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin
READY := .venv/.ready
PRODUCT_READY := .venv/.product-ready
LOWEST := .cache/lowest
INTERPRETER := --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"

.PHONY: setup demo test test-lowest lint proto lock

setup: $(READY)

demo: $(PRODUCT_READY)
	$(BIN)/phenosift demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

# The demo and a test of each dependency, at the lowest versions that pyproject.toml allows.
test-lowest: export NUMBA_CACHE_DIR := $(CURDIR)/$(LOWEST)/numba
test-lowest: export SCIPY_ARRAY_API := 1
test-lowest: | $(UV)
	$(UV) venv --quiet --clear $(INTERPRETER) $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[anndata,dask,sklearn]"
	$(UV) pip install --quiet --python $(LOWEST) cryptography hypothesis openpyxl pytest pytest-timeout xlwt
	cd $(LOWEST) && bin/phenosift demo >/dev/null
	$(LOWEST)/bin/pytest --quiet --disable-warnings --durations=3 \
		tests/readers/test_binary.py tests/readers/test_text.py \
		tests/jobs/test_cluster.py::test_short_tasks_are_batched \
		tests/integrations/test_sklearn.py::test_repeated_gene_ids_are_averaged

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto:
	$(BIN)/python tools/generate.py

lock: $(UV)
	$(UV) lock

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --compile-bytecode $(INTERPRETER)
	touch $@ $(PRODUCT_READY)

# --inexact keeps the development tools, if they are installed.
$(PRODUCT_READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --no-dev --inexact --compile-bytecode $(INTERPRETER)
	touch $@

# Each target installs what it needs into $(VENV), which is made if it is absent and never deleted.
PYTHON ?= python3
VENV ?= .venv
# Harbor and verifiers need Python 3.12 or later, and each an environment of its own.
ORACLE_PYTHON ?= python3.12
# For test-versions: names or paths of interpreters, the oldest first.
PYTHONS ?= python3.11 python3.12 python3.13
# Extra arguments for pytest or the benchmarks: make bench ARGS="--quick verify"
ARGS ?=

# The tests start Python hundreds of times, and should compile each module once.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
BUILD_INPUTS := pyproject.toml $(wildcard setup.py) $(shell find bundlekit -name '*.[ch]')

.PHONY: help demo test test-interop test-versions lint generate bench wheel
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.has-bundlekit ## Install, then sign, pack, verify and scan an example
	$(BIN)/bundlekit demo

test: $(VENV)/.has-dev ## Run the tests that need only Python
	$(BIN)/python -m pytest -n auto --ignore=tests/interop $(ARGS)

test-interop: $(VENV)/.has-interop $(VENV)/.has-harbor $(VENV)/.has-verifiers ## Run the tests that need outside programs; with CI set, a skip fails
	$(BIN)/python -m pytest -n auto --dist loadfile -rfEs tests/interop $(ARGS)

test-versions: $(VENV)/.has-uv ## Run the tests on each of PYTHONS, and on the lowest dependency versions
	$(call test-on,$(firstword $(PYTHONS)),lowest,lowest-direct)
	$(foreach python,$(PYTHONS),$(call test-on,$(python),$(subst /,_,$(python)),highest))

# Takes an interpreter, a name for its environment, and uv's resolution. The test tools have no floors, so they come
# second, and leave in place what is installed.
define test-on
$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(1) $(VENV)/versions/$(2)
$(BIN)/uv pip install --quiet --python $(VENV)/versions/$(2) --resolution $(3) --editable '.[dask,fsspec]'
$(BIN)/uv pip install --quiet --python $(VENV)/versions/$(2) --requirement pyproject.toml --extra dev
$(VENV)/versions/$(2)/bin/python -m pytest -n auto --ignore=tests/interop $(ARGS)

endef

lint: $(VENV)/.has-dev ## Check style, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy benchmarks conformance fuzz tools
	$(BIN)/lint-imports

generate: $(VENV)/.has-dev ## Rewrite the generated schemas and reference pages
	$(BIN)/python -m tools.generate $(ARGS)

wheel: $(VENV)/.has-wheel-tools ## Build dist/*.whl, which needs no compiler on Linux with any Python from 3.11
	PATH="$(abspath $(BIN)):$$PATH" tools/wheel dist

bench: $(VENV)/.has-peers $(VENV)/.has-decon ## Measure bundlekit beside its peers (docs/benchmarks.md)
	@$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-bundlekit: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $(VENV)/.has-bundlekit $@

$(VENV)/.has-uv: | $(BIN)/pip
	$(INSTALL) 'uv>=0.8'
	@touch $@

$(VENV)/.has-interop: tests/interop/requirements.txt | $(VENV)/.has-dev
	$(INSTALL) --requirement $<
	@touch $@

$(VENV)/.has-harbor $(VENV)/.has-verifiers: $(VENV)/.has-%: tests/interop/requirements-%.txt | $(VENV)/.has-interop
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(ORACLE_PYTHON) $(VENV)/$*
	$(BIN)/uv pip install --quiet --python $(VENV)/$*/bin/python --requirement $<
	@touch $@

$(VENV)/.has-wheel-tools: | $(BIN)/pip
	$(INSTALL) auditwheel build patchelf 'setuptools>=77'
	@touch $@

# decon needs Python 3.12. Without that, the benchmarks leave it out.
$(VENV)/.has-decon: | $(VENV)/.has-uv
	if command -v $(ORACLE_PYTHON) >/dev/null; then \
	    $(BIN)/uv venv --quiet --clear --no-python-downloads --python $(ORACLE_PYTHON) $(VENV)/decon && \
	    $(BIN)/uv pip install --quiet --python $(VENV)/decon/bin/python decontaminate==0.3.0.post4 && touch $@; fi

$(VENV)/.has-peers: benchmarks/requirements.txt | $(VENV)/.has-bundlekit
	$(INSTALL) --requirement $<
	@touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest

.PHONY: demo test test-plain lint wheels bundled

demo: $(VENV)/.installed
	$(BIN)/evseg segment --overwrite -o out/demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

# A plain install of the wheel, with each dependency at its lower bound. Its kernels are kept apart from the newer Numba's.
test-plain: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install -q --python $(OLDEST) --resolution lowest-direct --refresh-package evseg .
	$(BIN)/uv pip install -q --python $(OLDEST) hypothesis pytest
	NUMBA_CACHE_DIR=$(abspath $(OLDEST))/kernels $(OLDEST)/bin/pytest -q tests/plain \
		tests/test_walks.py::test_find_moving_things

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The plain install needs no compiler on ARM Linux, macOS or Windows.
wheels: $(BIN)/uv
	for platform in aarch64-manylinux_2_31 aarch64-apple-darwin x86_64-pc-windows-msvc; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile -q pyproject.toml --only-binary :all: \
			--python-version 3.11 --python-platform $$platform >/dev/null || exit 1; \
	done

# Run this after replacing a bundled model's weights.
bundled: $(VENV)/.installed-dev
	$(BIN)/python -m evseg.inference.export.bundled

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install uv

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

# Python compiles what it imports, which is a small part of what torch ships.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --no-compile -e '.[dev]'
	touch $@ $(VENV)/.installed

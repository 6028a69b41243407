PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export VIRTUAL_ENV := $(CURDIR)/$(VENV)
export PATH := $(BIN):$(PATH)
export PYO3_PYTHON := $(BIN)/python

.PHONY: build demo test lint format dist check-install check-oldest-rust docs bench truth

$(VENV)/.ready: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1" maturin
	$(BIN)/maturin develop --release --extras xgboost,plot,sklearn --quiet
	touch $@

$(VENV)/.group-%: $(VENV)/.ready
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

build: $(VENV)/.ready
	$(BIN)/maturin develop --release --skip-install --quiet

demo: build
	$(BIN)/python examples/demo.py

test: build $(VENV)/.group-test
	cargo test --release --quiet
	$(BIN)/python -m pytest

lint: build $(VENV)/.group-lint
	cargo fmt --check
	cargo clippy --all-targets --all-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/check_rust_imports.py rust/src
	@# pyo3 writes `__all__` by itself; stubtest still checks each name in it.
	echo survey_rs._core.__all__ | $(BIN)/python -m mypy.stubtest survey_rs._core --allowlist /dev/stdin

format: $(VENV)/.group-lint
	cargo fmt
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

dist: $(VENV)/.group-dist
	rm -rf dist
	$(BIN)/maturin build --release --locked --zig --compatibility manylinux2014 --out dist --quiet
	$(BIN)/maturin sdist --out dist

check-install: dist
	for way in oldest newest sdist git; do scripts/check_install.sh $$way || exit; done

check-oldest-rust: $(VENV)/.ready
	scripts/check_oldest_rust.sh

docs: build $(VENV)/.group-docs
	$(BIN)/mkdocs build --strict

# adelie runs on NumPy 2, which its pins forbid. The group has what it imports.
bench: build $(VENV)/.group-bench
	$(BIN)/python -m pip install --quiet --no-deps adelie
	$(BIN)/python benches/speed.py $(AREAS) $(if $(DATA),--data $(DATA))

# The samples are so small that more threads only add overhead.
truth: build
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/python -m benches.truth $(AREAS)

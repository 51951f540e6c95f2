# Every target sets up what it needs in $(VENV). The machine needs only Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .peers
BLAS ?= build/blas
TORCH ?= torch==2.13.0
FRAMEWORKS ?=
OLDEST ?= build/oldest
NEWEST ?= build/newest

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses auto --dist worksteal
KERNEL_TESTS := tests/runtime tests/primitives tests/graph tests/points tests/dense tests/sequence tests/optim \
	tests/blas/test_products.py tests/autograd/test_half.py
FRAMEWORK_TESTS := tests/conformance tests/frameworks tests/keras tests/graph/test_compiled.py \
	tests/points/test_compiled_voxels.py

.PHONY: demo test lint test-all test-slow test-checked test-widths test-versions test-frameworks bench peers clean

demo: $(VENV)/demo.stamp
	$(BIN)/nervure demo

test: lint
	$(PYTEST) -m "not slow"

lint: $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-all: test test-slow test-checked test-widths test-versions

# BLAS vendors, installs from a wheel and from git, pretrained weights, real DGL, and the wider matrices.
test-slow: $(VENV)/test.stamp
	PYTHON=$(BIN)/python scripts/install_blas.sh $(BLAS)
	PYTHON=$(BIN)/python TORCH="$(TORCH)" scripts/install_programs.sh $(PEERS)
	NERVURE_TEST_BLAS=$(BLAS) NERVURE_PEERS=$(PEERS) $(PYTEST) -m slow

test-checked: $(VENV)/test.stamp
	NERVURE_CHECKED=1 $(PYTEST) -m "not slow" $(KERNEL_TESTS)

# LLVM splits a vector that is wider than the machine's, so every width runs on every processor.
test-widths: $(VENV)/test.stamp
	for bytes in 16 32 64; do \
		NERVURE_VECTOR_BYTES=$$bytes $(PYTEST) -m "not slow" $(KERNEL_TESTS) || exit; \
	done

# The oldest frameworks that pyproject.toml allows, and the newest. PyPI's PyTorch takes 6 GB each time.
test-versions:
	$(MAKE) test-frameworks VENV=$(OLDEST) TORCH=torch==2.5.0 FRAMEWORKS="tensorflow==2.19.0 jax==0.5.0"
	$(MAKE) test-frameworks VENV=$(NEWEST) TORCH=torch

test-frameworks: $(VENV)/test.stamp
	$(PYTEST) -m "not slow"
	$(PYTEST) -m slow $(FRAMEWORK_TESTS)

bench: $(VENV)/test.stamp
	$(BIN)/python -m benchmarks --peers $(PEERS) $(ARGS)

# DGL, PyG, Open3D and the other peers, in environments of their own. It needs micromamba.
peers:
	bash benchmarks/install_peers.sh $(PEERS)

clean:
	rm -rf $(VENV) $(PEERS) build dist runs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[demo]"
	touch $@

$(VENV)/test.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) "$(TORCH)"
	$(INSTALL) --editable ".[io,demo,dev,tensorflow,jax]" $(FRAMEWORKS)
	touch $@

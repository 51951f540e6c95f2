# Every target sets up what it needs in $(VENV). The machine needs only Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .peers
BLAS ?= build/blas
STORAGE ?= build/storage
TORCH ?= torch==2.13.0
FRAMEWORKS ?=
TRITON ?= triton
OLDEST ?= build/oldest
NEWEST ?= build/newest

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses auto --dist worksteal
KERNEL_TESTS := tests/runtime tests/graph tests/points tests/dense tests/sequence tests/optim \
	tests/blas/test_products.py tests/autograd/test_half.py
FRAMEWORK_TESTS := tests/conformance tests/frameworks tests/keras tests/graph/test_compiled.py \
	tests/points/test_compiled_voxels.py

SIMULATED := NERVURE_TEST_DEVICE=sim $(PYTEST) tests/gpu

.PHONY: demo test docs lint test-quick test-triton test-triton-all gpu
.PHONY: test-all test-slow test-checked test-widths test-versions test-frameworks bench peers clean

demo: $(VENV)/demo.stamp
	$(BIN)/nervure demo

test: lint docs test-quick test-triton

docs: $(VENV)/test.stamp
	$(BIN)/mkdocs build --strict

test-quick: $(VENV)/test.stamp
	$(PYTEST) -m "not slow"

# With no GPU: every kernel in Triton's interpreter, and then the launches that it saw compiled for real cards.
test-triton: $(VENV)/triton.stamp
	rm -rf build/launches
	$(SIMULATED) -m "not slow"
	$(BIN)/python -m tests.gpu.build

test-triton-all: $(VENV)/triton.stamp
	rm -rf build/launches
	$(SIMULATED)
	$(BIN)/python -m tests.gpu.build --every

# On a machine with a GPU. It installs nothing, so it needs no network: see docs/gpu.md for what $(PYTHON) must hold.
gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	$(PYTHON) -c "from nervure._device import resolve; resolve('make gpu', 'cuda')"
	NERVURE_TEST_DEVICE=cuda $(PYTHON) -m pytest --numprocesses auto --maxprocesses 12 tests/gpu; \
		tested=$$?; $(PYTHON) -m benchmarks.gpu $(ARGS) && exit $$tested

lint: $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-all: test test-slow test-triton-all test-checked test-widths test-versions

# BLAS vendors, installs from a wheel and from git, pretrained weights, real DGL, an S3 server, and the wider matrices.
test-slow: $(VENV)/test.stamp
	PYTHON=$(BIN)/python scripts/install_blas.sh $(BLAS)
	PYTHON=$(BIN)/python TORCH="$(TORCH)" scripts/install_programs.sh $(PEERS)
	scripts/install_storage.sh $(STORAGE)
	NERVURE_TEST_BLAS=$(BLAS) NERVURE_TEST_STORAGE=$(STORAGE) NERVURE_PEERS=$(PEERS) $(PYTEST) -m slow

test-checked: $(VENV)/test.stamp
	NERVURE_CHECKED=1 $(PYTEST) -m "not slow" $(KERNEL_TESTS) tests/hostile

# Each parser for SECONDS, as many at once as there are cores. ARGS may name some: see docs/formats.md.
.PHONY: fuzz
fuzz: SECONDS = 600
fuzz: $(VENV)/test.stamp
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz --seconds $(SECONDS) $(ARGS)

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
	$(INSTALL) --editable ".[io,demo,dev,docs,s3,tensorflow,jax]" $(FRAMEWORKS)
	touch $@

$(VENV)/triton.stamp: $(VENV)/test.stamp
	$(INSTALL) "$(TRITON)"
	touch $@

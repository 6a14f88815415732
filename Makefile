PYTHON ?= python3
# PyTorch Geometric runs on neither Python 3.15 nor torch 2.16, so the benchmarks' peers have their own environment.
PEER_PYTHON ?= python3.14
BIN := .venv/bin
INSTALL_PACKAGES := $(BIN)/pip install
INSTALLED := .venv/.installed
PEERS_INSTALLED := .venv-peers/.installed

# Without a bytecode cache, each subprocess of a test would compile the package's modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test prepare-tests run-tests lint collect link-kernels node-kernels benchmark gpu setup setup-peers

demo: setup
	$(BIN)/graphtide demo

test: prepare-tests
	$(MAKE) run-tests

# The kernels and the bytecode are compiled once, beside mypy, instead of by each test process.
prepare-tests: setup
	$(MAKE) --jobs 2 link-kernels lint node-kernels collect

run-tests: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

link-kernels node-kernels: %-kernels: setup
	$(BIN)/python tools/compile_kernels.py $*

# Writes the bytecode of the tests and their imports. The test run reports any collection error.
collect: setup
	$(BIN)/pytest --collect-only -qq >/dev/null || true

benchmark: setup setup-peers
	$(BIN)/python benchmarks/link_speed.py
	$(BIN)/python benchmarks/node_speed.py
	$(BIN)/python benchmarks/node_tasks.py forecasts
	$(BIN)/python benchmarks/link_accuracy.py baseline
	$(BIN)/python benchmarks/link_lists.py
	$(BIN)/python benchmarks/link_mailing.py
	$(BIN)/python benchmarks/link_costs.py

gpu: setup setup-peers
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	$(BIN)/pytest tests/runtime/test_devices.py
	$(BIN)/python benchmarks/devices.py
	$(BIN)/python benchmarks/link_speed.py --device cuda
	$(BIN)/python benchmarks/node_speed.py --device cuda

setup: $(INSTALLED)

setup-peers: $(PEERS_INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL_PACKAGES) --quiet --requirement requirements.lock --editable .
	touch $@

# The stamp is a copy of the installed requirements, so a newer file with the same content installs nothing.
$(PEERS_INSTALLED): benchmarks/peers/requirements.txt
	cmp -s $< $@ || { $(PEER_PYTHON) -m venv .venv-peers && .venv-peers/bin/pip install --quiet --requirement $<; }
	cp $< $@

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS := test,lint,ray,mem0,langmem,agents

.PHONY: install demo test test-slow lint cartridge bench

install: .venv/.installed

demo: install
	$(BIN)/parcelrun demo

# Many tests wait on a server or a child process, so three workers keep even two cores busy.
# Compiling first spares each child process that work where Python writes no bytecode.
test test-slow: .venv/.with-$(EXTRAS)
	$(BIN)/python -m compileall -q src
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal -m '$(WHICH)'
test: WHICH := not slow
test-slow: WHICH := slow

lint: .venv/.with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With CHECK=--check, only compares a fresh build with the engine that ships.
cartridge: .venv/.with-cartridge
	$(BIN)/python cartridge/build.py $(CHECK)

# The peer's packages get an environment of their own. Ours is compiled first, as pip would have it.
bench: .venv/.with-$(EXTRAS) .venv-peer/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.speed $(ONLY)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Parcelrun needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.with-%: .venv/.installed
	$(PIP) --editable '.[$*]'
	@touch $@

.venv-peer/.installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet --requirement $<
	@touch $@

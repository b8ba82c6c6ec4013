# Needs only Python 3.10 or later, git and make. Everything is installed into .venv and .asv.
PYTHON ?= python3
BIN := .venv/bin
ROWS ?= oldest newest
# `make bench` measures these, so that its time does not grow with the catalogue.
SCENARIOS ?= reinit_model partial_scan hash_without_eq jit_of_partial pullback_argument \
	unravel_static unravel_jitted fresh_transform python_ints ragged_graphs video_lengths

.PHONY: setup test lint bench row

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

test: setup
	$(BIN)/pytest --quiet --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(HOME)/.asv-machine.json: | setup
	$(BIN)/asv machine --yes

bench: setup $(HOME)/.asv-machine.json
	bench=$$($(BIN)/jitonce list --regex --size small $(SCENARIOS)) && \
	rows=$$($(BIN)/python benchmarks/rows/rows.py select $(ROWS)) && \
	$(BIN)/asv run --show-stderr $$rows --bench "$$bench" 'HEAD^!'; \
	status=$$?; $(BIN)/jitonce report --brief && exit $$status

row: setup
	@$(BIN)/python benchmarks/rows/rows.py add $(or $(JAX),$(error name a release: make row JAX=0.9.2))

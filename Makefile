# Needs only Python 3.10 or later, git and make. Everything is installed into .venv and .asv.
PYTHON ?= python3
BIN := .venv/bin
ROW_TOOL := $(BIN)/python benchmarks/rows/rows.py
ASV_MACHINE := $(HOME)/.asv-machine.json
ASV_RUN = $(BIN)/asv run --show-stderr $(if $(MACHINE),--machine $(MACHINE))

ROWS ?= oldest newest
# `make bench` and `make compare` measure these, so their time does not grow with the catalogue.
SCENARIOS ?= $(shell cat benchmarks/headline.txt)
BASE ?= main
AGAINST ?= .
SITE ?= .asv/site
SUMMARY ?= .asv/summary.md
DEVICE ?= gpu
REPEAT ?= 1
# Ten minutes get past a scenario whose seven variants all hang.
TIMEOUT ?= 80
GPU_RESULTS ?= $(if $(filter gpu,$(DEVICE)),benchmarks/results/gpu/run.json,.asv/rehearsal.json)
# `make history` sets each of these against REFERENCE.
RELEASES ?= 0.4.25 0.4.31 0.4.33 0.4.38 0.5.3 0.6.2 0.7.2 0.8.2 0.9.2 0.11.2 latest
REFERENCE ?= 0.10.2
HISTORY ?= .asv/history.json
# The newest Python that conda-forge has, and a JAX that runs on it. The oldest row has 3.10.
NEWEST_PYTHON ?= 3.15
NEWEST_JAX ?= 0.12.2
need_jax = $(or $(JAX),$(error name a release, as in: make $@ JAX=0.9.2))
EXAMPLES := tests/manual/test_examples.py
# Some of every package, chosen by their cost.
QUICK := tests/library $(patsubst %,--ignore tests/library/test_%.py,behaviour edges never_stale) \
	tests/reuse/test_sharing.py tests/observe/test_watch.py tests/why/test_notebook.py \
	tests/harness/test_verdicts.py tests/releases/test_search.py tests/report/test_report.py \
	tests/manual/test_reference.py
# The rows set JAX themselves, and make would pass ours on to them.
unexport JAX
# Packages are installed uncompiled, so without bytecode every process would compile JAX's source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup test test-manual test-quick test-checked test-newest-python lint lint-workflows docs site figures gpu bench gate compare history row measure-row

setup: .venv/installed

# uv takes a fifth of pip's time, but does not read pip's settings, such as a mirror.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	{ $(BIN)/python -m pip install --quiet uv && \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]' || \
		$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'; \
	} >.venv/pip.log 2>&1 || { cat .venv/pip.log; exit 1; }
	touch $@

$(ASV_MACHINE): | .venv/installed
	$(BIN)/asv machine --yes >/dev/null

# The tests of reuse compare every bit, so they get the code that users get.
test: setup
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal --ignore tests/reuse --ignore $(EXAMPLES)
	XLA_FLAGS= $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal tests/reuse

# Follows each page of the manual, with its comparisons and bisections on real releases of JAX.
test-manual: setup
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal $(EXAMPLES)

# Under a minute on two cores, with no network.
test-quick: setup
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal $(QUICK)

# Every call is traced as well, and a shortcut that would run another program fails.
test-checked: setup
	JITONCE_CHECK=1 $(BIN)/pytest --quiet -p no:cacheprovider tests/library \
		tests/observe/test_catalogue.py::test_fixed_is_clean

test-newest-python: home = .asv/python$(NEWEST_PYTHON)
test-newest-python: setup
	$(BIN)/python .ci/conda_forge.py $(home) 'python=$(NEWEST_PYTHON)'
	$(BIN)/uv pip install --quiet --python $(home)/bin/python jax==$(NEWEST_JAX) equinox optax \
		cloudpickle hypothesis packaging pytest scipy
	PYTHONPATH=src $(home)/bin/python -m pytest --quiet -p no:cacheprovider tests/library
	XLA_FLAGS= PYTHONPATH=src $(home)/bin/python -m pytest --quiet -p no:cacheprovider tests/reuse \
		--ignore tests/reuse/test_processes.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-workflows: setup
	$(BIN)/python .ci/actionlint.py

docs: setup
	$(BIN)/python docs/tools/write.py

# Any warning fails it: a link or an anchor that leads nowhere, or a page that is in no menu.
site: setup
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . $(SITE)
	cp $(SITE)/README.html $(SITE)/index.html

# The published figures: all of them, or the sets that FIGURES names.
figures: setup
	$(BIN)/python benchmarks/figures/measure.py $(FIGURES)
	$(MAKE) docs

# With the Python at hand, which needs JAX, Equinox, Optax, Click, Rich and psutil. It installs
# nothing, takes the headline scenarios first, and goes on where it stopped. DEVICE=cpu rehearses.
gpu: measure = PYTHONPATH=src $(PYTHON) -m jitonce run --device $(DEVICE) --repeat $(REPEAT) \
	--timeout $(TIMEOUT) --resume --json '$(GPU_RESULTS)'
gpu:
	$(PYTHON) -c 'import jax, equinox, optax, click, rich, psutil'
	@mkdir -p '$(dir $(GPU_RESULTS))'
	$(measure) $(SCENARIOS) scenarios/; status=$$?; \
	[ $$status -le 1 ] && $(measure) --size large && exit $$status

# Two samples keep it within ten minutes on two cores. Three give narrower intervals.
bench: export JITONCE_REPEAT ?= 2
bench: setup $(ASV_MACHINE)
	@$(BIN)/python benchmarks/rows/bench.py $(addprefix --row ,$(ROWS)) \
		$(if $(MACHINE),--machine $(MACHINE)) $(SCENARIOS)

# On the newest row, whose packages are pinned: the counts, and the cost per call against BASE's.
gate: setup
	$(ROW_TOOL) python newest -m jitonce check
	$(ROW_TOOL) python newest -m jitonce compare '$(BASE)' . --kind dispatch --budget 2

# The working tree against BASE, in turns on the newest row. Fails on `slower` or `differs`.
compare: setup
	@$(ROW_TOOL) python newest -m jitonce compare '$(BASE)' '$(AGAINST)' $(SCENARIOS) \
		--reuse --format markdown --output '$(SUMMARY)'

# The workloads on many releases, all on this one machine.
history: setup
	@mkdir -p '$(dir $(HISTORY))'
	$(BIN)/jitonce history --jax '$(RELEASES)' --reference $(REFERENCE) --json '$(HISTORY)'

row: setup
	@$(ROW_TOOL) add $(need_jax)

# The whole suite on one row, then the gate on its counts. JAX=latest adds that row first.
measure-row: setup $(ASV_MACHINE)
	$(if $(MACHINE),$(BIN)/asv machine --yes --machine $(MACHINE))
	release=$(if $(filter latest,$(JAX)),$$($(ROW_TOOL) add latest),$(need_jax)) && \
	row=$$($(ROW_TOOL) select $$release) || exit; \
	$(ASV_RUN) $$row 'HEAD^!'; \
	$(BIN)/jitonce check --counts-only --results .asv/results/*/$$(git rev-parse HEAD | cut -c1-8)-$${row#-E }.json

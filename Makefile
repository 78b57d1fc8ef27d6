PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PINS = requirements/pins.txt
export OMP_NUM_THREADS = 1

.PHONY: demo test lint docs test-oldest test-install benchmarks benchmarks-full study speed report

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: lint docs
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

# The lower bounds of setup.cfg, with imitation installed as users install it.
# imitation holds Gymnasium below what rl-zoo needs, so the zoo's tests get an overlay with a later one.
test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/pytest -q -n 2 --ignore tests/zoo
	.venv-oldest/zoo/bin/python -m pytest -q -n 2 tests/zoo

# A wheel and a git URL, each installed and run outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

# PUBLIC is the folder with the FERMI, TCLab and keyboard logs. Their tasks are skipped without it.
BENCHMARK = $(BIN)/python -m benchmarks run $(if $(PUBLIC),--public $(PUBLIC))

benchmarks: $(VENV)/.dev
	$(BENCHMARK) --plan short --results runs/benchmarks
	$(BIN)/python -m benchmarks report --results runs/benchmarks

benchmarks-full: $(VENV)/.dev .venv-sbx/.ready .venv-d3rlpy/.ready
	$(BENCHMARK)

study: $(VENV)/.dev
	$(BENCHMARK) --plan study

speed: $(VENV)/.dev .venv-sbx/.ready
	$(BIN)/python -m benchmarks time steps discrete_steps scaling latency interfaces threads

report: $(VENV)/.dev
	$(BIN)/python -m benchmarks report

# Installs Debian's TORCS, through sudo if need be, and builds our robot for it in the user's cache folder.
.PHONY: torcs
torcs: $(VENV)/.demo
	$(BIN)/python -m sb3_naf.envs.torcs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg $(PINS) | $(BIN)/python
	$(BIN)/pip install -q -c $(PINS) -e ".[play]"
	touch $@

# imitation's own pins exclude current SB3, but imitation.data works without them.
$(VENV)/.dev: setup.cfg $(PINS) | $(BIN)/python
	$(BIN)/pip install -q -c $(PINS) -e ".[benchmarks,dev,driving,minari,play,zoo]"
	$(BIN)/pip install -q -c $(PINS) --no-deps imitation
	touch $@

.venv-oldest/.ready: setup.cfg requirements/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -c requirements/oldest.txt -e ".[dev,imitation,minari,play]"
	$(PYTHON) -m venv .venv-oldest/zoo
	echo .venv-oldest/lib/python*/site-packages | xargs realpath > $$(echo .venv-oldest/zoo/lib/python*/site-packages)/base.pth
	grep -v -e ^gymnasium -e ^imitation requirements/oldest.txt > .venv-oldest/zoo/pins.txt
	.venv-oldest/zoo/bin/pip install -q -c .venv-oldest/zoo/pins.txt -e ".[zoo]" gymnasium==1.0.0
	touch $@

.venv-sbx/.ready: setup.cfg $(PINS)
	$(PYTHON) -m venv .venv-sbx
	.venv-sbx/bin/pip install -q -c $(PINS) -e ".[benchmarks]" sbx-rl
	touch $@

# d3rlpy pins an older Gymnasium.
.venv-d3rlpy/.ready: setup.cfg $(PINS)
	$(PYTHON) -m venv .venv-d3rlpy
	grep -v ^gymnasium $(PINS) > .venv-d3rlpy/pins.txt
	.venv-d3rlpy/bin/pip install -q -c .venv-d3rlpy/pins.txt -e ".[benchmarks]" d3rlpy
	touch $@

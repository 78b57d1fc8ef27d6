PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PINS = requirements/pins.txt
export OMP_NUM_THREADS = 1

.PHONY: demo test lint test-oldest test-install benchmarks study from-scratch from-logs speed

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The lower bounds of setup.cfg, with imitation installed as users install it.
# imitation holds Gymnasium below what rl-zoo needs, so the zoo's tests get an overlay with a later one.
test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/pytest -q -n 2 --ignore tests/zoo
	.venv-oldest/zoo/bin/python -m pytest -q -n 2 tests/zoo

# A wheel and a git URL, each installed and run outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

benchmarks: $(VENV)/.dev
	$(BIN)/python -m benchmarks.learning

study: $(VENV)/.dev
	$(BIN)/python -m benchmarks.study tuning toy agent drivers corrupted classic sizes variants pixels

from-scratch: $(VENV)/.dev
	$(BIN)/python -m benchmarks.from_scratch

from-logs: $(VENV)/.dev .venv-d3rlpy/.ready
	$(BIN)/python -m benchmarks.from_logs

speed: $(VENV)/.dev .venv-sbx/.ready
	$(BIN)/python -m benchmarks.speed --sbx-python .venv-sbx/bin/python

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

.venv-sbx/.ready: $(PINS)
	$(PYTHON) -m venv .venv-sbx
	.venv-sbx/bin/pip install -q $$(grep ^torch== $(PINS)) sbx-rl
	touch $@

.venv-d3rlpy/.ready: $(PINS)
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/pip install -q $$(grep ^torch== $(PINS)) d3rlpy==2.8.1 box2d pygame-ce
	touch $@

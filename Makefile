VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint

demo: $(VENV)/.demo
	$(BIN)/python examples/make_samples.py demo/samples
	$(BIN)/nullsift score demo/samples --out demo/scores
	$(BIN)/nullsift review demo/scores --out demo/review

test: $(VENV)/.dev
	$(BIN)/pytest

quick: $(VENV)/.dev
	$(BIN)/pytest -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy nullsift
	$(BIN)/lint-imports

# One stamp for each extra, so that it is installed once.
$(VENV)/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || python3 -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

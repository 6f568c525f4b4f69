PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint docs benchmark

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fast-grpo demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python -m fastgrpo.cli.reference > docs/settings.md

benchmark: install
	$(BIN)/python benchmarks/step.py

PYTHON ?= python3
BIN := .venv/bin
SHAPE ?= 3B

.PHONY: install demo test lint docs benchmark gpu-check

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

gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: export USE_HUB_KERNELS = NO
gpu-check: install
	$(BIN)/pytest tests/policy/test_devices.py
	$(BIN)/python benchmarks/shapes.py $(SHAPE) runs/random-$(SHAPE)
	$(BIN)/python benchmarks/step.py --model runs/random-$(SHAPE) --complexity texture \
		--cases 256 --steps 3 --warm-up 1 --trl-batch 8 16 --trl-cache dynamic static --save 0

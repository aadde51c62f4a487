PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
SOURCE = __init__.py py.typed cli common configs datamodules envs modules results training

.PHONY: train test lint setup

train: $(VENV)/.core
	$(BIN)/python train.py fit --config configs/ppo/hopper.yaml --run.stop_return 3000 $(ARGS)

test: lint
	$(BIN)/pytest -n 2 $(ARGS)

# mypy finds a package by its folder's name, so it checks a copy that is called rollforge.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/mypy && mkdir -p build/mypy/rollforge
	cp -Rp $(SOURCE) build/mypy/rollforge && cp -p benchmarks/*.py examples/*.py train.py build/mypy
	cd build/mypy && "$(abspath $(BIN))/mypy" --config-file ../../pyproject.toml --explicit-package-bases \
		--cache-dir ../../.mypy_cache .

setup: $(VENV)/.core

$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

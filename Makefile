PYTHON ?= python3
VENV ?= .venv
SCRIPTS = $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN = $(VENV)/$(SCRIPTS)
SOURCE = __init__.py py.typed cli common configs datamodules envs modules results training

.PHONY: train test pytest test-cluster test-floors gpu-wheels gpu-check lint setup

train: $(VENV)/.core
	$(BIN)/python train.py fit --config configs/ppo/hopper.yaml --run.stop_return 3000 $(ARGS)

test: $(VENV)/.dev
	$(MAKE) --no-print-directory -j 2 lint pytest

pytest: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(ARGS)

# Starts a SLURM of one node on the loopback address, runs the tests that need it, and stops it.
test-cluster: $(VENV)/.dev
	$(BIN)/python tests/support/slurm_node.py $(BIN)/pytest -m cluster tests/cluster $(ARGS)

# Tests that between them use every dependency, each at the lowest version that pyproject.toml allows.
FLOORS = build/floors
FLOOR_TESTS = tests/common 'tests/stored/test_stored_runs.py::test_a_stored_run_resumes_whole[format-2-sac]' tests/datamodules/demonstrations \
	tests/envs/backends/test_atari.py tests/envs/tasks/dexterous tests/training/callbacks/test_videos.py \
	tests/cli/test_export.py tests/cli/test_report.py tests/training/experiments \
	tests/cli/test_fit.py::test_the_run_folder \
	'tests/modules/compile/test_updater.py::test_the_compiled_update_agrees_with_the_eager_one[ppo]' \
	'tests/cli/test_fit.py::test_every_preset_makes_updates[ngu/minigrid]'

test-floors: $(FLOORS)/.installed
	$(FLOORS)/$(SCRIPTS)/pytest $(FLOOR_TESTS) $(ARGS)

$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/$(SCRIPTS)/python tests/support/floors.py > $(FLOORS)/constraints.txt
	$(FLOORS)/$(SCRIPTS)/pip install --quiet -c $(FLOORS)/constraints.txt -e '.[atari,data,export,hand,minari,minigrid,search,slurm,video]' \
		hypothesis 'minari[create]' onnxruntime pytest pytest-xdist
	touch $@

WHEELS ?= build/wheels
GPU_SITE = $(abspath build/gpu-site)
OFFLINE_PIP = $(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target "$(GPU_SITE)"

gpu-wheels: $(VENV)/.dev
	$(BIN)/python benchmarks/gpu_wheels.py "$(WHEELS)" $(ARGS)

# It takes the machine's own Python, PyTorch and common packages, and the rest from the folder of wheels.
gpu-check:
	$(OFFLINE_PIP) "$(WHEELS)"/*.whl
	PYTHONPATH="$(GPU_SITE)" $(OFFLINE_PIP) --no-build-isolation .
	PYTHONPATH="$(GPU_SITE)" $(PYTHON) benchmarks/gpu_check.py $(ARGS)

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
	@echo "Installing into $(VENV), once. On Linux this downloads about 3 GB, most of it PyTorch's CUDA libraries."
	@echo "If you first install a CPU-only build of $(shell grep '^torch==' constraints.txt) there, it is kept, and they are left out."
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

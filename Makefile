PYTHON ?= python3
VENV ?= .venv
OUT ?= runs/quickstart-$(shell date +%Y%m%d-%H%M%S)
SEED ?= 0
BIN := $(VENV)/bin
# cuda13, cuda, tpu or nothing.
EXTRA ?= $(shell $(PYTHON) -B -c "from cail_jax.machine import accelerator_extra as extra; print(extra())")
COMMA := ,
LOCK := requirements.lock
INSTALL := $(BIN)/pip install --quiet --constraint $(LOCK)

.PHONY: quickstart test lint bench compile-gpu lock

quickstart: $(VENV)/.installed
	$(BIN)/cail-jax train --method cail --task cartpole_swingup --preset quick --seed $(SEED) --out "$(OUT)" $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/suite.py $(ARGS)

compile-gpu: $(VENV)/cuda/.installed
	PYTHONPATH=$(VENV)/cuda $(BIN)/python benchmarks/compile_gpu.py $(ARGS)

# It takes the newest releases that fit all the Pythons of each range in pyproject.toml. The tpu extra needs no
# lines of its own, since jax names its release of libtpu. The bench extra names that of PyTorch.
lock: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade uv
	ls stand_ins > $(VENV)/stand_ins.txt
	echo "--editable .[dev,bench,cuda,cuda13]" | $(BIN)/uv pip compile - --quiet --universal --python-version 3.11 \
		--only-binary :all: --no-binary cail-jax --no-emit-package cail-jax --no-emit-package torch \
		--excludes $(VENV)/stand_ins.txt \
		--upgrade --fork-strategy fewest --no-annotate --custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

# It stays out of the environment, where JAX would look for a GPU at every start.
$(VENV)/cuda/.installed: $(VENV)/.installed
	jax=$$($(BIN)/python -c "import jax; print(jax.__version__)") && $(INSTALL) --no-deps --upgrade \
		--target $(@D) jax-cuda13-pjrt==$$jax jax-cuda13-plugin==$$jax "nvidia-cuda-nvcc==13.*" "nvidia-nvvm==13.*"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(LOCK) | $(BIN)/pip
	$(INSTALL) --editable ".$(EXTRA:%=[%])"
	touch $@

$(VENV)/.installed-%: pyproject.toml setup.py $(LOCK) | $(BIN)/pip
	$(INSTALL) --editable ".[$*$(EXTRA:%=$(COMMA)%)]"
	touch $@ $(VENV)/.installed

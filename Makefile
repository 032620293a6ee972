PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed
# glibc would return each large tensor's pages to the kernel, at a fifth of a network's time.
KEEP_PAGES := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000
PYTEST := OMP_NUM_THREADS=1 $(KEEP_PAGES) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-slow test-full-size bench gpu-check lint install

run: $(RUNNABLE)
	$(BIN)/carscope $(if $(ARGS),run $(ARGS),demo)

# With SLOW=yes, the slow tests join the same run.
test: $(READY)
	$(PYTEST) -m "$(if $(SLOW),not full_size,not slow)" $(ARGS)

test-slow: $(READY)
	$(PYTEST) -m "slow and not full_size" $(ARGS)

test-full-size: $(READY)
	$(PYTEST) -m full_size $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/speed/run.py $(ARGS)

gpu-check: $(READY)
	$(BIN)/python benchmarks/devices.py $(ARGS)

# mypy and import-linter cannot follow the editable install, so they read an assembled copy.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R src/carscope build/lint/ && cp -R flows tasks build/lint/carscope/
	$(BIN)/mypy build/lint/carscope
	PYTHONPATH=build/lint $(BIN)/lint-imports --no-cache

install: $(READY)

# A run needs no development tool. The vision extra serves the cub case.
$(RUNNABLE): EXTRAS := vision
$(READY): EXTRAS := dev
# On Linux, PyTorch's usual build brings several GB of CUDA libraries.
$(RUNNABLE): TORCH ?= $(shell [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null && echo cpu)
WANTED = --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
UV = $(BIN)/uv pip install --python $(BIN)/python $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)

# uv is faster, and pip follows a machine's own settings where uv cannot reach an index.
$(RUNNABLE) $(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("carscope needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. With PyTorch, this takes a minute or more the first time."
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(if $(TORCH),$(UV) --torch-backend $(TORCH) $(WANTED) 2>/dev/null ||) $(UV) $(WANTED) || $(BIN)/pip install $(WANTED)
	touch $(RUNNABLE) $@

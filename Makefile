# Every target sets up what it needs in .venv. It takes only make and Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
TORCH_VENV ?= $(VENV)-executorch
BIN := $(VENV)/bin
PYTEST_FLAGS ?= -n auto --maxprocesses 4

DEMO := tiny_mobilenet

.PHONY: demo test test-executorch lint install-check images

demo: $(VENV)/has-verify
	$(BIN)/ethos-cp compile models/$(DEMO).tflite --accelerator-config ethos-u55-128 --output-dir output
	$(BIN)/ethos-cp verify models/$(DEMO).tflite output/$(DEMO)_vela.tflite

test: $(VENV)/has-verify $(VENV)/has-test $(VENV)/has-tosa
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# ExecuTorch pins libraries that the other tests have newer. This also tries the oldest LiteRT that we allow.
test-executorch: $(TORCH_VENV)/has-executorch
	$(TORCH_VENV)/bin/python -m pytest tests/executorch
	$(TORCH_VENV)/bin/python -m pytest tests/test_models.py tests/formats/test_tflite.py

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	PYTHON=$(PYTHON) .ci/install-check models/$(DEMO).tflite models/tiny_convnet.tosa

images: $(VENV)/has-test
	$(BIN)/ethos-cp explore models/$(DEMO).tflite --accelerator-config ethos-u55-128 --vela
	$(BIN)/ethos-cp models/$(DEMO).tflite --accelerator-config ethos-u55-128 --optimise Size --memory-map
	cp output/$(DEMO)_front.svg output/$(DEMO)_memory.svg docs/img/

# Its pins would hold NumPy back for every other test, and the reference model does not need them.
$(VENV)/has-tosa: constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt --no-deps tosa-tools
	@touch $@

# One stamp for each extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	@touch $@

$(TORCH_VENV)/has-executorch: pyproject.toml
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		torch==2.13.0 executorch==1.5.1 ai-edge-litert==2.3.0 pytest -e '.[executorch]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

.NOTPARALLEL:

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# The tests open the HTML report in Chromium, and run VGF files on Mesa's Vulkan driver.
SYSTEM_PACKAGES := chromium chromium-driver libvulkan1 mesa-vulkan-drivers
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)

.PHONY: env system demo test test-slow test-latest lint docs fuzz coverage bench accuracy

env: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

system:
	@if command -v apt-get >/dev/null && ! dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1; then \
		$(SUDO) apt-get update -qq && \
		$(SUDO) apt-get install -qq --yes --no-install-recommends $(SYSTEM_PACKAGES); \
	fi

demo: env
	$(BIN)/python -m examples.demo

test: env system
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

test-slow: SYSTEM_PACKAGES += espeak-ng
test-slow: env system
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[iree]'
	$(BIN)/pytest -m slow

# The same tests on the newest release of ExecuTorch and the QNN libraries that go with it.
test-latest: system
	$(PYTHON) -m venv $(VENV)-latest
	$(VENV)-latest/bin/pip install --quiet --editable '.[suite,qnn-latest]'
	OMP_NUM_THREADS=1 $(VENV)-latest/bin/pytest --numprocesses 2

lint: env
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright
	$(BIN)/lint-imports

docs: env
	$(BIN)/python -m docs.generate

fuzz: env
	$(BIN)/python -m tests.fuzz --target tosa --graphs 20000
	$(BIN)/python -m tests.fuzz --target qnn --graphs 2000
	$(BIN)/python -m tests.fuzz --target qnn --quantize int8 --graphs 1000
	$(BIN)/python -m tests.fuzz --target qnn --quantize a16w8 --graphs 1000
	$(BIN)/python -m tests.fuzz --target ethos-u85-256 --quantize int8 --graphs 1000
	$(BIN)/python -m tests.fuzz --real-sizes --target qnn --graphs 200
	$(BIN)/python -m tests.fuzz --real-sizes --target qnn --quantize int8 --graphs 100
	$(BIN)/python -m tests.fuzz --real-sizes --target qnn --quantize a16w8 --graphs 100
	$(BIN)/python -m tests.fuzz --real-sizes --target ethos-u55-128 --quantize int8 --graphs 100
	$(BIN)/python -m tests.fuzz --real-sizes --target ethos-u85-256 --quantize int8 --graphs 100
	$(BIN)/python -m benchmarks.self_repair

coverage: env
	$(BIN)/python -m benchmarks.coverage --write docs/coverage.md

# timm needs only torchvision's Python, which must stay out of .venv: it would break transformers.
accuracy: SYSTEM_PACKAGES := espeak-ng
accuracy: env system
	$(BIN)/pip install --quiet --constraint constraints.txt \
		matplotlib tabulate pillow pydot psutil rich scikit-learn
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/accuracy-packages \
		timm==1.1.0 torchvision==0.28.0 nncf==3.4.0
	PYTHONPATH=build/accuracy-packages $(BIN)/python -m benchmarks.accuracy $(PHOTOS)

bench: env
	$(BIN)/pip install --quiet --constraint constraints.txt matplotlib tabulate
	$(BIN)/pip install --quiet --no-deps torch-mlir==20261001
	$(BIN)/python -m benchmarks.bench $(if $(TFLITE),--tflite $(TFLITE))

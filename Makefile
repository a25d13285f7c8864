# make serve   build, download a small model and serve it
# make build   leave the program at build/bin/sailfin
# make wheel   leave a wheel that needs no other package in dist
# make test    run the tests
# make lint    run the linters
# Each installs what the machine lacks. CONTRIBUTING.md lists the other targets and the variables.

MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
CUDA = AUTO
BUILD = build

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sailfin
VENV := $(CACHE)/venv
CXX_FILES = $(shell find bench examples include scripts src tests -regextype egrep -regex '.*\.(h|cpp|cuh|cu)')

# With relative paths in its keys, ccache serves every clone, even where there is debug information.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export SAILFIN_BUILD_DIR := $(abspath $(BUILD))

.PHONY: build serve wheel test test-full configure build-all tools test-cpp test-python lint lint-format lint-python lint-cpp format clean
# Ninja and the linter use every core themselves.
.NOTPARALLEL:

build: configure
	cmake --build "$(BUILD)" --target product

serve: build
	"$(BUILD)/bin/sailfin" serve "$(MODEL)" $(ARGS)

# A wheel is for other machines too, so it gets the GPU's code whatever this one has.
wheel: CUDA = ON
wheel: ALL_GPUS = -DSAILFIN_HOPPER_ONLY=OFF '-DSAILFIN_MORE_GPUS=89;100;120'
wheel: build
	scripts/build_wheel.sh "$(BUILD)" dist

test: test-cpp test-python test-fuzz

# What CI has no time for: the code for every GPU, and every family in every format and layout.
test-full:
	$(MAKE) test CUDA=ON ALL_GPUS=-DSAILFIN_HOPPER_ONLY=OFF ARGS='-m "" $(ARGS)'

configure:
	@scripts/install_packages.sh build
	@nvcc=$$(scripts/find_nvcc.sh "$(CUDA)" "$(CACHE)") && \
	if [ -n "$$nvcc" ]; then export CUDACXX="$$nvcc"; cuda=ON; else cuda=OFF; fi && \
	cmake -S . -B "$(BUILD)" -G Ninja --log-level=NOTICE -DSAILFIN_CUDA=$$cuda $(ALL_GPUS) $(CMAKE_ARGS)

build-all: configure
	cmake --build "$(BUILD)"

tools:
	@scripts/install_packages.sh test
	@scripts/make_venv.sh "$(VENV)" requirements-dev.txt

test-cpp: build-all
	ctest --test-dir "$(BUILD)" --parallel 2 --output-on-failure --no-tests=error

# PyTorch's idle threads would otherwise spin, and take the cores from the other worker.
test-python: build-all tools
	OMP_WAIT_POLICY=PASSIVE "$(VENV)/bin/python" -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: lint-format lint-python lint-cpp

lint-format: tools
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	"$(VENV)/bin/ruff" format --check .

lint-python: tools
	"$(VENV)/bin/ruff" check .
	"$(VENV)/bin/mypy" --cache-dir "$(CACHE)/mypy"

lint-cpp: configure tools
	"$(VENV)/bin/python" scripts/tidy.py --build "$(BUILD)" $(if $(filter ON,$(CUDA)),--complete)

format: tools
	@clang-format-19 -i $(CXX_FILES)
	"$(VENV)/bin/ruff" check --select I --fix .
	"$(VENV)/bin/ruff" format .

clean:
	rm -rf "$(BUILD)"

include tests/fuzz/targets.mk

# Each target installs what it needs and is missing. The build itself is in CMakeLists.txt.
#
#   make                                  build/quench
#   make install [PREFIX=/usr/local]      the command, and the C and C++ library
#   make wheel                            the Python package's wheel and sdist, in build/dist
#   make demo [MODEL=path [DATA=path]]    quantize, check and time a model
#   make test                             the tests
#   make test-cuda                        the GPU's tests; without a GPU, its kernels compiled for every kind
#   make test-packaging                   installs the wheel, the sdist and a git URL
#   make test-torch, make test-ray        the wheel with three versions of PyTorch, and with Ray
#   make test-browser                     the HTML report, in Chromium
#   make test-arm                         the CPU's kernels, built for 64-bit Arm and run under qemu
#   make fuzz [SECONDS=1200]              fuzzes each parser for that long
#   make test-all                         all of these, then under the sanitizers and built by clang
#   make lint                             formatting, static checks and the direction of includes
#   make format                           rewrite the sources as `make lint` wants them
#   make bench DATA=folder [PYTHON=path]  compare with other runtimes; PYTHON has them installed
#   make bench-cuda [PYTHON=path]         compare with torch.compile and torchao on a GPU
#
# WERROR=ON turns compiler warnings into errors.

.PHONY: all install wheel demo test test-cuda test-packaging test-torch test-ray test-browser test-arm
.PHONY: test-all fuzz lint format bench bench-cuda clean
.NOTPARALLEL:

# One shell word, whatever characters it holds.
quote = '$(subst ','\'',$(1))'
# $(call option,--flag,VARIABLE): the flag and the variable's value, or nothing if it has none.
option = $(if $(value $(2)),$(1) $(call quote,$(value $(2))))
# $(call configure,preset,options)
configure = CXX="$$(scripts/find_compiler.sh)" cmake --preset $(1) --log-level=WARNING $(2) \
            $(if $(WERROR),-DQUENCH_WERROR=$(WERROR)) >/dev/null
# $(call sources,folders,patterns)
sources = $(sort $(filter $(2),$(shell find $(wildcard $(1)) -type f)))

VENV := build/venv
LINTERS := $(VENV)/lint/bin
CPP_FILES = $(call sources,include src cli python tests bench examples,%.h %.c %.cpp %.cuh)
BENCH_PYTHON = $(if $(value PYTHON),$(call quote,$(value PYTHON)),$(VENV)/bench/bin/python)
TEST_PROGRAMS := quench quench_cuda_tests quench_server quench_fake_driver
# $(call with_python,environment): CMake's options for building the module in it.
with_python = -DQUENCH_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(call quote,$(CURDIR)/$(VENV)/$(1)/bin/python)
# $(call test_wheel,name,tests): in an environment with tests/python/requirements/name.txt.
test_wheel = scripts/make_venv.sh $(VENV)/$(1) tests/python/requirements/$(1).txt && \
             $(VENV)/$(1)/bin/pip install -q --force-reinstall --no-deps build/dist/*.whl && \
             $(VENV)/$(1)/bin/python -m pytest -q $(2)
OWN_CACHE = XDG_CACHE_HOME=$(call quote,$(CURDIR)/build/cache)

export ORT_DISABLE_TELEMETRY := 1

all:
	@scripts/install.sh build
	@$(call configure,release)
	cmake --build build --target quench

install: all
	cmake --build build --target quench_library
	cmake --install build $(call option,--prefix,PREFIX)

wheel:
	@scripts/install.sh build python
	@scripts/make_venv.sh $(VENV)/packaging tests/packaging/requirements.txt
	rm -rf build/dist
	CXX="$$(scripts/find_compiler.sh)" $(VENV)/packaging/bin/python -m build --sdist --wheel -o build/dist
	PATH=$(call quote,$(CURDIR)/$(VENV)/packaging/bin):"$$PATH" \
	  auditwheel repair --strip -w build/dist build/dist/*.whl
	rm build/dist/*-linux_*.whl

demo: all
	@scripts/make_venv.sh $(VENV)/demo demo/requirements.txt
	$(VENV)/demo/bin/python demo/demo.py --quench build/quench \
	  $(call option,--model,MODEL) $(call option,--data,DATA)

test:
	@scripts/install.sh build tests python
	@scripts/make_venv.sh $(VENV)/test tests/cli/requirements.txt
	@$(call configure,release,-DQUENCH_BUILD_TESTS=ON $(call with_python,test))
	cmake --build build --target $(TEST_PROGRAMS) quench_tests quench_library _core
	build/quench_tests --gtest_brief=1
	$(OWN_CACHE) build/quench_cuda_tests --gtest_brief=1 --gtest_filter='-OtherArchitectures.*'
	$(VENV)/test/bin/python -m pytest -q -n auto tests/cli tests/scripts
	PYTHONPATH=$(call quote,$(CURDIR)/build/python) $(VENV)/test/bin/python -m pytest -q -rs tests/python

# Unlike `test`, this brings NVRTC rather than skip what needs it.
test-cuda:
	@scripts/install.sh build tests python
	@scripts/make_venv.sh $(VENV)/cuda tests/cuda/requirements.txt
	@$(call configure,release,-DQUENCH_BUILD_TESTS=ON $(call with_python,cuda))
	cmake --build build --target $(TEST_PROGRAMS) _core
	$(OWN_CACHE) VIRTUAL_ENV=$(call quote,$(CURDIR)/$(VENV)/cuda) \
	  scripts/test_cuda.sh build $(VENV)/cuda/bin/python

# With the wheel's compiler, the other builds find their objects in ccache.
test-packaging: wheel
	CXX="$$(scripts/find_compiler.sh)" $(VENV)/packaging/bin/python -m pytest -q tests/packaging

test-torch: wheel
	$(call test_wheel,torch-newest,tests/python -k 'not build')
	$(call test_wheel,torch-oldest,tests/python -k 'not build')
	$(call test_wheel,torch-ancient,tests/python -k 'not build')

test-ray: wheel
	$(call test_wheel,ray,tests/python/test_ray.py)

test-browser: all
	@scripts/install.sh python browser
	@scripts/make_venv.sh $(VENV)/browser tests/browser/requirements.txt
	$(VENV)/browser/bin/python -m pytest -q tests/browser

# The first CPU has every extension that the kernels use, and the second none.
test-arm:
	@scripts/install.sh build tests arm
	@cmake -S tests/arm -B build-arm -G Ninja --log-level=WARNING $(if $(WERROR),-DQUENCH_WERROR=$(WERROR)) >/dev/null
	cmake --build build-arm
	qemu-aarch64 -cpu max build-arm/quench_arm_tests --gtest_brief=1
	qemu-aarch64 -cpu cortex-a53 build-arm/quench_arm_tests --gtest_brief=1 --gtest_filter='Microkernel.*:GroupedProduct.*'

test-all: test test-cuda test-packaging test-torch test-ray test-browser test-arm
test-all: test-sanitizers test-thread-sanitizer test-clang

# The C++ tests under one preset of CMakePresets.json.
test-%:
	@scripts/install.sh build tests $(filter clang,$*)
	@$(call configure,$*)
	cmake --build --preset $* --target quench quench_tests
	build-$*/quench_tests --gtest_brief=1

fuzz: all
	@scripts/install.sh python clang
	@scripts/make_venv.sh $(VENV)/test tests/cli/requirements.txt
	@$(call configure,fuzz)
	cmake --build build-fuzz --target quench_fuzzer
	PYTHONPATH=tests/cli $(VENV)/test/bin/python tests/fuzz/fuzz.py $(call option,--seconds,SECONDS)

lint:
	@scripts/install.sh build tests benchmarks python
	@scripts/make_venv.sh $(VENV)/lint scripts/lint-requirements.txt
	$(LINTERS)/python scripts/check_includes.py
	$(LINTERS)/ruff format --check .
	$(LINTERS)/ruff check .
	$(LINTERS)/mypy
	@echo clang-format
	@$(LINTERS)/clang-format --dry-run --Werror $(CPP_FILES)
	@$(call configure,lint,$(call with_python,lint))
	@echo clang-tidy
	@printf '%s\n' $(filter %.c %.cpp,$(CPP_FILES)) | xargs -n 1 -P "$$(nproc)" $(LINTERS)/clang-tidy -p build-lint --quiet

format:
	@scripts/make_venv.sh $(VENV)/lint scripts/lint-requirements.txt
	@$(LINTERS)/clang-format -i $(CPP_FILES)
	$(LINTERS)/ruff check --select I --fix --quiet .
	$(LINTERS)/ruff format .

bench:
	$(if $(value DATA),,$(error name the folder of samples: make bench DATA=folder))
	@scripts/install.sh build benchmarks
	@$(call configure,release,-DQUENCH_BUILD_BENCHMARKS=ON)
	cmake --build build --target quench quench_kernel_bench
	@$(if $(value PYTHON),,scripts/make_venv.sh $(VENV)/bench bench/requirements.txt)
	$(BENCH_PYTHON) bench/compare.py $(call option,--data,DATA)
	$(BENCH_PYTHON) bench/compare_budgets.py $(call option,--data,DATA)
	$(BENCH_PYTHON) bench/compare_float.py $(call option,--data,DATA)

bench-cuda: all
	@$(if $(value PYTHON),,scripts/make_venv.sh $(VENV)/bench bench/requirements.txt)
	$(BENCH_PYTHON) bench/compare_cuda.py

clean:
	rm -rf build build-arm build-clang build-fuzz build-lint build-sanitizers build-thread-sanitizer build-wheel

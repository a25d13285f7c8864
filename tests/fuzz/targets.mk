# make fuzz          run each fuzzer for FUZZ_SECONDS of CPU time
# make test-fuzz     the same for a moment, as part of `make test`
# make test-address  run the CPU's tests under ASan and UBSan
# make test-thread   run those with threads under TSan

FUZZ_SECONDS = 600
THREADED_PROGRAMS = backends distributed engine server
THREADED_TESTS = tests/distributed/test_overlap.py \
  $(foreach name,operations overload scheduling,tests/e2e/test_api_$(name).py)
# The CPU's kernels divide their work alike in every type and instruction set.
THREADED_FILTER = -Ops/*cpu_avx2*:Ops/*cpu_portable*:Ops/*float16
# Only a process that starts with ASan can load the library. Python never frees all that it holds.
LIBRARY_TESTS = $(foreach name,arguments process results,tests/python/test_python_$(name).py)
WITH_ASAN_IN_PYTHON = ASAN_OPTIONS=detect_leaks=0 \
  LD_PRELOAD="$$(clang++-19 -print-file-name=libclang_rt.asan-$$(uname -m).so)"

.PHONY: fuzzers fuzz test-fuzz test-address test-thread

# $(call build_under,SANITIZER,TARGETS)
define build_under
cmake -S . -B "$(BUILD)/$(1)" -G Ninja --log-level=NOTICE -DCMAKE_CXX_COMPILER=clang++-19 \
  -DSAILFIN_CUDA=OFF -DSAILFIN_SANITIZER=$(1)
cmake --build "$(BUILD)/$(1)" --target $(2)
endef

# $(call pytest_under,SANITIZER,TESTS)
pytest_under = SAILFIN_BUILD_DIR="$(abspath $(BUILD))/$(1)" OMP_WAIT_POLICY=PASSIVE \
  PYTHONPATH=tests "$(VENV)/bin/python" -m pytest -p support.sanitizers $(or $(ARGS),$(2))

fuzzers: configure tools
	$(call build_under,address,fuzzers)

fuzz: fuzzers
	scripts/fuzz.py --build "$(BUILD)/address" --seconds $(FUZZ_SECONDS) $(ARGS)

# Reading the corpus of a long run would take long enough to pass for a hang.
test-fuzz: fuzzers
	rm -rf "$(BUILD)"/address/fuzz/*/brief
	scripts/fuzz.py --build "$(BUILD)/address" --seconds 3 --seed 1 --corpus brief

test-address: configure tools
	$(call build_under,address,all)
	ctest --test-dir "$(BUILD)/address" --parallel 2 --output-on-failure --no-tests=error
	$(call pytest_under,address,tests $(addprefix --ignore=,tests/docs tests/package $(LIBRARY_TESTS)))
	$(if $(ARGS),,$(WITH_ASAN_IN_PYTHON) $(call pytest_under,address,$(LIBRARY_TESTS)))

test-thread: export TSAN_OPTIONS = suppressions=$(CURDIR)/tests/fuzz/false_races.txt
test-thread: configure tools
	$(call build_under,thread,sailfin $(THREADED_PROGRAMS:%=%_tests))
	for name in $(THREADED_PROGRAMS); do \
	  "$(BUILD)/thread/bin/$${name}_tests" --gtest_brief=1 --gtest_filter='$(THREADED_FILTER)' || exit; \
	done
	$(call pytest_under,thread,$(THREADED_TESTS))

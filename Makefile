TORCH ?= torch==2.16.0
export PATH := $(CURDIR)/.venv/bin:$(PATH)

SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake cpp swift/Sources -type f)
C_FILES = $(shell git ls-files '*.c' '*.cpp' '*.h')

ifeq ($(METALHEAP_WERROR),ON)
SWIFT_FLAGS += -Xswiftc -warnings-as-errors
endif

# Apple's Command Line Tools hold the Testing framework here, and do not search for it. The flags
# cannot go in Package.swift, since they must reach the test runner that Swift generates too.
APPLE_TOOLS := $(shell xcode-select --print-path 2>/dev/null)/Library/Developer
ifneq ($(wildcard $(APPLE_TOOLS)/Frameworks/Testing.framework),)
SWIFT_FLAGS += -Xswiftc -F -Xswiftc $(APPLE_TOOLS)/Frameworks \
  $(foreach folder,Frameworks usr/lib,-Xlinker -rpath -Xlinker $(APPLE_TOOLS)/$(folder))
endif

.PHONY: build wheel demo test test-swift test-python lint format
.PHONY: checks check-wheel check-thread check-address check-macos check-macos-swift check-macos-mps

build: .venv/built

# For other builds of torch than those in tools/torch-builds.txt: make wheel FOR='2.16.0 FOLDER'
wheel: build
	.venv/bin/python tools/build_wheel.py --into dist $(FOR)

demo: build
	.venv/bin/python -m benchmarks.demo

test: build
	@$(MAKE) --jobs=2 --no-print-directory test-swift test-python

# Many tests make the allocator warn, so all but the last line is shown only on a failure.
test-swift:
	@said=$$(swift test --quiet --package-path swift $(SWIFT_FLAGS) 2>&1) || { echo "$$said"; exit 1; }; \
	  echo "$$said" | tail -n 1

# Without cached bytecode, each of the tests' many processes would compile its modules again.
test-python: .venv/adapters
	@PYTHONDONTWRITEBYTECODE= .venv/bin/python -m pytest --quiet -p brief -rfE \
	  --numprocesses=auto --dist=loadfile --no-loadscope-reorder

lint: build
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/clang-format --dry-run --Werror $(C_FILES)
	swift format lint --strict --parallel $(shell git ls-files '*.swift')

format: build
	.venv/bin/ruff format
	.venv/bin/clang-format -i $(C_FILES)
	swift format --in-place --parallel $(shell git ls-files '*.swift')

# What CI runs on Linux beside the tests. Each keeps one core busy, so use `make -j`.
checks: check-thread lint check-macos

check-wheel: build
	PYTHON=python tools/check-wheel $(WHEEL)

check-thread check-address: .venv/ready
	tools/stress $(@:check-%=%) 1000000

check-macos: check-macos-swift check-macos-mps

check-macos-swift check-macos-mps: build
	.venv/bin/python tools/cross_compile_$(@:check-macos-%=%).py

# The tools come first, so that the build can reuse its folder and need no isolation.
.venv/ready: pyproject.toml
	python=$$(tools/find-python $(PYTHON)) && "$$python" -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)' apache-tvm-ffi cmake ninja numpy pybind11 scikit-build-core
	touch $@

.venv/built: .venv/ready $(SOURCES)
	.venv/bin/pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@

# Before the tests, or both of their workers could compile the same one.
.venv/adapters: .venv/built
	@.venv/bin/python -m metalheap build-adapter --device cpu >/dev/null
	@touch $@

name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  METALHEAP_WERROR: "ON"

jobs:
  linux:
    name: Linux
    runs-on: ubuntu-24.04
    container: swift:6.3-bookworm
    timeout-minutes: 45
    steps:
      - name: Install Python and the build tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends g++ make python3-dev python3-venv
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - run: make check-wheel

  oldest-swift:
    name: Linux, Swift 6.0
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring debootstrap
      - run: sudo tools/check-oldest-swift

  macos:
    name: macOS, Python ${{ matrix.python }}
    runs-on: macos-26
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make build
      - name: Compile the adapters, even if this runner's GPU is not usable
        run: .venv/bin/metalheap build-adapter
      - run: .venv/bin/metalheap doctor
      - run: make test
        if: ${{ !cancelled() }}
      - name: Build the wheel, and use it outside the checkout
        if: ${{ !cancelled() }}
        run: |
          make wheel
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install 'torch==2.16.0' dist/*.whl
          cd "$RUNNER_TEMP"
          CXX=absent METALHEAP_CACHE_DIR=empty user/bin/metalheap doctor

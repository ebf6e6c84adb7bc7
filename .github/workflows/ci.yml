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
      - run: WHEELHOUSE=wheelhouse .ci/run
      - name: Link the MPS adapter against each supported torch
        run: .venv/bin/python tools/cross_compile_mps.py
      - uses: actions/upload-artifact@v5
        with:
          name: linux
          path: wheelhouse/

  oldest-swift:
    name: Linux, Swift 6.0
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring debootstrap
      - run: sudo tools/check-oldest-swift

  macos:
    name: macOS, torch ${{ matrix.torch }}
    runs-on: macos-26
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { torch: "2.13.0", python: "3.11" }
          - { torch: "2.14.1", python: "3.12" }
          - { torch: "2.15.0", python: "3.13" }
          - { torch: "2.16.0", python: "3.14" }
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make build TORCH='torch==${{ matrix.torch }}'
      - name: Compile the adapters, even if this runner's GPU is not usable
        run: .venv/bin/metalheap build-adapter
      - run: .venv/bin/metalheap doctor
      - run: make test
        if: ${{ !cancelled() }}
      - name: Build the wheel, and use it outside the checkout
        if: ${{ !cancelled() }}
        run: |
          .venv/bin/python -m build --outdir wheelhouse
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install 'torch==${{ matrix.torch }}' wheelhouse/*.whl
          cd "$RUNNER_TEMP" && user/bin/metalheap doctor
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: macos-python${{ matrix.python }}
          path: wheelhouse/*.whl

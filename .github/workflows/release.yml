name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    name: Linux, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    container: swift:6.3-bookworm
    timeout-minutes: 90
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - name: Install the build tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends g++ make
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # setup-python's builds need a newer glibc than this container has.
      - uses: astral-sh/setup-uv@v6
      - run: uv python install ${{ matrix.python }}
      - run: make build PYTHON="$(uv python find ${{ matrix.python }})"
      - run: make wheel
      - run: make check-wheel WHEEL="$(echo dist/*.whl)"
      - uses: actions/upload-artifact@v5
        with:
          name: linux-python${{ matrix.python }}
          path: dist/

  macos:
    name: macOS, Python ${{ matrix.python }}
    runs-on: macos-26
    timeout-minutes: 45
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make wheel
      - name: Use it outside the checkout, with no compiler
        run: |
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install 'torch==2.16.0' dist/*.whl
          cd "$RUNNER_TEMP"
          CXX=absent METALHEAP_CACHE_DIR=empty user/bin/metalheap doctor
      - uses: actions/upload-artifact@v5
        with:
          name: macos-python${{ matrix.python }}
          path: dist/*.whl

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
      - name: Check that the tag is the package's version
        run: test -f "dist/linux-python3.11/metalheap-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Attach the wheels and the sdist to a release
        run: >
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag
          --notes "CHANGELOG.md says what has changed, and how to upgrade."
          dist/*/*.whl dist/linux-python3.11/*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}

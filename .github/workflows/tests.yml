name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    name: Lint, wheel and tests with bounds checks
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      SEGTOOL_BUILDS: all
      PYTHONUTF8: "1" # the tests read text files without naming an encoding
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - if: runner.os == 'macOS'
        run: brew install libomp # for LightGBM
      - run: python -m pip install --editable ".[heic]" --only-binary scikit-image --group dev
      - run: python -m pytest -q -n auto

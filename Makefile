# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
KERNELS := setup.py $(wildcard segtool/_kernels/*.py)
LIST_LIBRARIES := import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project["dependencies"], *project["optional-dependencies"]["heic"], sep="\n")

.PHONY: demo install test lint test-wheel bench figures clean
.DELETE_ON_ERROR:

demo: install
	$(BIN)/segtool meanshift sample_images --write color,labels,json,overlay
	$(BIN)/segtool ncut sample_images --write color,labels,json,overlay

# The libraries download while the kernels compile.
install:
	@MAKEFLAGS= $(MAKE) --no-print-directory -s -j2 .venv/.libraries .venv/.compiled
	@$(BIN)/python -m compileall -q segtool

# The second run repeats the property and clustering tests with bounds checks in the compiled loops.
test: .venv/.all-builds
	$(BIN)/python -m pytest -q -n auto
	SEGTOOL_BUILD=checked $(BIN)/python -m pytest -q -n auto tests/test_properties.py tests/cluster

lint: .venv/.group-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the sdist, then the wheel from it, and runs that outside the checkout.
test-wheel: .venv/.group-dev
	rm -rf dist
	$(BIN)/pyproject-build . >/dev/null
	set -e; temporary_directory=$$(mktemp -d); trap 'rm -rf "$$temporary_directory"' EXIT; cd "$$temporary_directory"; \
	"$(CURDIR)/$(BIN)/python" -m venv venv; venv/bin/pip --disable-pip-version-check install -q --no-compile "$(CURDIR)"/dist/*.whl; \
	venv/bin/segtool --version; \
	for method in meanshift ncut; do venv/bin/segtool $$method "$(CURDIR)/sample_images"; done

# make bench BSDS=directory NUCLEI=directory FIELDS=directory OBJECTS=directory SCRIBBLES=directory [ONLY="quality batch"]
bench: .venv/.all-builds .venv/.group-bench
	-@$(MAKE) --no-print-directory .venv-edison/.installed
	-@$(MAKE) --no-print-directory .venv-cellpose/.installed
	$(BIN)/python benchmarks/bench.py $(if $(BSDS),--bsds "$(BSDS)") $(if $(NUCLEI),--nuclei "$(NUCLEI)") \
		$(if $(FIELDS),--fields "$(FIELDS)") $(if $(OBJECTS),--objects "$(OBJECTS)") \
		$(if $(SCRIBBLES),--scribbles "$(SCRIBBLES)") $(ONLY)

figures: .venv/.group-dev
	$(BIN)/python docs/make_figures.py

clean:
	rm -rf .venv .venv-edison .venv-cellpose build dist segmented segtool.egg-info segtool/_kernels/*.so

.venv/.created:
	@command -v $(firstword $(CC)) >/dev/null || { echo "segtool needs a C compiler. Install one with" \
	"'apt install build-essential python3-dev', 'dnf install gcc python3-devel' or 'xcode-select --install'." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	touch $@

.venv/.libraries: .venv/.created pyproject.toml
	$(BIN)/python -c '$(LIST_LIBRARIES)' > .venv/libraries.txt
	$(PIP) install -qq -r .venv/libraries.txt
	touch $@

.venv/.compiled: .venv/.created pyproject.toml $(KERNELS)
	@echo "Compiling the kernels for this processor"
	SEGTOOL_BUILDS=native $(PIP) install -qq --no-deps -e .
	touch $@

.venv/.group-%: pyproject.toml | install
	$(PIP) install -q "pip>=25.1"
	$(PIP) install -q --only-binary scikit-image --group $*
	touch $@

.venv/.all-builds: .venv/.group-dev $(KERNELS)
	SEGTOOL_BUILDS=all,checked $(BIN)/python setup.py -q build_ext --inplace
	touch $@

# EDISON's Python wrapper needs NumPy 1 and a C++ compiler. The benchmark skips it if this fails.
.venv-edison/.installed:
	$(PYTHON) -m venv .venv-edison
	.venv-edison/bin/pip install -q "numpy<2" pillow setuptools wheel
	.venv-edison/bin/pip install -q --no-build-isolation pymeanshift
	touch $@

# Cellpose needs PyTorch, which takes gigabytes. The benchmark skips it if this fails.
.venv-cellpose/.installed:
	$(PYTHON) -m venv .venv-cellpose
	.venv-cellpose/bin/pip install -q cellpose==3.1.1.1 pillow
	touch $@

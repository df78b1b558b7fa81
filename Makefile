PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The tests start hundreds of interpreters, which would each compile the library.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: reproduce test lint lab refresh public bench pins

reproduce: $(READY)
	$(BIN)/seglib run

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# From the root, so that links to docs/ and outputs/ work.
lab: $(READY)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks

refresh: $(READY)
	$(BIN)/seglib refresh

# Everything under outputs/public. The sweeps come first, as the notebooks quote their evidence.
# The tests repeat the last command with two threads, and expect the same bytes.
public: $(READY)
	for sweep in params/sweeps/*.yaml; do $(BIN)/seglib sweep $$sweep || exit; done
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(BIN)/seglib run --data public
	$(BIN)/seglib run benchmark --data public

# The peers get an environment of their own. Those in the second line pin old libraries that they work without.
bench:
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint requirements.txt --editable ".[bench]"
	.venv-bench/bin/pip install --quiet --no-deps --requirement tests/benchmarks/peers-without-deps.txt
	.venv-bench/bin/python -m tests.benchmarks

# Needs uv.
pins:
	uv pip compile --quiet --universal --upgrade --python-version 3.15 --no-header --no-annotate --extra test pyproject.toml --output-file requirements.txt

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable . --config-settings editable_mode=compat
	touch $@

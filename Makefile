PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
GITS := $(VENV)/gits
TOOLS := $(VENV)/tools
# Every test file whose subject is git's work, and not ranks or environments.
GIT_TESTS := tests/importing tests/editing tests/patches tests/upstream tests/workspace/test_formats.py \
	tests/rebase --ignore tests/rebase/test_needed.py

.PHONY: run test test-browser test-forge test-gits test-gpu test-slow test-slurm examples
.PHONY: docs snapshots lint format setup benchmark-environments benchmark-prove
.PHONY: benchmark-import benchmark-library benchmark-tree
.PHONY: benchmark benchmark-launch benchmark-rebase benchmark-report benchmark-status benchmark-try

run: $(READY)
	$(BIN)/upstreamer run torchrec/empty-batch

test: $(READY)
	$(PYTEST) -m 'not (slow or examples or browser or forge or slurm)'

test-browser: $(READY) $(TOOLS)/actionlint/bin/actionlint
	PATH="$(abspath $(TOOLS))/actionlint/bin:$$PATH" $(BIN)/pytest -m browser -rs

test-gits: $(READY) $(GITS)/oldest/bin/git $(GITS)/current/bin/git
	for each in oldest current; do \
		(PATH="$(abspath $(GITS))/$$each/bin:$$PATH" && git --version && $(PYTEST) $(GIT_TESTS)) || exit; \
	done

test-forge: $(READY) $(TOOLS)/gitea/bin/gitea $(TOOLS)/api.github.com.json
	$(PYTEST) -m forge

# After `make setup` it needs no network. GPU_PYTHON names an interpreter whose torch can use GPUs.
test-gpu: $(READY)
	GPU_PYTHON="$(GPU_PYTHON)" $(BIN)/pytest --verbose tests/gpu

test-slow: $(READY)
	$(PYTEST) -m slow

test-slurm: $(READY)
	$(PYTEST) -m slurm -rs

examples: $(READY)
	$(BIN)/pytest -m examples --verbose -rs

benchmark: benchmark-environments benchmark-import benchmark-launch benchmark-library benchmark-rebase \
	benchmark-report benchmark-status benchmark-tree benchmark-try

benchmark-environments: $(READY)
	$(BIN)/python benchmarks/environments.py $(OPTIONS)

benchmark-import: $(READY)
	$(BIN)/python benchmarks/import_.py $(OPTIONS)

benchmark-launch: $(READY)
	$(BIN)/python benchmarks/launch.py $(OPTIONS)

benchmark-library: $(READY)
	$(BIN)/python benchmarks/real_library.py $(OPTIONS)

benchmark-prove: $(READY)
	$(BIN)/python benchmarks/prove.py $(CLONE) $(LIST) $(OPTIONS)

benchmark-rebase: $(READY)
	$(BIN)/python benchmarks/rebase_check.py $(OPTIONS)

benchmark-report: $(READY)
	$(BIN)/python benchmarks/report.py $(OPTIONS)

benchmark-status: $(READY)
	$(BIN)/python benchmarks/status.py $(OPTIONS)

benchmark-tree: $(READY)
	$(BIN)/python benchmarks/large_tree.py $(OPTIONS)

benchmark-try: $(READY)
	$(BIN)/python benchmarks/try_.py $(OPTIONS)

docs: $(READY)
	$(BIN)/python scripts/reference.py

snapshots: $(READY)
	UPDATE_SNAPSHOTS=1 $(BIN)/pytest tests/end_to_end/test_snapshots.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(TOOLS)/gitea/bin/gitea:
	micromamba create --yes --quiet --prefix $(abspath $(TOOLS))/gitea --channel conda-forge gitea=1.25

$(TOOLS)/api.github.com.json:
	mkdir -p $(TOOLS)
	cd $(TOOLS) && packed=$$(npm pack --silent @octokit/openapi@24.0.0) && \
		tar -xzf $$packed --touch --strip-components=2 package/generated/$(@F) && rm $$packed

$(TOOLS)/actionlint/bin/actionlint:
	micromamba create --yes --quiet --prefix $(abspath $(TOOLS))/actionlint --channel conda-forge \
		actionlint shellcheck

$(GITS)/oldest/bin/git: VERSION := =2.34.1
$(GITS)/current/bin/git: VERSION := >=2.56
$(GITS)/%/bin/git:
	micromamba create --yes --quiet --prefix $(abspath $(GITS))/$* --channel conda-forge 'git$(VERSION)'

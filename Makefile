RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for each in python3 python3.11 python3.12 python3.13; do $$each $(RECENT) 2>/dev/null && echo $$each && break; done)
BIN := .venv/bin
JOBS := .venv/jobs
INSTALL := $(BIN)/uv pip install --quiet
SOURCE := $(filter-out workloads,$(patsubst tpustack/%/__init__.py,%,$(wildcard tpustack/*/__init__.py)))

# Without bytecode, every `pulumi` command would spend ten seconds compiling pulumi_gcp. Most of that we never import.
USED := artifactregistry|cloudfunctionsv2|cloudrun|cloudscheduler|compute|iam|monitoring|organizations|projects|secretmanager|serviceaccount|storage|tpu
UNUSED := pulumi_gcp/(?!($(USED))/)\w+/|/tests?/
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo setup test test-fast test-product test-workloads test-cloud bench lint typecheck typecheck-product typecheck-workloads jobs-env docs picture plans locks

demo: setup
	@$(BIN)/tpustack demo

setup: .venv/installed
	@$(BIN)/tpustack env >/dev/null

test:
	$(MAKE) --jobs=2 lint typecheck
	$(MAKE) --jobs=2 --keep-going test-product test-workloads

# tests/conftest.py says which tests are slow.
test-fast: .venv/tools
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m "not slow" -p tests.support.fast_tier tests --ignore tests/workloads

# Side by side, and more processes than cores: tests on a rehearsed machine mostly wait for a tick.
test-product: .venv/tools jobs-env
	$(BIN)/python -m pytest -q -n 5 --dist loadgroup tests --ignore tests/workloads

test-workloads: jobs-env
	$(JOBS)/bin/python -m pytest -q -n 2 --dist loadfile -p no:cacheprovider tests/workloads

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: typecheck-product typecheck-workloads

typecheck-product: .venv/tools
	$(BIN)/mypy -m tpustack.formatting $(addprefix -p tpustack.,$(SOURCE))

typecheck-workloads: .venv/tools jobs-env
	$(BIN)/mypy --python-executable $(JOBS)/bin/python --cache-dir .mypy_cache/jobs -p workloads

jobs-env: $(JOBS)/installed .venv/writers/installed

# Only from the command line: a PROJECT that happens to be in the environment must not be billed.
given = $(if $(filter command line,$(origin $(1))),--$(2)='$(subst ','\'',$(value $(1)))')
test-cloud: setup
	@$(BIN)/python -m tests.cloud.acceptance $(call given,PROJECT,project) $(call given,ZONE,zone) \
		$(call given,ACCELERATOR,accelerator) $(call given,MAX_COST,max-cost) $(call given,SECURE_BOOT,secure-boot) \
		$(call given,SUPERVISOR_REGION,supervisor-region) $(call given,SOFT_DELETE_DAYS,soft-delete-days) \
		$(call given,PROVISIONING,provisioning) $(call given,API,api) $(call given,SLICES,slices) $(call given,QUEUED,queued) \
		$(call given,RESERVATION,reservation)

bench: setup .venv/tools jobs-env
	@$(BIN)/python -m benchmarks $(ONLY)

docs: setup
	$(BIN)/python -m docs.generate

picture: setup .venv/tools
	$(BIN)/python -m docs.make_picture
	$(BIN)/python -m docs.make_watching_picture

plans: .venv/tools
	UPDATE_PLANS=1 $(BIN)/python -m pytest -q tests/plans/test_plans.py -k expected

COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate
locks: setup
	$(COMPILE) --universal --python-version 3.11 pyproject.toml requirements/dev.in -o requirements/dev.txt
	$(COMPILE) --python-platform linux --python-version 3.12 tpustack/supervisor/requirements.in \
		-o tpustack/supervisor/requirements.txt
	bash workloads/requirements/compile.sh

# The part of pyproject.toml that affects the installation. It keeps its date when only a tool's settings change.
.venv/project.toml: pyproject.toml
	@mkdir -p .venv
	@sed '/^\[tool\.ruff\]/,$$d' $< >$@.new && touch -r $< $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

.venv/installed: .venv/project.toml requirements/dev.txt
	@test -n "$(PYTHON)" || { echo "tpustack needs Python 3.11 or later. Name one: make PYTHON=..."; exit 2; }
	@echo "Installing tpustack into .venv; this takes about a minute..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --constraint requirements/dev.txt uv
	@$(INSTALL) --python $(BIN)/python --constraint requirements/dev.txt --editable .
	@$(BIN)/python -m compileall -qq -j0 -x '$(UNUSED)' .venv/lib tpustack/ components startup_scripts || true
	@touch $@

.venv/tools: .venv/installed
	$(INSTALL) --python $(BIN)/python -r requirements/dev.txt
	@touch $@

# The workloads' tests need both frameworks, and PyTorch to load what they export. pip installs that, because it
# honours a local wheel or index with the small CPU build.
$(JOBS)/installed: requirements/jobs.txt | .venv/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(JOBS)
	$(INSTALL) --python $(JOBS)/bin/python -r requirements/jobs.txt
	$(BIN)/python -m pip --python $(JOBS)/bin/python install --quiet --no-compile torch==2.13.0
	@touch $@

# Libraries that only the tests of checkpoints use. They stay apart, so that no workload comes to depend on them.
.venv/writers/installed: requirements/writers.txt | $(JOBS)/installed
	$(INSTALL) --python $(JOBS)/bin/python --no-deps --target $(@D) -r $<
	@touch $@

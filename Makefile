PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock
EXTRAS := local,ocr,parquet,anthropic,mcp,audio,whisper,piper,otel,azure,search

export PATH := $(BIN):$(PATH):$(CURDIR)/.tools/bin
export AWS_EC2_METADATA_DISABLED := true
export HF_HUB_DISABLE_TELEMETRY := 1

LONG := scale or chaos or long
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: demo quick test test-long test-install test-lowest test-servers test-programs lint docs chaos failover bench lock

demo: .venv/.demo
	@sh scripts/install-programs.sh demo
	@[ ! -x .tools/bin/redis-server ] || ln -sf $(CURDIR)/.tools/bin/redis-server $(BIN)  # for scripts run without make
	$(BIN)/stretto demo

quick: .venv/.dev
	@sh scripts/install-programs.sh demo
	$(PYTEST) -m 'not (browser or model or slow or $(LONG))' $(ARGS)

test: .venv/.dev test-programs
	$(PYTEST) -m 'not ($(LONG))' $(ARGS)

test-long: .venv/.dev .venv/.frameworks test-programs
	$(PYTEST) -m '$(LONG)' $(ARGS)

test-install: $(BIN)/uv
	@sh scripts/install-programs.sh demo
	sh scripts/try-install.sh highest

test-lowest: $(BIN)/uv
	@sh scripts/install-programs.sh demo
	sh scripts/try-install.sh lowest-direct

test-servers: export PATH := $(PATH):$(CURDIR)/.tools/ollama/bin:$(CURDIR)/.tools/litellm/bin
test-servers: .venv/.dev test-programs
	@sh scripts/install-programs.sh servers
	STRETTO_TEST_SERVERS='ollama litellm' $(BIN)/pytest tests/drivers/test_real_servers.py $(ARGS)

# After the environment exists, since making it may need the package manager too.
test-programs: | $(BIN)/uv
	@sh scripts/install-programs.sh test

lint: .venv/.dev
	@sh scripts/install-programs.sh lint
	luacheck --quiet orchestrator/stretto/ledger
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry orchestrator workers memory drivers

docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

chaos: .venv/.dev
	@sh scripts/install-programs.sh demo
	$(BIN)/python -m tests.chaos.harness $(ARGS)

failover: .venv/.dev
	@sh scripts/install-programs.sh demo
	$(BIN)/python -m tests.chaos.failover $(ARGS)

bench: .venv/.dev
	@sh scripts/install-programs.sh bench
	bash benchmarks/run.sh $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stretto needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { sh scripts/install-programs.sh venv && $(PYTHON) -m venv .venv; }
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.demo: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[local]'
	@touch $@

# AutoGen needs an older protobuf than the lock has. So these go in a folder that only their test's workers load.
.venv/.frameworks: pyproject.toml requirements.lock | $(BIN)/uv
	grep -vE '^(protobuf|googleapis-common-protos)==' requirements.lock > $@.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/frameworks --constraint $@.lock --group frameworks
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[$(EXTRAS)]' --group dev
	@touch $@

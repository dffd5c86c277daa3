PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
export PATH := $(BIN):$(PATH)

.PHONY: install demo test test-unit lint generate generate-sdks benchmark pins

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable . --group dev
	touch $@

# Pins whatever is new in pyproject.toml. Delete a line from constraints.txt to move that pin.
pins: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --group dev pyproject.toml -o constraints.txt

demo: $(INSTALLED)
	$(BIN)/steproute up --demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadscope

test-unit: $(INSTALLED)
	$(BIN)/pytest --quiet -m unit

benchmark: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group benchmark
	$(BIN)/python -m tests.benchmarks.gateways --plot docs/speed.png

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code

# The Python client has its own copy of the router's API, so that it shares no file with the server's package.
CLIENT_GEN := gen/python/steproute_client_gen

generate: $(INSTALLED)
	$(BIN)/buf format --write
	$(BIN)/buf generate
	$(BIN)/python -m grpc_tools.protoc -I protos --grpc_python_out=gen/python $$($(BIN)/buf ls-files)
	cd gen/python/steproute && for file in common/v1/*_pb2.py* router/v1/*_pb2.py* router/v1/*_grpc.py*; do \
		mkdir -p $(CURDIR)/$(CLIENT_GEN)/$$(dirname $$file) && \
		sed -E "s/(^from |DESCRIPTOR, ')steproute\./\1steproute_client_gen./" $$file > $(CURDIR)/$(CLIENT_GEN)/$$file; \
	done
	$(BIN)/buf build --as-file-descriptor-set --output - | $(BIN)/python gen/reference.py > docs/api.md
	$(BIN)/python gen/console_enums.py > services/steproute_services/router/console/static/lib/enums.js
	$(BIN)/python -m tests.wire.fields.render_manual > docs/fields.md

include gen/plugins.mk

# All four languages. It needs Go, npm and Maven.
generate-sdks: generate $(PLUGINS)/go.installed $(PLUGINS)/typescript.installed $(PLUGINS)/java.installed
	rm -rf gen/go/steproute gen/typescript/steproute gen/java/src
	$(BIN)/buf generate --template buf.gen.sdks.yaml

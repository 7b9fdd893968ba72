BIN := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: run build test lint soak

# The main job: race the real client against the fake server.
run: build
	$(BIN)/grantlab run --out reports/out

build:
	cargo build --locked --release --workspace --bin grantlab --bin mcp-grant

test:
	cargo test --locked --workspace

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --example rmcp --features mcp-grant/rmcp -- -D warnings
	cargo clippy --locked --package mcp-grant --no-default-features -- -D warnings

# The long form of what `test` samples.
soak: build
	cargo test --locked --release --workspace --tests -- --ignored --test-threads 1
	$(BIN)/grantlab run --slow
	$(BIN)/grantlab explore --processes 3
	$(BIN)/grantlab fuzz --plans 10000

.PHONY: web

# The browser tests. They need Node.js, and Chromium on PATH or in $CHROMIUM.
web: harness/tests/web/node_modules
	cargo build --workspace --bins
	cd harness/tests/web && npm run lint && npm test

harness/tests/web/node_modules: harness/tests/web/package-lock.json
	cd harness/tests/web && npm ci
	touch $@

.PHONY: interop

# mcp-grant against other people's programs, the official suite among them, and a service in a namespace. It needs Linux, npm, Python and iproute2.
interop:
	cargo build --locked --workspace --bins --example conformance
	cargo build --locked --workspace --example rmcp --features mcp-grant/rmcp
	client/tests/interop/run
	cargo test --locked --workspace --test namespace

.PHONY: lint-adapters targets matrix

# ruff, mypy, biome and tsc on the adapters and skeletons. It needs Python and npm.
lint-adapters:
	.ci/adapters/lint

# Other people's clients against their baselines. These need Linux, npm, Python and iproute2; contextforge, PostgreSQL.
GATED := rmcp rmcp-guarded typescript-sdk
OTHERS := python-sdk python-sdk-provider mcp-remote mcporter codex hermes \
	claude-code gemini-cli opencode fastmcp mcpc contextforge
MATRIX := reports/out/matrix

targets: build
	.ci/targets $(BIN)/grantlab $(MATRIX) $(GATED)

# The comparison is written even if a target differs from its baseline.
matrix: build
	$(BIN)/grantlab run --out $(MATRIX)/mcp-grant
	.ci/targets $(BIN)/grantlab $(MATRIX) $(GATED) $(OTHERS); status=$$?; \
	$(BIN)/grantlab report --out $(MATRIX) $(addprefix $(MATRIX)/,mcp-grant $(GATED) $(OTHERS)) && exit $$status

.PHONY: bench

# The tables of docs/performance.md, or those of SECTIONS="serve proxy". It needs what `interop` needs, and idle cores.
bench:
	harness/benches/run $(SECTIONS)

# An archive for this platform, with both binaries and their shell completions.
.PHONY: dist
dist: build
	.ci/archive $(BIN) dist

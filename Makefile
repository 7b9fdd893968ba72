.PHONY: web

# The browser tests. They need Node.js, and Chromium on PATH or in $CHROMIUM.
web: harness/tests/web/node_modules
	cargo build --workspace --bins
	cd harness/tests/web && npm run lint && npm test

harness/tests/web/node_modules: harness/tests/web/package-lock.json
	cd harness/tests/web && npm ci
	touch $@

# An archive for this platform, with both binaries and their shell completions.
.PHONY: dist
dist:
	cargo build --locked --release --workspace --bin grantlab --bin mcp-grant
	.ci/archive "$${CARGO_TARGET_DIR:-target}/release" dist

.PHONY: web

# The browser tests. They need Node.js, and Chromium on PATH or in $CHROMIUM.
web: harness/tests/web/node_modules
	cargo build --workspace --bins
	cd harness/tests/web && npm run lint && npm test

harness/tests/web/node_modules: harness/tests/web/package-lock.json
	cd harness/tests/web && npm ci
	touch $@

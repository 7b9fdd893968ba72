#!/usr/bin/env bash
# `key` names this version of the sources for the cache. `build` puts its binaries on PATH, building them if the
# cache had none.
set -euo pipefail
cd "$GITHUB_ACTION_PATH"
root=$RUNNER_TEMP/grantlab-install

case $1 in
key)
    digest=$(find Cargo.toml Cargo.lock client harness reports suites -type f \
        -not -path '*/tests/*' -not -path 'reports/out/*' -print0 |
        LC_ALL=C sort -z | xargs -0 shasum -a 256 | shasum -a 256)
    echo "key=grantlab-${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-${digest%% *}" >>"$GITHUB_OUTPUT"
    ;;
build)
    if [[ ! -x $root/bin/grantlab || ! -x $root/bin/mcp-grant ]]; then
        cargo install --locked --root "$root" --path harness
        cargo install --locked --root "$root" --path client
    fi
    echo "$root/bin" >>"$GITHUB_PATH"
    ;;
esac

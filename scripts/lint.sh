#!/usr/bin/env bash
# Runs each language's formatter check and linter. Needs `make setup`.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

step() {
    say "${1##*/} ${*:2}"
    "$@"
}

step cargo fmt --all --check
step cargo clippy --workspace --all-targets -- -D warnings
step shellcheck --external-sources --source-path=SCRIPTDIR scripts/*.sh .ci/run
step "$tools/python/bin/ruff" format --no-cache --check integration
step "$tools/python/bin/ruff" check --no-cache integration
NODE_PATH=$tools/node/node_modules step "$tools/node/node_modules/.bin/eslint" integration/clients/node src/admin/page
step "$tools/node/node_modules/.bin/tsc" --project src/admin/page

#!/usr/bin/env bash
# Installs what is missing for each part named: servers, clients, linters, status, bench, places, opensearch.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
mkdir -p "$tools"

# is_version PROGRAM PREFIX, where the prefix is like "Redis server v=8."
is_version() {
    [[ $("$1" --version 2>/dev/null) == "$2"* ]]
}

# adopt FLAVOUR PROGRAM VERSION succeeds if the flavour is in place, or can be taken from PATH.
adopt() {
    local server=$tools/$1/bin/$2
    is_version "$server" "$3" && return
    rm -rf "${tools:?}/$1"
    is_version "$2" "$3" || return
    mkdir -p "$tools/$1/bin"
    ln -s "$(command -v "$2")" "$server"
}

redis7() {
    local wanted=(redis7 redis-server "Redis server v=7.0.")
    adopt "${wanted[@]}" && return
    # Never replace a redis-server that the machine already has.
    if ! has redis-server && apt_update && [[ $(apt-cache policy redis-server) == *"Candidate: 5:7.0."* ]]; then
        apt_install redis-server && adopt "${wanted[@]}" && return
    fi
    conda_install 'redis-server=7.0' "$tools/redis7" && adopt "${wanted[@]}"
}

# recent FLAVOUR PROGRAM VERSION CONDA_SPEC BREW_FORMULA
recent() {
    adopt "${@:1:3}" && return
    conda_install "$4" "$tools/$1" || { ! has "$2" && brew_install "$5"; } || return
    adopt "${@:1:3}"
}

redis8() { recent redis8 redis-server "Redis server v=8." 'redis-server=8' redis; }
valkey() { recent valkey valkey-server "Valkey server v=" 'valkey-server=9' valkey; }

# The tests run on the flavours recorded here, and fail if one of them is gone.
servers() {
    local flavour installed=()
    for flavour in redis7 redis8 valkey; do
        if "$flavour"; then
            installed+=("$flavour")
        else
            say "NOT TESTED: $flavour, which this machine could not install (micromamba or conda would help)"
        fi
    done
    ((${#installed[@]})) || die "the tests need at least one of Redis 7.0, Redis 8 and Valkey"
    printf '%s\n' "${installed[@]}" >"$tools/flavours"
    say "Testing on: ${installed[*]}"
}

# The copy of the pins, made last, marks a finished install.
python_packages() {
    local pins=integration/clients/python/requirements.txt venv=$tools/python
    cmp -s "$pins" "$venv/requirements.txt" && return
    need python3 python3 python python
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    say "Installing Python packages into $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
    cp "$pins" "$venv/"
}

has_recent_node() {
    has npm && node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)'
}

node_packages() {
    local pins=integration/clients/node/package-lock.json prefix=$tools/node
    has_recent_node || conda_install 'nodejs>=22' || brew_install node || apt_install npm || true
    hash -r
    has_recent_node || die "the tests need Node.js 20 or later, with npm"
    cmp -s "$pins" "$prefix/installed.json" && return
    say "Installing npm packages into $prefix"
    mkdir -p "$prefix"
    cp integration/clients/node/package.json "$pins" "$prefix/"
    (cd "$prefix" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
    NODE_PATH=$prefix/node_modules node integration/clients/node/cities.js >"$tools/cities.tsv"
    cp "$pins" "$prefix/installed.json"
}

clients() {
    python_packages
    node_packages
}

# Ruff, ESLint and TypeScript come with the clients.
linters() {
    need shellcheck shellcheck shellcheck shellcheck
    { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy
}

# For the tests of the status page, the alert rules and the dashboard.
status() {
    has chromium || has chromium-browser || has google-chrome || [[ -d "/Applications/Google Chrome.app" ]] ||
        apt_install chromium || die "the tests need Chromium or Google Chrome"
    need prometheus prometheus prometheus prometheus
    need promtool promtool prometheus prometheus
}

bench() {
    redis8 || die "the benchmark needs Redis 8: install micromamba or conda, or put it on PATH"
    need nutcracker nutcracker nutcracker nutcracker
}

places() {
    node_packages
}

opensearch() {
    local home=$tools/opensearch/libexec/opensearch
    [[ -x $home/bin/opensearch ]] || conda_install 'opensearch=3' "$tools/opensearch" ||
        die "the example needs OpenSearch from conda-forge: install micromamba or conda"
    # It wants this directory, which the package leaves out for being empty.
    mkdir -p "$home/plugins"
}

for part in "$@"; do
    case $part in
    servers | clients | linters | status | bench | places | opensearch) "$part" ;;
    *) die "no such part: $part" ;;
    esac
done

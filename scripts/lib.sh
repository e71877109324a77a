# shellcheck shell=bash
# Shared by the scripts beside it: the tools directory, and ways to install a program.
# Each installer says what it is about to do, and fails if its package manager is absent.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=${TEST_TOOLS_DIR:-$PWD/.tools}
# Programs that had to come from conda-forge. The tests look there too.
PATH=$tools/conda/bin:$PATH:/usr/sbin

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
has() { command -v "$1" >/dev/null; }

[[ $tools == /* ]] || die "TEST_TOOLS_DIR must be an absolute path"
has cargo || die "Rust is missing: install it from https://rustup.rs"

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_update() {
    has apt-get || return
    [[ -n ${apt_updated-} ]] && return
    say "Updating apt's package lists"
    # One unreachable source fails the update, and usually leaves the others good.
    as_root apt-get -qq update || true
    apt_updated=yes
}

# apt_install PACKAGE
apt_install() {
    apt_update || return
    say "Installing $1 with apt"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$1" >/dev/null
}

# brew_install FORMULA
brew_install() {
    has brew || return
    say "Installing $1 with Homebrew"
    brew install --quiet "$1"
}

# conda_install SPEC [PREFIX]
conda_install() {
    local prefix=${2:-$tools/conda} conda action=create
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    [[ -n $conda ]] || return
    [[ -d $prefix/conda-meta ]] && action=install
    say "Installing $1 from conda-forge into $prefix"
    "$conda" "$action" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" >/dev/null
}

# need PROGRAM APT_PACKAGE BREW_FORMULA CONDA_SPEC
need() {
    has "$1" || apt_install "$2" || brew_install "$3" || conda_install "$4" ||
        die "$1 is missing, and none of apt, Homebrew and conda-forge could install it"
}

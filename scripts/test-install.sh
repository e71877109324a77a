#!/usr/bin/env bash
# Installs the sidecar in each way named, and runs it outside the checkout in front of a real Redis:
# package, git, image, manifests. With no name, all of them. PROFILE=dev builds much faster.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

checkout=$PWD
profile=${PROFILE:-release}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
need redis-server redis-server redis redis-server

# The last in a line of child processes.
innermost() {
    local child
    if child=$(pgrep -n -P "$1"); then innermost "$child"; else echo "$1"; fi
}

scratch=$(mktemp -d)
stop() {
    for pid in ${sidecar-} ${redis-}; do
        if kill "$(innermost "$pid")" 2>/dev/null; then wait "$pid" || true; fi
    done
    rm -rf "$scratch"
}
trap stop EXIT
cd "$scratch"

# await WHAT COMMAND...
await() {
    local tries
    for ((tries = 0; tries < 300; tries++)); do
        "${@:2}" &>/dev/null && return
        sleep 0.1
    done
    die "timed out waiting until $1: $(cat sidecar.log)"
}

# expect WHAT PATTERN TEXT
expect() {
    [[ $3 =~ $2 ]] || die "$1: expected $2, and got: $3"
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

redis_port=$(free_port) port=$(free_port) admin_port=$(free_port)
redis-server --bind 127.0.0.1 --port "$redis_port" --save '' >redis.log &
redis=$!
# A host name, since a static binary must find it without the system's libraries.
variables=("NEARSIDE_UPSTREAM=redis://localhost:$redis_port" "NEARSIDE_LISTEN=$port" "NEARSIDE_ADMIN=$admin_port")

# serve COMMAND... starts the sidecar, and checks that it answers from L1 and sees a write made elsewhere.
serve() {
    "$@" &>sidecar.log &
    sidecar=$!
    await "it serves" redis-cli -e -p "$port" SET key old
    expect "reads" '^(old\s?){9}$' "$(redis-cli -p "$port" -r 9 GET key)"
    expect "L1" $'\nhits:[1-9]' "$(redis-cli -p "$port" INFO nearside)"
    redis-cli -p "$redis_port" SET key new >/dev/null
    await "the write shows" reads_new
}

reads_new() { [[ $(redis-cli -p "$port" GET key) == new ]]; }

terminate() {
    kill "$(innermost "$sidecar")"
    wait "$sidecar" || die "it exited with $? on SIGTERM: $(cat sidecar.log)"
    sidecar=
}

# install_and_run CARGO_INSTALL_ARGUMENT...
install_and_run() {
    cargo install --quiet --locked --force --profile "$profile" --root "$scratch/installed" "$@"
    serve env "${variables[@]}" installed/bin/nearside
    terminate
}

test_package() {
    cargo package --quiet --locked --no-verify --allow-dirty --manifest-path "$checkout/Cargo.toml" -p nearside
    local id
    id=$(cargo pkgid --manifest-path "$checkout/Cargo.toml" -p nearside)
    tar -xmf "$CARGO_TARGET_DIR/package/nearside-${id##*[#@]}.crate"
    install_and_run --path nearside-*/
}

test_git() {
    install_and_run --git "file://$checkout" nearside
}

# It needs neither an engine nor a registry, and leaves the machine's own images alone.
# The Dockerfile's cache goes in TMPDIR.
buildah() {
    mkdir -p "$CARGO_TARGET_DIR/image"
    TMPDIR=$CARGO_TARGET_DIR/image BUILDAH_ISOLATION=chroot \
        command buildah --storage-driver vfs --root "$scratch/images" --runroot "$scratch/run" "$@"
}

# Stands for the image rust:bookworm, with this machine's toolchain and crates mounted into it.
make_build_base() {
    local system=$tools/bookworm base
    if [[ ! -d $system ]]; then
        say "Installing Debian into $system"
        rm -rf --one-file-system "$system.partial"
        debootstrap --variant=minbase --include=ca-certificates,g++,make,perl bookworm "$system.partial" >debootstrap.log
        mv "$system.partial" "$system"
    fi
    base=$(buildah from scratch)
    buildah add --quiet "$base" "$system" / >/dev/null
    buildah config --env PATH=/rust/bin:/usr/bin:/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true "$base"
    buildah commit --quiet --rm "$base" build-base >/dev/null
}

test_image() {
    ((EUID == 0)) || die "building the image needs root, for debootstrap and chroot"
    type -P buildah >/dev/null || apt_install buildah
    has debootstrap || apt_install debootstrap
    make_build_base
    cargo fetch --locked --manifest-path "$checkout/Cargo.toml"
    # Only Docker's format holds a health check.
    buildah build --format docker --pull-never --tag nearside \
        --build-arg BUILD_IMAGE=localhost/build-base --build-arg "PROFILE=$profile" \
        --volume "$(rustc --print sysroot):/rust:ro" \
        --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry" "$checkout"

    local container files run entrypoint health
    container=$(buildah from --pull-never nearside)
    files=$(buildah mount "$container")
    say "The image holds $(du -sh "$files" | cut -f 1)"
    grep -q 'BEGIN CERTIFICATE' "$files/etc/ssl/certs/ca-certificates.crt"
    check_memory_limit "$files/usr/local/bin/nearside"
    run=(buildah run "${variables[@]/#/--env=}" "$container" --)
    read -ra entrypoint < <(buildah inspect --type image --format '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}' nearside; echo)
    read -ra health < <(buildah inspect --type image --format '{{range .Docker.Config.Healthcheck.Test}}{{.}} {{end}}' nearside; echo)

    serve "${run[@]}" "${entrypoint[@]}"
    expect "the user" '^ *65532$' "$(ps -o uid= -p "$(innermost "$sidecar")")"
    "${run[@]}" "${health[@]:1}" || die "the health check fails"
    terminate
    if "${run[@]}" "${health[@]:1}" 2>/dev/null; then die "the health check passes with no sidecar"; fi
}

# A chroot has no cgroup of its own, so the binary is shown the files of one, in both versions.
check_memory_limit() {
    mkdir -p cgroup/memory
    echo $((128 << 20)) | tee cgroup/memory.max >cgroup/memory/memory.limit_in_bytes
    local show='mount --bind cgroup /sys/fs/cgroup && exec "$@"'
    expect "half of the memory limit" "size: $((64 << 20))," \
        "$(unshare --mount sh -c "$show" sh "$1" check --upstream redis://localhost)"
}

test_manifests() {
    local venv=$tools/kubernetes
    has docker-compose || conda_install docker-compose || die "docker-compose is missing"
    docker-compose --file "$checkout/deploy/compose.yaml" config --quiet
    if [[ ! -x $venv/bin/kubernetes-validate ]]; then
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check kubernetes-validate==1.37.0
    fi
    "$venv/bin/kubernetes-validate" --strict "$checkout/deploy/kubernetes.yaml"
}

(($#)) || set -- manifests package git image
for way in "$@"; do
    has "test_$way" || die "no such way to install: $way"
    "test_$way"
    say "ok: $way"
done

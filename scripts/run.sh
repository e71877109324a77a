#!/usr/bin/env bash
# Runs the sidecar in front of a throwaway Redis until Ctrl-C. Arguments go to the sidecar.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

need redis-server redis-server redis redis-server
cargo build --release

scratch=$(mktemp -d)
socket=$scratch/redis.sock

# The sidecar goes first, so that it does not report the loss of its Redis.
stop() {
    trap '' INT TERM HUP
    for pid in ${sidecar-} ${redis-}; do
        if kill "$pid" 2>/dev/null; then wait "$pid" || true; fi
    done
    rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

# Passes the sidecar's log on, and follows its start-up line with something to try.
suggest() {
    trap '' INT
    local line
    while IFS= read -r line; do
        say "$line"
        if [[ $line =~ ready.*listen=\"?([0-9.]+):([0-9]+) ]]; then
            local cli="redis-cli -h ${BASH_REMATCH[1]} -p ${BASH_REMATCH[2]}"
            say $'\nTry this in another terminal, and press Ctrl-C here to stop:\n'
            say "  $cli SET hello world && $cli -r 5 GET hello && $cli INFO nearside"$'\n'
        fi
    done
}

# Job control keeps the terminal's Ctrl-C from reaching the two directly.
set -m
# A socket in a private directory cannot collide with a Redis that is already running.
redis-server --port 0 --unixsocket "$socket" --dir "$scratch" --save '' \
    --notify-keyspace-events KA >"$scratch/redis.log" &
redis=$!
until [[ -S $socket ]]; do
    kill -0 "$redis" 2>/dev/null || die "redis-server did not start: $(cat "$scratch/redis.log")"
    sleep 0.05
done

"${CARGO_TARGET_DIR:-target}/release/nearside" --upstream "unix://$socket" "$@" 2> >(suggest) &
sidecar=$!
set +m
wait "$sidecar"

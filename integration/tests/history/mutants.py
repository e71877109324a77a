#!/usr/bin/env python3
"""Shows that the history checker catches faults, by taking mechanisms away one at a time.

A copy of the source gets a switch for each mechanism, and is built once, under target/mutants.
With no argument this builds it and tries every switch. `build` only builds; names only try those.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
COPY = ROOT / "target" / "mutants"
SWITCH = """
pub fn is_without(name: &str) -> bool {
    static NAME: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("WITHOUT").unwrap_or_default());
    *NAME == name
}
"""


class Mutant(NamedTuple):
    """In `change`, @ stands for `code`, and OFF is true when the mechanism is taken away."""

    file: str
    code: str
    change: str
    test: str = "on_one_server"


SKIP = "if !OFF { @ }"
MUTANTS = {
    "invalidations": Mutant(
        "upstream/driver.rs", "self.link.l1.invalidate(key);", SKIP
    ),
    "voiding-own-writes": Mutant("dispatch/forward.rs", "kind.writes()", "!OFF && @"),
    "voiding-tickets": Mutant(
        "cache/ticket.rs", "*ticket.positions.start() <= position", "!OFF && @"
    ),
    "holding-scripts": Mutant(
        "dispatch/forward.rs",
        "pipeline.push(Step::CatchUp(sender.catch_up()), sender.position() + 1);",
        SKIP,
    ),
    "checking-queued-hits": Mutant("cache/partition.rs", "to <= from ||", "OFF || @"),
    "barrier-for-pinned-links": Mutant(
        "dispatch/conversation.rs",
        "self.barrier = turn.node.peers().barrier(None);",
        SKIP,
    ),
    "barrier-between-users": Mutant(
        "upstream/driver.rs", "barrier.is_open() && self.held.is_empty()", "OFF || @"
    ),
    "heartbeat": Mutant(
        "upstream/link.rs",
        "now < self.trusted_until.get()",
        "@ || OFF && self.trusted_until.get() != Time::default()",
    ),
    "flushing": Mutant("upstream/link.rs", "discard(self.l1.flush());", SKIP),
    "audit": Mutant("upstream/audit.rs", "state.counts != counts", "!OFF && @"),
    "key-ttls": Mutant(
        "fill/load.rs",
        "asked + Duration::from_millis(left)",
        "if OFF { Time::NEVER } else { @ }",
    ),
    "field-ttls": Mutant(
        "fill/field_ttls.rs", "link.has_field_ttls.load(Relaxed)", "!OFF && @"
    ),
    "doubt-about-lost-writes": Mutant(
        "upstream/driver.rs",
        "error.clone().in_flight()",
        "if OFF { error.clone() } else { @ }",
    ),
    "sending-once": Mutant(
        "dispatch/forward.rs",
        "if matches!(kind, Kind::Read(_) | Kind::Query | Kind::Write)",
        'if OFF && request.is_word(0, "incr") && fastrand::u8(..16) == 0 '
        "{ sender.send_encoded(request.raw()); } @",
    ),
    "strict-reads": Mutant(
        "dispatch/reads.rs", "self.must_catch_up(incoming)", "!OFF && @"
    ),
    "strict-searches": Mutant("dispatch/geo.rs", "self.must_catch_up()", "!OFF && @"),
    "waiting-for-the-feed": Mutant(
        "feed/order.rs", "self.order.lock().caught_up >= deliveries", "OFF || @"
    ),
    "holding-announced-writes": Mutant(
        "feed/order.rs", "order.passed < stamp", "!OFF && @"
    ),
    "dropping-tiles": Mutant("fill/tiles/atlas.rs", "drop(set.clear(state))", SKIP),
    "barrier-between-nodes": Mutant(
        "upstream/barrier.rs",
        "if !must_wait",
        "@ || OFF && own.is_some_and(|own| own.node_id() != link.node_id())",
        "on_a_cluster",
    ),
}


def build() -> None:
    COPY.mkdir(parents=True, exist_ok=True)
    for name in ["src", "integration"]:
        shutil.rmtree(COPY / name, ignore_errors=True)
        shutil.copytree(ROOT / name, COPY / name, ignore=shutil.ignore_patterns("fuzz"))
    for name in ["Cargo.toml", "Cargo.lock", "README.md"]:
        shutil.copy(ROOT / name, COPY)
    for name, mutant in MUTANTS.items():
        path = COPY / "src" / mutant.file
        before, *after = path.read_text().split(mutant.code)
        if len(after) != 1:
            sys.exit(
                f"{name}: src/{mutant.file} has `{mutant.code}` {len(after)} times"
            )
        change = mutant.change.replace("OFF", f'crate::is_without("{name}")')
        path.write_text(before + change.replace("@", mutant.code) + after[0])
    with (COPY / "src" / "lib.rs").open("a") as lib:
        lib.write(SWITCH)
    command = ["cargo", "build", "--bin", "nearside", "--target-dir", "target"]
    subprocess.run(command, cwd=COPY, check=True)


def is_caught(name: str) -> bool:
    """A hang or a crash does not count: the checker must name the promise."""
    sidecar = str(COPY / "target" / "debug" / "nearside")
    env = {
        "TEST_OPERATIONS": "1000000",
        **os.environ,
        "TEST_SIDECAR": sidecar,
        "WITHOUT": name,
    }
    command = [
        "cargo",
        "test",
        "--test",
        "integration",
        f"promises_hold_{MUTANTS[name].test}",
    ]
    started = time.monotonic()
    run = subprocess.run(
        command, cwd=ROOT, env=env, capture_output=True, text=True, check=False
    )
    found = re.search(r"^(promise \d|strict mode):", run.stdout, re.MULTILINE)
    verdict = (
        found[1]
        if found
        else "NOT CAUGHT"
        if run.returncode == 0
        else "FAILED OTHERWISE"
    )
    print(f"{name:28} {verdict:16} {time.monotonic() - started:4.0f} s", flush=True)
    return found is not None


def main(names: list[str]) -> None:
    if names in ([], ["build"]):
        build()
    if names != ["build"]:
        missed = [name for name in names or MUTANTS if not is_caught(name)]
        sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])

//! One client refills a hot key shortly before it expires.
//!
//! All of this must happen within the key's TTL, so a test that was too slow tries again.

use std::time::{Duration, Instant};

use harness::{Client, Flavour, Value, eventually, on_every_flavour};

use super::fleet::{BRIEF_WAIT, EITHER, Fleet, HERE, THERE, with_new_key};

const TTL: Duration = Duration::from_millis(1500);

/// A command that stores a value, and one that reads it. `K` is the key.
type Kind = [&'static str; 2];
const STRING: Kind = ["SET K old", "GET K"];
const LIST: Kind = ["RPUSH K a b", "LRANGE K 0 -1"];

/// A key that Redis holds for [`TTL`].
struct Expiring {
    read: String,
    value: Value,
    /// The key is certainly there until then.
    live_until: Instant,
}

impl Expiring {
    fn store(fleet: &Fleet, key: &str, kind: Kind) -> Self {
        let [store, read] = kind.map(|command| command.replace('K', key));
        let mut direct = fleet.redis.client();
        direct.call(store);
        let value = direct.call(&read);
        let live_until = Instant::now() + TTL - Duration::from_millis(5);
        direct.call(format!("PEXPIRE {key} {}", TTL.as_millis()));
        Self {
            read,
            value,
            live_until,
        }
    }

    fn is_live(&self) -> bool {
        Instant::now() < self.live_until
    }

    /// Reads until the value is withheld, and tells whether that was early.
    fn is_missed_early(&self, client: &mut Client) -> bool {
        eventually("the read misses", || client.call(&self.read) != self.value);
        self.is_live()
    }
}

/// Gets an early miss `HERE`, and gives what `then` saw before the old value was due to expire.
fn after_early_miss<T>(fleet: &Fleet, kind: Kind, then: impl Fn(&mut Client, &str) -> T) -> T {
    with_new_key("there is an early miss", |key| {
        let (hot, mut holder) = (Expiring::store(fleet, key, kind), fleet.client(HERE));
        let seen = hot
            .is_missed_early(&mut holder)
            .then(|| then(&mut holder, key));
        seen.filter(|_| hot.is_live())
    })
}

fn stored(fleet: &Fleet, key: &str) -> Value {
    fleet.redis.client().call(["GET", key])
}

#[test]
fn one_client_in_the_fleet_gets_an_early_miss_and_the_rest_get_the_live_value() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let (misses, waits, refreshes) = with_new_key("there is an early miss", |key| {
        let before = ["lease_waits", "early_refreshes"].map(|name| fleet.count(name));
        let hot = Expiring::store(&fleet, key, STRING);
        let mut readers = [HERE, THERE, HERE, THERE].map(|side| fleet.client(side));
        let mut misses = 0;
        eventually("the key is about to expire", || {
            let replies = readers.iter_mut().map(|reader| reader.call(&hot.read));
            misses += replies.filter(|reply| *reply != hot.value).count();
            Instant::now() + TTL / 10 > hot.live_until
        });
        let in_time = hot.is_live();
        let waits = fleet.count("lease_waits") - before[0];
        let refreshes = fleet.count("early_refreshes") - before[1];
        (misses > 0 && in_time).then_some((misses, waits, refreshes))
    });
    assert_eq!((misses, waits, refreshes), (1, 0, 1));
}

#[test]
fn the_refill_reaches_every_sidecar_with_its_new_ttl() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let (before, key) = after_early_miss(&fleet, STRING, |holder, key| {
        let before = EITHER.map(|side| fleet.client(side).call(["GET", key]));
        holder.ok(["SET", key, "new", "EX", "1000"]);
        (before, key.to_owned())
    });
    assert_eq!(before, ["old", "old"]);
    for side in EITHER {
        eventually("the refill shows", || {
            fleet.client(side).call(["GET", &key]) == "new"
        });
    }
    assert!(fleet.redis.client().call(["TTL", &key]).int() > 800);
}

/// Checks that `refill` is answered, and leaves the key, as if the key had really been missing.
/// Commands that are joined by commas are pipelined.
fn assert_replaces(flavour: Flavour, kind: Kind, refill: &[&str]) {
    let fleet = Fleet::on(flavour, BRIEF_WAIT);
    let run = |client: &mut Client, key: &str| {
        let commands = refill.iter().chain(&kind[1..]);
        commands
            .flat_map(|batch| client.pipeline(batch.replace('K', key).split(',')))
            .collect::<Vec<_>>()
    };
    let usual = run(&mut fleet.redis.client(), "missing");
    assert_eq!(after_early_miss(&fleet, kind, run), usual);
}

#[test]
fn a_refill_replaces_a_live_list() {
    let refill = ["RPUSH K c", "RPUSH K d", "EXPIRE K 1000"];
    on_every_flavour(|flavour| assert_replaces(flavour, LIST, &refill));
}

#[test]
fn a_refill_in_a_pipelined_transaction_replaces_a_live_list() {
    assert_replaces(
        Flavour::any(),
        LIST,
        &["MULTI, RPUSH K c, RPUSH K d, EXPIRE K 1000, EXEC"],
    );
}

#[test]
fn a_refill_queued_one_command_at_a_time_never_appends_to_a_live_list() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let list = after_early_miss(&fleet, LIST, |holder, key| {
        holder.ok("MULTI");
        holder.call(["RPUSH", key, "c"]);
        holder.call("EXEC");
        fleet.redis.client().call(["LRANGE", key, "0", "-1"])
    });
    assert!(list.items().is_empty() || list.items() == ["c"], "{list:?}");
}

#[test]
fn a_refill_replaces_a_live_hash_and_its_ttl() {
    assert_replaces(
        Flavour::any(),
        ["HSET K a 1 b 2", "HGETALL K"],
        &["HSET K b 3", "TTL K"],
    );
}

#[test]
fn set_nx_overwrites_as_the_answer_to_an_early_miss() {
    on_every_flavour(|flavour| assert_replaces(flavour, STRING, &["SET K new NX EX 1000"]));
}

#[test]
fn setnx_overwrites_once_only() {
    assert_replaces(
        Flavour::any(),
        STRING,
        &["SETNX K new", "EXPIRE K 1000", "SETNX K newer"],
    );
}

#[test]
fn set_nx_does_not_overwrite_a_value_that_changed_since_the_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    for writer in [fleet.redis.addr(), fleet.sidecars[THERE].addr()] {
        let (reply, value) = after_early_miss(&fleet, STRING, |holder, key| {
            Client::connect(writer).ok(["SET", key, "changed", "KEEPTTL"]);
            (holder.call(["SET", key, "new", "NX"]), stored(&fleet, key))
        });
        assert!(reply.is_nil(), "{reply:?}");
        assert_eq!(value, "changed");
    }
}

#[test]
fn set_nx_does_not_overwrite_through_a_sidecar_that_gave_no_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let (reply, value) = after_early_miss(&fleet, STRING, |_, key| {
        (
            fleet.client(THERE).call(["SET", key, "new", "NX"]),
            stored(&fleet, key),
        )
    });
    assert!(reply.is_nil(), "{reply:?}");
    assert_eq!(value, "old");
}

#[test]
fn a_delete_voids_an_early_refill() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let value = after_early_miss(&fleet, STRING, |holder, key| {
        fleet.client(THERE).call(["DEL", key]);
        holder.ok(["SET", key, "computed-before-the-delete"]);
        stored(&fleet, key)
    });
    assert!(value.is_nil(), "{value:?}");
}

#[test]
fn a_client_just_told_that_the_key_exists_gets_no_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let hot = Expiring::store(&fleet, "cache:k", STRING);
    let mut client = fleet.client(HERE);
    assert_eq!(client.call("EXISTS cache:k"), 1);
    // The pause falls between EXISTS and GET, so the refresh comes due just ahead of a GET.
    eventually("the key is reported missing", || {
        let value = client.call("GET cache:k");
        assert!(value == "old" || !hot.is_live(), "{value:?}");
        client.call("EXISTS cache:k") == 0
    });
}

#[test]
fn a_read_under_watch_gets_no_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let hot = Expiring::store(&fleet, "cache:k", STRING);
    let mut client = fleet.client(HERE);
    client.pipeline([&hot.read; 10]);
    client.ok("WATCH other");
    assert!(!hot.is_missed_early(&mut client));
}

#[test]
fn a_key_that_is_not_hot_gets_no_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let value = with_new_key("the key is read just before it expires", |key| {
        let (cold, mut client) = (Expiring::store(&fleet, key, STRING), fleet.client(HERE));
        client.pipeline([&cold.read; 2]);
        eventually("the key is about to expire", || {
            Instant::now() + TTL / 6 > cold.live_until
        });
        Some(client.call(&cold.read)).filter(|_| cold.is_live())
    });
    assert_eq!(value, "old");
}

#[test]
fn a_rule_can_turn_early_refresh_off() {
    let fleet = Fleet::start("early_refresh = false");
    let hot = Expiring::store(&fleet, "cache:k", STRING);
    assert!(!hot.is_missed_early(&mut fleet.client(HERE)));
}

#[test]
fn a_key_that_is_not_a_cache_key_gets_no_early_miss() {
    let fleet = Fleet::start(BRIEF_WAIT);
    let hot = Expiring::store(&fleet, "session:k", STRING);
    assert!(!hot.is_missed_early(&mut fleet.client(HERE)));
}

#[test]
fn the_end_of_an_l1_entry_is_no_reason_for_an_early_miss() {
    let mut fleet = Fleet::start("l1_ttl = '100ms'");
    fleet
        .direct
        .pipeline(["SET cache:lasting old", "SET cache:long old EX 1000"]);
    let (start, mut client) = (Instant::now(), fleet.client(HERE));
    eventually("several entries have ended", || {
        assert_eq!(
            client.pipeline(["GET cache:lasting", "GET cache:long"]),
            ["old"; 2]
        );
        start.elapsed() > Duration::from_millis(500)
    });
}

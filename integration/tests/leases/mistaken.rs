//! Writes that pass for fills and are none, and fills that pass for plain writes.

use super::fleet::{BRIEF_WAIT, ENDLESS, Fleet, HERE, THERE};

#[test]
fn an_append_during_an_unanswered_miss_does_not_replace_the_list() {
    let mut fleet = Fleet::start(BRIEF_WAIT);
    let mut readers = [HERE; 2].map(|side| fleet.client(side));
    for reader in &mut readers {
        assert!(reader.call("LRANGE cache:list 0 -1").items().is_empty());
    }
    readers[0].pipeline(["RPUSH cache:list a b", "EXPIRE cache:list 600"]);
    assert_eq!(fleet.direct.call("LLEN cache:list"), 2);
    assert_eq!(fleet.client(HERE).call("RPUSH cache:list c"), 3);
    assert_eq!(fleet.direct.call("EXISTS cache:list"), 0);
}

#[test]
fn a_dropped_fill_with_a_ttl_after_each_field_leaves_no_field() {
    let mut fleet = Fleet::start(ENDLESS);
    for (key, at_once) in [("cache:one", 1), ("cache:two", 2), ("cache:all", 6)] {
        let mut holder = fleet.client(HERE);
        holder.call(["HGETALL", key]);
        fleet.client(THERE).call(["DEL", key]);
        let part = |field| {
            [
                format!("HSET {key} {field} old"),
                format!("EXPIRE {key} 600"),
            ]
        };
        for commands in ["a", "b", "c"].map(part).concat().chunks(at_once) {
            holder.pipeline(commands);
        }
        assert_eq!(fleet.direct.call(["EXISTS", key]), 0, "{key}");
    }
}

#[test]
fn a_late_write_over_what_may_have_been_an_update_lives_no_longer_than_a_lease() {
    let mut fleet = Fleet::start(BRIEF_WAIT);
    let [_holder, mut late] = [HERE; 2].map(|side| fleet.miss(side, "cache:a"));
    fleet.client(HERE).ok("SET cache:a new EX 9000");
    late.ok("SET cache:a old EX 9000");
    assert!((1..=120).contains(&fleet.direct.call("TTL cache:a").int()));
}

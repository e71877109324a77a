use std::sync::Arc;

use bytes::Bytes;

use super::*;
use crate::{clock::Time, resp::Protocol};

const NOW: Time = Time(1_000);
const LATER: Time = Time(9_000);

struct Bench {
    budget: Arc<Budget>,
    l1: Partition,
}

fn slot<'a>(key: &'a str, arguments: &'a str) -> Slot<'a> {
    Slot::new(key.as_bytes(), Tag::new(1, Protocol::Resp2, 0).unwrap(), arguments.as_bytes())
}

impl Bench {
    fn new(bytes: usize) -> Self {
        let budget = Budget::new(bytes);
        Self { l1: Partition::new(Arc::clone(&budget), 1_000_000), budget }
    }

    fn begin(&self, slot: &Slot<'_>) -> Arc<Ticket> {
        let next = self.l1.position() + 1;
        let ticket = Ticket::new(slot.tag, Bytes::new(), next..=next + 2, true, true);
        self.l1.issue(&ticket, [slot.hash].into_iter());
        ticket
    }

    fn finish(&self, ticket: &Ticket, slot: &Slot<'_>, body: &[u8]) {
        self.l1.advance_to(*ticket.positions.end());
        let loaded = Loaded { reply: Bytes::copy_from_slice(body), expires: LATER };
        let part = (*slot, Fetched::Reply { body, expires: LATER, early: false, deadline: None });
        self.l1.commit(ticket, [part].into_iter(), &loaded, NOW);
    }

    fn load(&self, slot: &Slot<'_>, body: &[u8]) {
        self.finish(&self.begin(slot), slot, body);
    }

    fn get_at(&self, slot: &Slot<'_>, now: Time) -> Option<Vec<u8>> {
        self.l1.get(slot, now, Saving::RoundTrip, |body, _| body.to_bytes().to_vec())
    }

    fn get(&self, slot: &Slot<'_>) -> Option<Vec<u8>> {
        self.get_at(slot, NOW)
    }

    /// Reads as a client would, and tells whether it was a hit.
    fn read(&self, slot: &Slot<'_>) -> bool {
        let hit = self.get(slot).is_some();
        if !hit && self.l1.interest(slot, NOW, || true) == Interest::Keep {
            self.load(slot, &[0; 100]);
        }
        hit
    }
}

#[test]
fn an_entry_takes_three_words_in_the_table() {
    assert_eq!(size_of::<entry::Entry>(), 24);
}

#[test]
fn one_invalidation_drops_every_reply_of_a_key() {
    let bench = Bench::new(1 << 20);
    let (small, large) = (slot("k", "a"), slot("k", "b"));
    bench.load(&small, b"small");
    bench.load(&large, &[7; 50_000]);
    assert_eq!(bench.get(&small).unwrap(), b"small");
    assert_eq!(bench.get(&large).unwrap().len(), 50_000);
    assert_eq!(bench.get(&slot("k", "")), None);
    bench.l1.invalidate(small.hash);
    assert_eq!((bench.get(&small), bench.get(&large)), (None, None));
}

#[test]
fn commands_with_the_same_reply_share_it_once_redis_has_answered_each() {
    let bench = Bench::new(1 << 20);
    let by = |command, db| Slot {
        tag: Tag::new(command, Protocol::Resp2, db).unwrap(),
        ..slot("k", "")
    };
    bench.load(&by(1, 0), &[7; 1_000]);
    let alone = bench.budget.used();
    assert_eq!(bench.get(&by(2, 0)), None);
    bench.load(&by(2, 0), &[7; 1_000]);
    assert_eq!(bench.budget.used(), alone);
    assert_eq!((bench.get(&by(3, 0)), bench.get(&by(2, 1))), (None, None));
    bench.load(&by(3, 0), b"other");
    let lengths = [1, 2, 3].map(|command| bench.get(&by(command, 0)).unwrap().len());
    assert_eq!(lengths, [1_000, 1_000, 5]);
}

#[test]
fn overhead_stays_flat_as_the_tables_grow() {
    let bench = Bench::new(1 << 30);
    for count in 1..=40_000 {
        bench.load(&slot(&format!("{count:08}"), ""), b"");
        let overhead = bench.budget.used() / count - 8;
        assert!(count < 10_000 || overhead < 90, "{overhead} bytes each at {count}");
    }
}

#[test]
fn keys_whose_hashes_collide_never_share_a_reply() {
    let bench = Bench::new(1 << 20);
    let first = slot("first", "");
    let second = Slot { hash: first.hash, ..slot("second", "") };
    bench.load(&first, b"1");
    assert_eq!(bench.get(&second), None);
    bench.load(&Slot { arguments: b"x", ..first }, b"1x");
    assert_eq!(bench.get(&second), None);
}

#[test]
fn a_reply_is_not_served_from_its_expiry_on() {
    let (bench, slot) = (Bench::new(1 << 20), slot("k", ""));
    bench.load(&slot, b"v");
    assert!(bench.get_at(&slot, Time(LATER.0 - 1)).is_some());
    assert_eq!(bench.get_at(&slot, LATER), None);
}

#[test]
fn a_load_is_voided_by_a_write_a_flush_or_an_invalidation_amid_its_replies() {
    let changes: [fn(&Partition, KeyHash); 3] = [
        |l1, hash| l1.void(hash),
        |l1, _| drop(l1.flush()),
        |l1, hash| {
            l1.advance_to(l1.position() + 1);
            l1.invalidate(hash);
        },
    ];
    for change in changes {
        let (bench, slot) = (Bench::new(1 << 20), slot("k", ""));
        let ticket = bench.begin(&slot);
        assert!(bench.l1.join(&slot, b"", 0).is_some());
        change(&bench.l1, slot.hash);
        assert!(bench.l1.join(&slot, b"", 0).is_none());
        bench.finish(&ticket, &slot, b"old");
        assert_eq!(bench.get(&slot), None);
    }
}

#[test]
fn an_invalidation_ahead_of_a_load_leaves_it_good() {
    let (bench, slot) = (Bench::new(1 << 20), slot("k", ""));
    let ticket = bench.begin(&slot);
    bench.l1.invalidate(slot.hash);
    bench.finish(&ticket, &slot, b"new");
    assert_eq!(bench.get(&slot).unwrap(), b"new");
}

#[test]
fn history_tells_on_which_side_of_a_reply_a_key_changed() {
    let (bench, keys) = (Bench::new(1 << 20), [KeyHash::of(b"k")]);
    bench.l1.advance_to(5);
    bench.l1.invalidate(keys[0]);
    assert!(bench.l1.unchanged(&keys, 3, 5) && bench.l1.unchanged(&keys, 6, 9));
    assert!(!bench.l1.unchanged(&keys, 3, 6));
    (0..1_000).for_each(|other| bench.l1.invalidate(KeyHash(other)));
    assert!(!bench.l1.unchanged(&keys, 3, 6));
}

#[test]
fn a_key_that_is_written_between_reads_is_seldom_loaded_until_that_stops() {
    let (bench, slot) = (Bench::new(1 << 20), slot("session", ""));
    for _ in 0..1_000 {
        assert!(!bench.read(&slot));
        bench.l1.void(slot.hash);
    }
    assert!(bench.l1.position() / 3 < 20, "loaded {} times", bench.l1.position() / 3);
    assert!((0..130).any(|_| bench.read(&slot)));
}

#[test]
fn a_key_stays_loaded_only_if_its_hits_between_writes_pay_for_that() {
    let loads = |hits_between_writes, saving| {
        let (bench, slot) = (Bench::new(1 << 20), slot("k", ""));
        for _ in 0..1_000 {
            bench.read(&slot);
            (0..hits_between_writes).for_each(|_| _ = bench.l1.get(&slot, NOW, saving, |_, _| ()));
            bench.l1.void(slot.hash);
        }
        bench.l1.position() / 3
    };
    assert!(loads(2, Saving::RoundTrip) > 990 && loads(6, Saving::Command) > 990);
    assert!(loads(2, Saving::Command) < 20);
}

#[test]
fn scans_neither_pass_the_budget_nor_flush_hot_keys() {
    let bench = Bench::new(1 << 20);
    let hot: Vec<_> = (0..500).map(|n| format!("hot:{n}")).collect();
    let read_hot = || hot.iter().filter(|key| bench.read(&slot(key, ""))).count();
    (0..4).for_each(|_| _ = read_hot());
    for n in 0..40_000 {
        let key = format!("cold:{n}");
        (0..2).for_each(|_| _ = bench.read(&slot(&key, "")));
        assert!(bench.budget.used() <= 1 << 20);
        if n % 2_000 == 0 {
            assert!(read_hot() > 480);
        }
    }
    drop(bench.l1.flush());
    assert_eq!(bench.budget.used(), 0);
}

#[test]
fn one_key_with_endless_replies_keeps_to_its_share() {
    let bench = Bench::new(1 << 20);
    bench.load(&slot("other", ""), b"v");
    (0..20_000).for_each(|n| bench.load(&slot("hash", &n.to_string()), &[0; 200]));
    assert!(bench.budget.used() < 1 << 18);
    assert!(bench.get(&slot("other", "")).is_some());
}

#[test]
fn a_sweep_reports_keys_in_use_and_frees_expired_ones() {
    let bench = Bench::new(1 << 20);
    ["used", "idle"].iter().for_each(|key| bench.load(&slot(key, ""), b"v"));
    bench.get(&slot("used", ""));
    assert_eq!(bench.l1.sweep(10, NOW).hot_keys, [(0, b"used"[..].into())]);
    assert!(!bench.l1.is_idle());
    assert!(bench.l1.sweep(10, LATER).finished && bench.l1.is_idle());
}

use super::*;

const NOW: Time = Time(1_000);
const MEMORY_ENDS: Time = Time(11_000);
const LEASE: Duration = Duration::from_secs(5);

fn missed_by(connections: &[ConnectionId]) -> Ledger<()> {
    let mut ledger = Ledger::default();
    connections.iter().for_each(|&connection| ledger.give_miss(connection, MEMORY_ENDS, None));
    ledger
}

/// `None` for a plain write.
fn is_kept(ledger: &mut Ledger<()>, connection: ConnectionId) -> Option<bool> {
    ledger.fill(connection, Writing::Whole, true, NOW, LEASE).map(|verdict| !verdict.dropped)
}

#[test]
fn each_miss_makes_one_write_a_fill() {
    let mut ledger = missed_by(&[1, 2]);
    assert_eq!(
        [2, 1, 1].map(|connection| is_kept(&mut ledger, connection)),
        [Some(true), Some(true), None]
    );
    assert!(ledger.is_idle());
}

#[test]
fn no_fill_is_kept_while_a_miss_from_before_a_delete_may_be_unanswered() {
    let mut ledger = missed_by(&[1]);
    ledger.void();
    ledger.give_miss(2, MEMORY_ENDS, None);
    assert_eq!([2, 1].map(|connection| is_kept(&mut ledger, connection)), [Some(false); 2]);
    ledger.give_miss(3, MEMORY_ENDS, None);
    assert_eq!(is_kept(&mut ledger, 3), Some(true));
}

#[test]
fn a_new_generation_is_a_delete_elsewhere() {
    let mut ledger = missed_by(&[1]);
    ["a", "a", "b"].into_iter().for_each(|generation| ledger.saw_generation(generation.into()));
    assert_eq!(is_kept(&mut ledger, 1), Some(false));
}

#[test]
fn an_old_miss_stops_counting_when_it_is_forgotten_or_its_connection_closes() {
    let endings: [fn(&mut Ledger<()>); 2] =
        [|ledger| _ = ledger.expire(MEMORY_ENDS), |ledger| ledger.disconnect(1)];
    for end in endings {
        let mut ledger = missed_by(&[1]);
        ledger.void();
        end(&mut ledger);
        ledger.give_miss(2, Time::NEVER, None);
        assert_eq!(is_kept(&mut ledger, 2), Some(true));
    }
}

#[test]
fn a_pool_may_send_the_next_fill_on_the_last_holders_connection() {
    let mut ledger = missed_by(&[1]);
    assert_eq!(is_kept(&mut ledger, 2), Some(true));
    ledger.give_miss(3, MEMORY_ENDS, None);
    assert_eq!(is_kept(&mut ledger, 1), Some(true));
}

#[test]
fn an_update_that_passed_for_the_fill_is_not_undone_by_the_real_one() {
    let mut ledger = missed_by(&[1]);
    assert_eq!(
        [2, 3, 1].map(|connection| is_kept(&mut ledger, connection)),
        [Some(true), None, Some(false)]
    );
}

#[test]
fn the_rest_of_a_dropped_fill_is_dropped() {
    let mut ledger = missed_by(&[1]);
    assert!(!ledger.fill(1, Writing::Collection, false, NOW, LEASE).unwrap().dropped);
    ledger.settle(1, false);
    assert!(ledger.fill(2, Writing::Collection, false, NOW, LEASE).unwrap().dropped);
    assert!(ledger.fill(2, Writing::OnlyTtl, true, NOW, LEASE).unwrap().dropped);
}

#[test]
fn a_ttl_ends_a_kept_fill_but_not_a_dropped_one() {
    for (kept, next_part) in [(true, None), (false, Some(false))] {
        let mut ledger = missed_by(&[1]);
        ledger.fill(1, Writing::Collection, true, NOW, LEASE).unwrap();
        ledger.settle(1, kept);
        assert_eq!(keeps_part(&mut ledger, 1, NOW), next_part);
    }
}

#[test]
fn a_late_fill_is_contested_only_by_a_write_that_may_have_been_an_update() {
    for (first, is_contested) in [(1, false), (3, true)] {
        let mut ledger = missed_by(&[1, 2]);
        assert_eq!(is_kept(&mut ledger, first), Some(true));
        let late = ledger.fill(2, Writing::Whole, true, NOW, LEASE).unwrap();
        assert_eq!(late.is_contested, is_contested);
    }
}

fn keeps_part(ledger: &mut Ledger<()>, connection: ConnectionId, now: Time) -> Option<bool> {
    ledger.expire(now);
    let verdict = ledger.fill(connection, Writing::Collection, false, now, LEASE);
    verdict.map(|verdict| !verdict.dropped)
}

#[test]
fn steady_updates_after_a_fill_stop_counting_as_parts_of_it() {
    let mut ledger = missed_by(&[1]);
    let after = |seconds| keeps_part(&mut ledger, 1, NOW + Duration::from_secs(seconds));
    assert_eq!([0, 3, 6].map(after), [Some(true), Some(true), None]);
}

#[test]
fn a_slow_dropped_fill_is_dropped_to_its_end() {
    let mut ledger = missed_by(&[1]);
    ledger.void();
    let after = |seconds| keeps_part(&mut ledger, 1, NOW + Duration::from_secs(seconds));
    assert_eq!([0, 4, 8, 12].map(after), [Some(false); 4]);
}

#[test]
fn only_the_connection_with_the_early_miss_replaces_a_live_hash() {
    for (connection, kept) in [(1, true), (2, false)] {
        let mut ledger = missed_by(&[]);
        ledger.give_miss(1, MEMORY_ENDS, Some(String::new()));
        assert_eq!(keeps_part(&mut ledger, connection, NOW), Some(kept));
    }
}

#[test]
fn a_key_is_given_up_after_two_lapses_until_it_is_filled() {
    let mut ledger = missed_by(&[]);
    for worth_it in [true, false] {
        ledger.grant(1, NOW, None);
        assert!(ledger.expire(NOW));
        assert_eq!(ledger.is_worth_waiting_for(), worth_it);
    }
    ledger.value_found();
    assert!(ledger.is_worth_waiting_for());
}

//! MULTI and WATCH between clients. Random sequences cover what happens inside one.

use harness::Value;

use crate::differential::in_every_setting;

#[test]
fn watch_detects_a_write_from_anywhere_even_if_the_read_was_a_hit() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        for mut rival in [twins.pair(protocol), twins.outsider()] {
            pair.calls(["GET balance"; 4]);
            pair.calls(["WATCH balance", "GET balance"]);
            rival.call("INCR balance");
            assert!(pair.pipeline(["MULTI", "SET balance 0", "EXEC"])[2].is_nil());

            pair.calls(["WATCH balance", "GET balance"]);
            assert_eq!(
                pair.pipeline(["MULTI", "INCR balance", "EXEC"])[2]
                    .items()
                    .len(),
                1
            );
        }
    });
}

#[test]
fn a_watch_ends_with_unwatch_discard_exec_or_its_connection() {
    in_every_setting(|twins, protocol| {
        let mut rival = twins.outsider();
        for ending in [
            "UNWATCH",
            "MULTI\nDISCARD",
            "MULTI\nEXEC",
            "MULTI\nNOSUCH\nEXEC",
        ] {
            let mut pair = twins.pair(protocol);
            pair.ok("WATCH key");
            pair.calls(ending.lines());
            twins.pair(protocol).ok("WATCH key");
            rival.call("INCR key");
            let replies = pair.pipeline(["WATCH other", "MULTI", "GET key", "EXEC"]);
            assert!(!replies[3].is_nil(), "{ending}");
        }
    });
}

#[test]
fn exec_and_discard_without_multi_leave_a_watch_in_place() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.calls(["WATCH key", "EXEC", "DISCARD"]);
        twins.outsider().call("INCR key");
        assert!(pair.pipeline(["MULTI", "EXEC"])[1].is_nil());
    });
}

#[test]
fn an_open_transaction_neither_takes_in_nor_holds_up_other_clients() {
    in_every_setting(|twins, protocol| {
        let (mut first, mut second) = (twins.pair(protocol), twins.pair(protocol));
        first.calls(["MULTI", "INCR n"]);
        assert_eq!(second.call("INCRBY n 10"), 10);
        second.calls(["MULTI", "INCRBY n 100"]);
        assert_eq!(first.call("EXEC"), Value::Array(vec![Value::Int(11)]));
        drop(second);
        assert_eq!(first.call("GET n"), "11");
    });
}

#[test]
fn state_changes_inside_a_transaction_take_effect_only_if_it_runs() {
    in_every_setting(|twins, protocol| {
        twins
            .outsider()
            .calls(["HSET hash db 0", "SELECT 1", "HSET hash db 1"]);
        for change in ["SELECT 1", "SELECT 99", "CLIENT SETNAME app"] {
            for ending in ["EXEC", "DISCARD", "NOSUCH\nEXEC"] {
                println!("{change}, then {ending:?}");
                let mut pair = twins.pair(protocol);
                pair.calls(["MULTI", change, "HGETALL hash"]);
                pair.calls(ending.lines());
                pair.calls(["HGETALL hash", "CLIENT GETNAME"]);
                twins
                    .pair(protocol)
                    .calls(["HINCRBY hash n 1", "HGETALL hash"]);
            }
        }
    });
}

/// A BITFIELD that fails still pads its string, and Redis does not announce that.
#[test]
fn an_unannounced_write_under_watch_is_read_back() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        pair.ok("SET key a");
        pair.calls(["STRLEN key"; 4]);
        pair.calls([
            "WATCH other",
            "MULTI",
            "BITFIELD key OVERFLOW FAIL INCRBY u2 90 9",
            "EXEC",
        ]);
        assert_eq!(pair.call("STRLEN key"), 12);
    });
}

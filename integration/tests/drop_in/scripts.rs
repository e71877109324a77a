//! Scripts and functions.

use harness::{Redis, eventually, on_every_flavour};

use crate::differential::in_every_setting;
use crate::support::sidecar;

const LIBRARY: &str = "#!lua name=counters
    redis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)
    redis.register_function{
        function_name = 'peek',
        callback = function(keys) return redis.call('GET', keys[1]) end,
        flags = {'no-writes'},
    }";

#[test]
fn a_script_loaded_by_one_client_runs_for_another_until_flushed() {
    in_every_setting(|twins, protocol| {
        let (mut loader, mut pair) = (twins.pair(protocol), twins.pair(protocol));
        let sha = loader.call(["SCRIPT", "LOAD", "return redis.call('INCR', 'undeclared')"]);
        let run = format!("EVALSHA {} 0", sha.text());
        pair.calls(["GET undeclared"; 4]);
        assert_eq!(pair.pipeline([&run, "GET undeclared"])[1], "1");
        pair.calls([
            format!("SCRIPT EXISTS {} 0", sha.text()),
            format!("EVALSHA_RO {} 0", sha.text()),
        ]);
        loader.ok("SCRIPT FLUSH");
        assert!(pair.call(run).error().starts_with("NOSCRIPT"));
    });
}

#[test]
fn a_script_runs_in_its_callers_db_and_its_select_ends_with_it() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        let script = "redis.call('SET', 'key', 'one'); redis.call('SELECT', 2); redis.call('SET', 'key', 'two')";
        pair.ok("SELECT 1");
        pair.call(["EVAL", script, "0"]);
        assert_eq!(
            pair.pipeline(["GET key", "SELECT 2", "GET key"]),
            ["one", "OK", "two"]
        );
    });
}

#[test]
fn functions_load_run_and_are_never_answered_from_l1() {
    in_every_setting(|twins, protocol| {
        let mut pair = twins.pair(protocol);
        assert_eq!(pair.call(["FUNCTION", "LOAD", LIBRARY]), "counters");
        for _ in 0..3 {
            pair.calls(["GET n", "FCALL_RO peek 1 n"].repeat(4));
            pair.pipeline(["FCALL bump 1 n", "GET n", "FCALL_RO peek 1 n"]);
        }
        pair.calls([
            "FCALL_RO bump 1 n",
            "FUNCTION LIST LIBRARYNAME nosuch",
            "FUNCTION DUMP",
        ]);
        twins.outsider().ok("FUNCTION DELETE counters");
        assert!(pair.call("FCALL_RO peek 1 n").is_error());
    });
}

#[test]
fn script_kill_reaches_a_script_that_never_ends() {
    on_every_flavour(|flavour| {
        let redis = Redis::builder(flavour)
            .args(["--busy-reply-threshold", "10"])
            .start();
        let sidecar = sidecar(redis.url());
        let (mut runner, mut watcher) = (sidecar.client(), redis.client());
        runner.send(["EVAL", "while true do end", "0"]);
        eventually("the server is busy", || watcher.call("PING").is_error());
        sidecar.client().ok("SCRIPT KILL");
        assert!(runner.reply().error().contains("Script killed"));
        runner.ok("SET key value");
    });
}

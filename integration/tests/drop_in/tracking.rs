//! An app's own CLIENT TRACKING, on top of the sidecar's.

use harness::{Protocol, on_every_flavour};

use crate::differential::{Pair, Twins};

/// Runs `test` with a RESP3 client and a writer, once `key` is in L1.
fn with_key_in_l1(test: impl Fn(&Twins, &mut Pair, &mut Pair)) {
    on_every_flavour(|flavour| {
        let twins = Twins::start(flavour);
        let (mut app, mut writer) = (twins.pair(Protocol::Resp3), twins.pair(Protocol::Resp2));
        writer.ok("SET key 1");
        app.calls(["GET key"; 4]);
        test(&twins, &mut app, &mut writer);
    });
}

#[test]
fn a_tracking_app_is_told_of_changes_to_keys_that_l1_holds() {
    with_key_in_l1(|_, app, writer| {
        app.calls([
            "CLIENT TRACKING ON",
            "CLIENT TRACKINGINFO",
            "CLIENT GETREDIR",
        ]);
        for write in ["INCR key", "DEL key", "FLUSHALL"] {
            writer.calls(["GET key"; 4]);
            app.call("GET key");
            writer.call(write);
            assert_eq!(app.frame().items()[0], "invalidate");
        }
        app.calls(["GET key", "CLIENT TRACKING OFF"]);
        writer.call("INCR key");
        assert!(app.drain().is_empty());
    });
}

#[test]
fn an_app_that_does_not_track_sees_nothing_of_the_sidecars_tracking() {
    with_key_in_l1(|_, app, writer| {
        app.calls([
            "CLIENT TRACKINGINFO",
            "CLIENT GETREDIR",
            "CLIENT CACHING YES",
        ]);
        app.ok("CLIENT TRACKING OFF");
        writer.call("INCR key");
        assert_eq!(app.call("GET key"), "2");
        writer.ok("FLUSHALL");
        assert!(app.drain().is_empty());
    });
}

#[test]
fn each_tracking_mode_announces_what_it_does_on_redis() {
    with_key_in_l1(|twins, _, writer| {
        for (commands, pushes) in [
            ("CLIENT TRACKING ON OPTIN\nGET key", 0),
            ("CLIENT TRACKING ON OPTIN\nCLIENT CACHING YES\nGET key", 1),
            ("CLIENT TRACKING ON OPTOUT\nCLIENT CACHING NO\nGET key", 0),
            ("CLIENT TRACKING ON OPTOUT\nGET key", 1),
            ("CLIENT TRACKING ON BCAST PREFIX k", 1),
            ("CLIENT TRACKING ON BCAST PREFIX other", 0),
            ("CLIENT TRACKING ON NOLOOP\nGET key\nINCR key", 0),
            ("CLIENT TRACKING ON OPTIN BCAST\nGET key", 0),
        ] {
            println!("{commands:?}");
            let mut app = twins.pair(Protocol::Resp3);
            app.calls(commands.lines());
            writer.call("INCR key");
            for _ in 0..pushes {
                assert_eq!(app.frame().items()[0], "invalidate");
            }
            assert!(app.drain().is_empty());
        }
    });
}

#[test]
fn an_apps_own_write_is_announced_after_its_reply() {
    with_key_in_l1(|_, app, _| {
        app.send_bytes(b"CLIENT TRACKING ON\r\nGET key\r\nINCR key\r\nGET key\r\n");
        assert_eq!(app.drain()[3].items()[0], "invalidate");
    });
}

#[test]
fn invalidations_can_be_redirected_to_another_of_the_apps_connections() {
    with_key_in_l1(|twins, _, writer| {
        for protocol in Protocol::BOTH {
            let (mut app, mut listener) = (twins.pair(protocol), twins.pair(protocol));
            for (app, listener) in [
                (&mut app.through, &mut listener.through),
                (&mut app.direct, &mut listener.direct),
            ] {
                let id = listener.call("CLIENT ID").int();
                app.ok(format!("CLIENT TRACKING ON REDIRECT {id}"));
                assert_eq!(app.call("CLIENT GETREDIR"), id);
            }
            listener.call("SUBSCRIBE __redis__:invalidate");
            app.call("GET key");
            writer.call("INCR key");
            assert_eq!(listener.frame().items().last().unwrap().items(), ["key"]);
            assert!(app.drain().is_empty());
        }
    });
}

//! No value from before an event outlives it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use harness::eventually;

use super::fleet::*;
use super::kafka::Kafka;
use crate::support::warm;

#[test]
fn a_fill_computed_before_the_event_is_not_kept() {
    let fleet = Fleet::start("lease = '60s'", QUICKLY);
    // One of the two did not read the event.
    let mut slow = [(0, near(PARIS)), (1, search(PARIS, 5, 1000))].map(|(n, key)| {
        let mut app = fleet.sidecars[n].client();
        assert!(app.call(["GET", &key]).is_nil());
        (app, key)
    });
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    for (app, key) in &mut slow {
        app.ok(["SET", key, "old", "EX", "600"]);
        assert!(!fleet.has(key), "{key}");
    }
}

#[test]
fn a_stale_copy_goes_with_its_key() {
    let fleet = Fleet::start("stale = '60s'", QUICKLY);
    let copies = || {
        fleet
            .redis
            .client()
            .call("KEYS nearside:stale:*")
            .items()
            .len()
    };
    fleet.cache(&near(PARIS));
    assert_eq!(copies(), 1);
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    assert_eq!(copies(), 0);
}

/// Gives a rule's setting for an origin whose every answer is `answer` at that moment.
fn origin(answer: &Arc<Mutex<Option<&'static str>>>) -> String {
    let (listener, answer) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::clone(answer),
    );
    let url = format!("http://{}/{{geohash}}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let answer = *answer.lock().unwrap();
            let (status, body) = answer.map_or((404, ""), |body| (200, body));
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}"
            );
        }
    });
    format!("origin = {{ url = '{url}', not_found_ttl = '10m' }}")
}

#[test]
fn what_a_lagging_origin_gave_is_deleted_again_before_the_commit() {
    let answer = Arc::new(Mutex::new(Some("old")));
    let (fleet, key) = (Fleet::start(&origin(&answer), ""), near(PARIS));
    let reads = |expected: &str| {
        for sidecar in &fleet.sidecars {
            assert_eq!(warm(&mut sidecar.client(), ["GET", &key]), expected);
        }
    };
    reads("old");
    fleet.put(1, PARIS);
    eventually("the first delete", || !fleet.has(&key));
    assert_eq!(fleet.kafka.committed(), 0);
    eventually("the old value is back", || {
        fleet.sidecars[0].client().call(["GET", &key]) == "old" && fleet.has(&key)
    });
    *answer.lock().unwrap() = Some("new");
    fleet.kafka.await_committed(1);
    reads("new");
}

#[test]
fn an_event_ends_a_remembered_404() {
    let answer = Arc::new(Mutex::new(None));
    let (fleet, key) = (Fleet::start(&origin(&answer), QUICKLY), near(PARIS));
    for sidecar in fleet.sidecars.iter().cycle().take(6) {
        assert!(sidecar.client().call(["GET", &key]).is_nil());
    }
    *answer.lock().unwrap() = Some("new");
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    for sidecar in &fleet.sidecars {
        assert_eq!(sidecar.client().call(["GET", &key]), "new");
    }
}

#[test]
fn each_standalone_sidecar_gets_every_event_and_voids_its_leases() {
    let kafka = Kafka::start(GROUP);
    let start = |_| {
        configured(&kafka, "lease = '60s'", QUICKLY)
            .args(["--standalone"])
            .start()
    };
    let (sidecars, late) = ([0, 1].map(start), search(PARIS, 5, 1000));
    let mut apps = sidecars.each_ref().map(|sidecar| {
        assert!(fill(sidecar, &near(PARIS)) && fill(sidecar, &near(LIMA)));
        let mut app = sidecar.client();
        assert!(app.call(["GET", &late]).is_nil());
        app
    });
    kafka.send("1", Some(&flat(1, PARIS)));
    for app in &mut apps {
        eventually("it has settled", || {
            !app.call("KEYS nearside:places:*").items().is_empty()
        });
        app.ok(["SET", &late, "old", "EX", "600"]);
        assert_eq!(app.call(["EXISTS", &late, &near(PARIS)]), 0);
        assert_eq!(app.call(["GET", &near(LIMA)]), "old");
    }
}

//! The audit finds what is stale, and nothing else.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use harness::{
    Client, Cluster, Direction, Flavour, Protocol, Redis, Relay, Sidecar, eventually,
    on_every_flavour,
};
use nearside::resp::{Frame, FrameScanner};

use crate::support::{nearside, stack, warm};

const SEARCH: &str = "GEOSEARCH places FROMLONLAT 13.4 52.52 BYRADIUS 5 km ASC COUNT 3 WITHCOORD";

fn audited(url: String) -> Sidecar {
    nearside()
        .upstream(url)
        .env("NEARSIDE_STATUS_AUDITS_PER_SECOND", "1000")
        .start()
}

fn count(sidecar: &Sidecar, outcome: &str) -> f64 {
    sidecar.metric(&format!("nearside_audit_{outcome}_total"))
}

/// The URL of a hop to `redis` that loses every push, as a faulty proxy might.
fn losing_pushes(redis: &Redis) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, target) = (
        format!("redis://{}", listener.local_addr().unwrap()),
        redis.addr(),
    );
    let serve = move |mut near: TcpStream| -> io::Result<()> {
        let mut far = TcpStream::connect(target)?;
        let (mut requests, mut to_redis) = (near.try_clone()?, far.try_clone()?);
        thread::spawn(move || io::copy(&mut requests, &mut to_redis));
        let (mut pending, mut chunk) = (Vec::new(), [0; 4096]);
        while let read @ 1.. = far.read(&mut chunk)? {
            pending.extend(&chunk[..read]);
            while let Ok(Some(length)) = FrameScanner::default().scan(&pending) {
                let frame: Vec<_> = pending.drain(..length).collect();
                near.write_all(if Frame(&frame).is_push() { &[] } else { &frame })?;
            }
        }
        Ok(())
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            thread::spawn(move || serve(near));
        }
    });
    url
}

#[test]
fn it_is_off_by_default() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut client = sidecar.client();
    warm(&mut client, "GET key");
    let reads = redis.calls("get");
    client.pipeline(["GET key"; 100]);
    client.call("PING");
    assert_eq!(
        (redis.calls("get"), count(&sidecar, "checks")),
        (reads, 0.0)
    );
}

#[test]
fn it_counts_each_kind_of_hit_that_is_really_stale() {
    let cases = [
        ("GET key", "SET key new"),
        ("MGET key", "DEL key"),
        ("SINTER set other", "SREM other a"),
        (SEARCH, "GEOADD places 13.4001 52.52 nearer"),
    ];
    let case = |(read, write): (&str, &str)| {
        let redis = Redis::start(Flavour::any());
        let sidecar = audited(losing_pushes(&redis));
        let (mut client, mut direct) = (sidecar.client(), redis.client());
        direct.pipeline([
            "SET key old",
            "SADD set a",
            "SADD other a",
            "GEOADD places 13.41 52.52 far",
        ]);
        let old = warm(&mut client, read);
        eventually("a hit is checked", || {
            client.call(read);
            count(&sidecar, "checks") > 0.0
        });
        assert_eq!(count(&sidecar, "stale"), 0.0);
        direct.call(write);
        eventually("the stale hit is counted", || {
            assert_eq!(client.call(read), old);
            count(&sidecar, "stale") > 0.0
        });
        eventually("it is logged", || sidecar.log().contains("stale hit"));
    };
    thread::scope(|scope| {
        cases
            .map(|one| scope.spawn(move || case(one)))
            .into_iter()
            .for_each(|one| one.join().unwrap())
    });
}

/// Values flip back and forth, so a second look would often find the same difference again.
fn write_until(done: &AtomicBool, mut client: Client, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !done.load(Relaxed) {
        let (bit, lon) = (random.u8(..2), 13.4 + f64::from(random.u8(..2)) / 1000.0);
        client.call(match random.u8(..7) {
            0 => format!("SET key {bit} KEEPTTL"),
            1 => format!("SET brief {bit} PX 20"),
            2 => format!("HSET hash field {bit}"),
            3 => format!("GEOADD places {lon} 52.52 mover"),
            4 => format!("EVAL redis.call('set','key',ARGV[1]) 0 {bit}"),
            5 if bit == 0 => "SADD set member".into(),
            _ => "SREM set member".into(),
        });
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn racing_writes_and_expiries_raise_no_alarm() {
    on_every_flavour(|flavour| {
        let redis = Redis::builder(flavour)
            .args(["--notify-keyspace-events", "KA"])
            .start();
        // Writes then often land between a hit and its recheck.
        let relay = Relay::start(redis.addr());
        relay.delay(Direction::ToRedis, Duration::from_millis(3));
        let sidecar = audited(relay.url());
        let mut readers = Protocol::BOTH.map(|protocol| sidecar.client().speaking(protocol));
        // COUNT cuts through members that are equally far.
        for n in 0..20 {
            redis
                .client()
                .call(format!("GEOADD places 13.41 52.52 twin{n}"));
        }
        let reads = [
            "GET key",
            "GET brief",
            "MGET key brief",
            "HGETALL hash",
            "SMEMBERS set",
            SEARCH,
        ];
        let mut read_until = |what, is_done: &dyn Fn() -> bool| {
            eventually(what, || {
                for _ in 0..50 {
                    readers[fastrand::usize(..2)].call(reads[fastrand::usize(..reads.len())]);
                }
                is_done()
            });
        };
        let done = &AtomicBool::new(false);
        let raced = thread::scope(|scope| {
            for (writer, seed) in [redis.client(), sidecar.client()].into_iter().zip(1..) {
                scope.spawn(move || write_until(done, writer, seed));
            }
            let is_done =
                || count(&sidecar, "undecided") >= 10.0 && count(&sidecar, "checks") >= 100.0;
            let reading = scope.spawn(move || read_until("writes have overtaken audits", &is_done));
            let outcome = reading.join();
            done.store(true, Relaxed);
            outcome
        });
        raced.unwrap();
        // Every audit still under way gets its quiet second.
        let quiet_since = Instant::now();
        eventually("the last audits have ended", || {
            readers[0].pipeline(reads);
            quiet_since.elapsed().as_millis() > 1500
        });
        assert_eq!(count(&sidecar, "stale"), 0.0, "{}", sidecar.log());
    });
}

#[test]
fn it_reads_with_the_readers_own_rights_and_db() {
    let redis = Redis::start(Flavour::any());
    let mut admin = redis.client();
    admin.ok("ACL SETUSER keeper on >pw +@all ~keeper:*");
    admin.ok("ACL SETUSER app on >pw +@all ~app:*");
    admin.pipeline(["SET app:1 zero", "SELECT 3", "SET app:1 three"]);
    let sidecar = audited(format!("redis://keeper:pw@{}", redis.addr()));
    let mut app = sidecar.client();
    app.pipeline(["AUTH app pw", "SELECT 3"]);
    eventually("hits are checked", || {
        assert_eq!(app.call("GET app:1").text(), "three");
        count(&sidecar, "checks") >= 20.0
    });
    assert_eq!(count(&sidecar, "stale"), 0.0);
    assert!(admin.call("ACL LOG").items().is_empty());
}

#[test]
fn it_asks_the_node_that_has_the_key() {
    let cluster = Cluster::start(Flavour::any());
    let sidecar = audited(cluster.url());
    let mut client = sidecar.client();
    for (index, node) in cluster.nodes.iter().enumerate() {
        let read = ["GET".to_owned(), cluster.key_on(index, "key")];
        warm(&mut client, &read);
        let (reads, checks) = (node.calls("get"), count(&sidecar, "checks"));
        eventually("that node is asked", || {
            client.call(&read);
            node.calls("get") >= reads + 10 && count(&sidecar, "checks") >= checks + 10.0
        });
    }
    assert_eq!(count(&sidecar, "stale"), 0.0);
}

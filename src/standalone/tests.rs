//! Against Redis 8 for what it shares with it, and alone for its budget and its limits.

use std::{net::SocketAddr, thread};

use harness::{Client, Flavour, Protocol, Redis, Value, eventually};
use tokio::{net::TcpListener, runtime::Runtime};

use super::*;

/// A server that test clients can reach.
struct Served {
    addr: SocketAddr,
    _runtime: Runtime,
}

impl Served {
    fn start(budget: usize) -> Self {
        let (runtime, server) = (Runtime::new().unwrap(), Standalone::new(budget));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let addr = listener.local_addr().unwrap();
        runtime.spawn(server.clone().expire_keys());
        runtime.spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let mut pipe = server.pipe();
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut socket, &mut pipe).await },
                );
            }
        });
        Self { addr, _runtime: runtime }
    }

    fn client(&self) -> Client {
        Client::connect(self.addr).speaking(Protocol::Resp3)
    }
}

/// Sends each command of `script` to both servers, on a second connection if it starts with `>`,
/// and compares every frame that the first connection gets.
fn compare(script: &str, protocols: &[Protocol]) {
    const MARKER: &str = "end of frames";
    for &protocol in protocols {
        let (ours, redis) = (Served::start(64 << 20), Redis::start(Flavour::Redis8));
        let mut sides = [ours.addr, redis.addr()]
            .map(|addr| [(); 2].map(|()| Client::connect(addr).speaking(protocol)));
        let mut wrong = Vec::new();
        for line in script.lines().map(str::trim) {
            let [ours, theirs] = sides.each_mut().map(|[first, second]| {
                match line.strip_prefix('>') {
                    Some(command) => drop(second.call(command)),
                    None => drop(first.send_all(line.split(';'))),
                }
                first.send(["PING", MARKER]);
                let frames = std::iter::repeat_with(|| first.read());
                frames.take_while(|frame| *frame != MARKER).collect::<Vec<_>>()
            });
            assert_eq!(ours.len(), theirs.len(), "{line}");
            let differing = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs);
            wrong.extend(differing.map(|pair| format!("{line:.200}\n  ours, Redis's: {pair:?}")));
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

#[test]
fn replies_and_errors_are_those_of_redis() {
    compare(include_str!("tests.txt"), &Protocol::BOTH);
}

#[test]
fn invalidations_come_in_the_order_of_redis() {
    let script = "CLIENT TRACKING ON OPTIN; GET untracked
        >SET untracked 1
        CLIENT CACHING YES; PTTL a; GET b
        >MSET a 1 b 1
        >SET a 2
        CLIENT CACHING YES; GET a; SET a 3; GET a
        CLIENT CACHING YES; MULTI; GET a; HGET h f; INCR a; PING; EXEC; GET b
        >HDEL h f
        >SET b 2
        >SELECT 1
        >HSET h f 1
        CLIENT CACHING YES; EXISTS h
        >PERSIST h
        >EXPIRE h 100
        >FLUSHDB
        CLIENT CACHING YES; GET a; CLIENT TRACKING OFF; SET a 1; CLIENT TRACKING ON; GET b; DEL b
        WATCH a
        >SET a 5
        MULTI; GET x; EXEC; WATCH a
        >SELECT 0
        >SET a 6
        MULTI; GET x; EXEC; RESET; GET a";
    compare(script, &[Protocol::Resp3]);
}

#[test]
fn searches_find_what_redis_finds_anywhere_and_at_any_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut place = || format!("{} {}", rng.f64() * 360.0 - 180.0, rng.f64() * 170.0 - 85.0);
    let places: String = (0..10_000).map(|n| format!(" {} p{n}", place())).collect();
    let mut script = format!("GEOADD g{places}\nGEORADIUS g 0 0 30000 km WITHHASH");
    let shapes = ["BYRADIUS 300 km", "BYBOX 900 400 mi", "BYRADIUS 2500 km"].iter().cycle();
    let options = ["", "ASC WITHDIST", "COUNT 3 ANY", "DESC COUNT 5"].iter().cycle();
    for (shape, options) in shapes.zip(options).take(120) {
        script += &format!("\nGEOSEARCH g FROMLONLAT {} {shape} {options}", place());
    }
    compare(&script, &[Protocol::Resp3]);
}

#[test]
fn a_key_that_nobody_reads_expires_and_is_invalidated() {
    let server = Served::start(1 << 20);
    let mut client = server.client();
    client.pipeline(["CLIENT TRACKING ON", "MULTI", "SET a 1 PX 20", "GET a", "EXEC"]);
    assert_eq!(client.push().items()[1].items()[0], "a");
    assert_eq!(client.call("DBSIZE").int(), 0);
}

fn used_memory(client: &mut Client) -> usize {
    let info = client.call("INFO memory");
    info.text().lines().find_map(|line| line.strip_prefix("used_memory:")?.parse().ok()).unwrap()
}

#[test]
fn writes_are_refused_at_the_budget_and_nothing_is_lost() {
    let server = Served::start(64 << 10);
    let mut client = server.client();
    let is_oom = |reply: &Value| reply.is_error() && reply.error().starts_with("OOM ");
    assert!(is_oom(&client.call("SETRANGE huge 100000 x")));
    let stored = (0..10_000).take_while(|n| !is_oom(&client.call(format!("SET k{n} v")))).count();
    assert!((100..1000).contains(&stored) && used_memory(&mut client) <= 64 << 10);
    assert_eq!(client.call("DBSIZE").int(), stored as i64);

    let replies = client.pipeline(["MULTI", "DEL k0", "RPUSH list a", "EXEC", "GET k0"]);
    assert!(is_oom(&replies[2]) && replies[3].error().starts_with("EXECABORT"));
    assert_eq!(replies[4], "v");
    assert_eq!(client.call("DEL k0 k1 k2 k3 k4").int(), 5);
    client.ok("SET again v");
}

#[test]
fn all_memory_comes_back() {
    let server = Served::start(64 << 20);
    let mut client = server.client();
    client.pipeline(include_str!("tests.txt").split(['\n', ';']).filter(|line| !line.is_empty()));
    assert!(used_memory(&mut client) > 0);
    client.ok("FLUSHALL");
    assert_eq!(used_memory(&mut client), 0);
}

#[test]
fn a_command_that_it_lacks_gets_an_error_that_says_so() {
    let server = Served::start(1 << 20);
    for command in ["EVAL return 0", "SADD s a", "HPTTL h FIELDS 1 a", "CLIENT LIST"] {
        let reply = server.client().call(command);
        assert!(reply.error().starts_with("ERR unknown") && reply.error().contains("standalone"));
    }
}

#[test]
fn a_closed_connection_leaves_nothing_behind() {
    let server = Served::start(1 << 20);
    let (mut client, mut other) = (server.client(), server.client());
    client.pipeline(["CLIENT TRACKING ON", "GET a"]);
    let mut shows = |line: &str| other.call("INFO").text().lines().any(|shown| shown == line);
    assert!(shows("tracking_total_keys:1"));
    drop(client);
    eventually("it is forgotten", || {
        shows("tracking_total_keys:0") && shows("connected_clients:1")
    });
}

#[test]
fn a_pipeline_larger_than_every_buffer_is_answered() {
    let server = Served::start(64 << 20);
    let value = "x".repeat(5 * BUFFER);
    thread::scope(|scope| {
        for key in ["a", "b"] {
            let (server, value) = (&server, value.as_str());
            scope.spawn(move || {
                let mut client = server.client();
                client.ok(["SET", key, value]);
                assert!(client.pipeline([["GET", key]; 20]).iter().all(|got| got.text() == value));
            });
        }
    });
}

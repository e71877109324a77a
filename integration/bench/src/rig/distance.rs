//! A longer round trip to Redis, whose cost in CPU is charged to no server.
//!
//! A proxy reaches Redis through a relay on the generator's core. Direct clients would push every
//! request through such a relay and be held back by it, so the generator delays those by itself.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Client, Direction, Relay};

use crate::load::Tally;

pub struct Distance {
    /// Where a proxy finds Redis.
    pub upstream: SocketAddr,
    /// What the generator must add.
    pub generator_delay: Duration,
    _relay: Option<Relay>,
}

impl Distance {
    pub fn in_generator(redis: SocketAddr, round_trip: Duration) -> Self {
        Self {
            upstream: redis,
            generator_delay: round_trip.saturating_sub(idle_round_trip(redis)),
            _relay: None,
        }
    }

    /// Timers fire late and the relay itself takes time, so the delay is found by measuring.
    pub fn by_relay(redis: SocketAddr, round_trip: Duration) -> Self {
        let relay = Relay::start(redis);
        let mut delay = round_trip;
        for _ in 0..3 {
            relay.delay(Direction::ToRedis, delay / 2);
            relay.delay(Direction::FromRedis, delay / 2);
            delay = (delay + round_trip).saturating_sub(idle_round_trip(relay.addr()));
        }
        Self {
            upstream: relay.addr(),
            generator_delay: Duration::ZERO,
            _relay: Some(relay),
        }
    }

    /// Times PINGs to Redis, past any proxy, for as long as `run` takes.
    pub fn probe_during<T>(&self, run: impl FnOnce() -> T) -> (T, Tally) {
        let mut client = Client::connect(self.upstream);
        let delay = self.generator_delay;
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let probe = scope.spawn(|| {
                let mut tally = Tally::default();
                while !done.load(Ordering::Relaxed) {
                    tally.requests += 1;
                    tally.record(ping(&mut client) + delay);
                    thread::sleep(Duration::from_millis(5));
                }
                tally
            });
            let outcome = run();
            done.store(true, Ordering::Relaxed);
            (outcome, probe.join().expect("the probe ends"))
        })
    }
}

fn idle_round_trip(addr: SocketAddr) -> Duration {
    let mut client = Client::connect(addr);
    let mut tally = Tally::default();
    (0..100).for_each(|_| tally.record(ping(&mut client)));
    tally.quantile(0.5)
}

fn ping(client: &mut Client) -> Duration {
    let start = Instant::now();
    assert_eq!(client.call("PING"), "PONG");
    start.elapsed()
}

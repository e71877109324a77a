//! What goes wrong during a run, one thing at a time.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use harness::Direction::FromRedis;
use harness::{Client, Cluster, Direction, Link, Redis, Relay, Sentinels, eventually};

use super::places::PLACES;
use super::record::Record;
use super::stage::{Servers, Stage, announce, await_agreement};

/// Longer than the second in promise 4, and at times than the sidecars' timeout.
const LONG: Range<u64> = 1300..2400;
const SHORT: Range<u64> = 100..400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Delay,
    /// So that one link's replies overtake another's invalidations.
    DelaySomeLinks,
    /// The same while most clients rest, since other traffic makes links catch up by chance.
    Lull,
    CutSomeLinks,
    /// Commands or replies that were under way are lost.
    HoldAndCut,
    Silence,
    SilenceSomeLinks,
    Outage,
    RestartSidecar,
    PauseSidecar,
    RestartRedis,
    Flush,
    SwapDb,
    MoveSlot,
    Failover,
    Crash,
}

use Fault::*;

const ON_LINKS: &[Fault] = &[
    Delay,
    DelaySomeLinks,
    Lull,
    CutSomeLinks,
    HoldAndCut,
    Silence,
    SilenceSomeLinks,
    Outage,
];

impl Stage {
    /// Every fault that applies, in a random order.
    pub fn deal(&self, rng: &mut Rng) -> Vec<Fault> {
        let own: &[_] = match self.servers {
            Servers::One(_) => &[RestartRedis, Flush, SwapDb],
            Servers::Sentinels(..) => &[Crash],
            Servers::Cluster(_) => &[MoveSlot, MoveSlot, MoveSlot, Failover, Crash],
        };
        let on_links = if self.relays.is_empty() {
            &[]
        } else {
            ON_LINKS
        };
        let mut faults = [on_links, &[RestartSidecar, PauseSidecar], own].concat();
        rng.shuffle(&mut faults);
        faults
    }

    pub fn suffer(&mut self, fault: Fault, record: &Record, rng: &mut Rng) {
        let sidecar = rng.usize(..self.sidecars.len());
        match (fault, &mut self.servers) {
            (RestartSidecar, _) => {
                self.restart_sidecar(sidecar);
                *record.doors[sidecar].addrs.lock() = vec![self.sidecars[sidecar].addr()];
            }
            (PauseSidecar, _) => {
                self.sidecars[sidecar].process().pause();
                wait(rng, LONG);
                self.sidecars[sidecar].process().resume();
            }
            (Lull, _) => {
                for _ in 0..6 {
                    record.resting.store(rng.u64(..) | rng.u64(..), Relaxed);
                    disturb(&self.relays, DelaySomeLinks, rng);
                }
                record.resting.store(0, Relaxed);
            }
            // A reply that waits for a silent link has L1 flushed, so none is to be under way.
            (Silence, _) => thread::scope(|scope| {
                record.resting.store(u64::MAX, Relaxed);
                thread::sleep(Duration::from_millis(200));
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(50));
                    record.resting.store(0, Relaxed);
                });
                disturb(&self.relays, fault, rng);
            }),
            (RestartRedis, Servers::One(redis)) => redis.restart(),
            (Flush, Servers::One(redis)) => record.erase(|| redis.client().ok("FLUSHALL")),
            (SwapDb, Servers::One(redis)) => swap_db(redis, record, rng),
            (MoveSlot, Servers::Cluster(cluster)) => move_slot(cluster, record, rng),
            (Failover | Crash, Servers::Cluster(cluster)) => {
                fail_over(cluster, &self.relays, fault == Crash, record, rng);
            }
            (Crash, Servers::Sentinels(group, primary)) => {
                *primary = 1 - *primary;
                replace_primary(group, *primary, record, rng);
            }
            _ => disturb(&self.relays, fault, rng),
        }
        wait(rng, SHORT);
    }
}

fn wait(rng: &mut Rng, millis: Range<u64>) {
    thread::sleep(Duration::from_millis(rng.u64(millis)));
}

fn disturb(relays: &[Relay], fault: Fault, rng: &mut Rng) {
    let relay = &relays[rng.usize(..relays.len())];
    let (direction, delay) = (Direction::BOTH[rng.usize(..2)], rng.u64(2..30));
    let delay = Duration::from_millis(delay);
    // Links come and go by chance, so they must not draw on the schedule's numbers.
    let mut coin = rng.fork();
    let all = relays.iter().flat_map(Relay::links);
    let some_links: Vec<_> = all.filter(|_| coin.u8(..3) == 0).collect();
    match fault {
        Delay => relay.delay(direction, delay),
        DelaySomeLinks => some_links
            .iter()
            .for_each(|link| link.delay(FromRedis, delay)),
        CutSomeLinks => some_links.iter().for_each(Link::cut),
        HoldAndCut => relay.hold(direction),
        Silence => relay.silence(),
        SilenceSomeLinks => some_links.iter().for_each(|link| link.hold(direction)),
        Outage => {
            relay.refuse();
            relay.cut();
        }
        _ => panic!("{fault:?} does not apply to these servers"),
    }
    wait(
        rng,
        if matches!(fault, Silence | SilenceSomeLinks) {
            LONG
        } else {
            SHORT
        },
    );
    if fault == HoldAndCut {
        relay.cut();
    }
    relays.iter().for_each(Relay::heal);
}

fn swap_db(redis: &Redis, record: &Record, rng: &mut Rng) {
    let mut client = redis.client();
    record.during(&record.unannounced, || {
        record.erase(|| client.ok("SWAPDB 0 1"))
    });
    wait(rng, LONG);
    client.ok("SELECT 1");
    client.ok("FLUSHDB");
}

fn move_slot(cluster: &Cluster, record: &Record, rng: &mut Rng) {
    let slot = Cluster::slot(PLACES[rng.usize(..PLACES.len())].key);
    let from = cluster.owner_of_slot(slot);
    let others = (0..cluster.nodes.len()).filter(|node| *node != from);
    let others: Vec<_> = others
        .filter(|node| is_primary(&cluster.nodes[*node]))
        .collect();
    let to = others[rng.usize(..others.len())];
    record.during(&record.moving, || {
        cluster.begin_move(slot, from, to);
        wait(rng, SHORT);
        while cluster.move_keys(slot, from, to, 1) {
            thread::sleep(Duration::from_millis(20));
        }
        wait(rng, SHORT);
        cluster.finish_move(slot, from, to);
    });
    await_agreement(cluster);
}

fn is_primary(node: &Redis) -> bool {
    node.client().info("replication").text("role") == "master"
}

/// Node `n + 3` and node `n` are each other's replica, in turn. Neither way loses a write.
fn fail_over(
    cluster: &mut Cluster,
    relays: &[Relay],
    crashes: bool,
    record: &Record,
    rng: &mut Rng,
) {
    let shard = rng.usize(..3);
    let (old, new) = match is_primary(&cluster.nodes[shard]) {
        true => (shard, shard + 3),
        false => (shard + 3, shard),
    };
    await_replication(&cluster.nodes[new]);
    let mut heir = cluster.nodes[new].client();
    if crashes {
        crash(&mut cluster.nodes[old], &mut heir);
    }
    record.during(&record.unannounced, || {
        // An election can be lost, as when the last one was only just held.
        eventually("the replica is elected", || {
            heir.call(if crashes {
                "CLUSTER FAILOVER FORCE"
            } else {
                "CLUSTER FAILOVER"
            });
            (0..100).any(|_| {
                thread::sleep(Duration::from_millis(20));
                heir.info("replication").text("role") == "master"
            })
        });
    });
    if crashes {
        wait(rng, LONG);
        cluster.nodes[old].restart();
        announce(&cluster.nodes[old], &relays[old]);
    }
    await_replication(&cluster.nodes[old]);
    await_agreement(cluster);
}

fn replace_primary(group: &mut Sentinels, new: usize, record: &Record, rng: &mut Rng) {
    group.await_replica(new);
    let (mut heir, addr) = (group.servers[new].client(), group.servers[new].addr());
    crash(&mut group.servers[1 - new], &mut heir);
    record.during(&record.unannounced, || group.fail_over_to(new));
    let direct = record.doors.last().expect("a way around the sidecars");
    *direct.addrs.lock() = vec![addr];
    wait(rng, LONG);
    let old = &mut group.servers[1 - new];
    old.restart();
    old.client()
        .call(format!("REPLICAOF {} {}", addr.ip(), addr.port()));
}

/// Kills a primary once its replica has every write that it has answered.
fn crash(primary: &mut Redis, replica: &mut Client) {
    let mut client = primary.client();
    client.ok("CLIENT PAUSE 60000 WRITE");
    let end = client.info("replication").number("master_repl_offset");
    eventually("the replica has every write", || {
        replica.info("replication").number("master_repl_offset") >= end
    });
    primary.kill();
}

fn await_replication(replica: &Redis) {
    eventually("the replica follows its primary", || {
        replica
            .client()
            .info("replication")
            .get("master_link_status")
            == Some("up")
    });
}

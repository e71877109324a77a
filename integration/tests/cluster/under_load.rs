//! Resharding and failover while clients count and read.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use harness::{Cluster, Flavour, Sidecar, eventually, within};

use crate::support::sidecar;

const COUNTERS: usize = 6;
const BACK_WITHIN: Duration = Duration::from_secs(2);

/// Each counter has one writer, and stays in a range of its own, so a stray reply shows.
#[derive(Default)]
struct Load {
    acknowledged: [AtomicI64; COUNTERS],
    /// Set before a primary is killed, which may lose writes and fail requests.
    expects_loss: AtomicBool,
    is_over: AtomicBool,
}

fn key(counter: usize) -> String {
    format!("counter{counter}")
}

fn base(counter: usize) -> i64 {
    (counter as i64 + 1) << 32
}

impl Load {
    fn count(&self, sidecar: &Sidecar, counter: usize) {
        let (mut client, key, mut sent) = (sidecar.client(), key(counter), base(counter));
        while !self.is_over.load(SeqCst) {
            let last = self.acknowledged[counter].load(SeqCst);
            let replies = client.pipeline([["INCR", &key], ["GET", &key], ["INCR", &key]]);
            sent += 2;
            if replies.iter().any(|reply| reply.is_error()) {
                assert!(self.expects_loss.load(SeqCst), "{replies:?}");
                thread::sleep(Duration::from_millis(5));
                continue;
            }
            let seen = [
                replies[0].int(),
                replies[1].text().parse().unwrap(),
                replies[2].int(),
            ];
            assert!(
                seen.iter()
                    .all(|value| (base(counter)..=sent).contains(value)),
                "{seen:?}"
            );
            if !self.expects_loss.load(SeqCst) {
                assert_eq!(seen, [last + 1, last + 1, last + 2]);
            }
            self.acknowledged[counter].store(seen[2], SeqCst);
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn read(&self, sidecar: &Sidecar) {
        let mut client = sidecar.client();
        let mget: Vec<_> = ["MGET".to_owned()]
            .into_iter()
            .chain((0..COUNTERS).map(key))
            .collect();
        while !self.is_over.load(SeqCst) {
            let floors = self.acknowledged.each_ref().map(|value| value.load(SeqCst));
            let reply = client.call(&mget);
            if self.expects_loss.load(SeqCst) {
                return;
            }
            for (value, floor) in reply.items().iter().zip(floors) {
                assert!((floor..floor + (1 << 31)).contains(&value.text().parse().unwrap()));
            }
            thread::sleep(Duration::from_micros(300));
        }
    }

    fn await_progress(&self, limit: Duration) {
        let before = self.acknowledged.each_ref().map(|value| value.load(SeqCst));
        within(limit, "every counter goes on", || {
            self.acknowledged
                .iter()
                .zip(before)
                .all(|(now, before)| now.load(SeqCst) != before)
        });
    }
}

/// Stops the load even when the test fails.
struct Stopper<'a>(&'a Load);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

#[test]
fn resharding_and_failover_repeat_no_write_and_show_no_old_value() {
    let mut cluster = Cluster::with_replicas(Flavour::any());
    let (sidecar, load) = (sidecar(cluster.url()), Load::default());
    for counter in 0..COUNTERS {
        sidecar
            .client()
            .ok(format!("SET {} {}", key(counter), base(counter)));
        load.acknowledged[counter].store(base(counter), SeqCst);
    }
    thread::scope(|scope| {
        let (sidecar, load, _stopper) = (&sidecar, &load, Stopper(&load));
        (0..COUNTERS).for_each(|counter| _ = scope.spawn(move || load.count(sidecar, counter)));
        scope.spawn(|| load.read(sidecar));

        for turn in 0..3 * COUNTERS {
            let slot = Cluster::slot(&key(turn % COUNTERS));
            let (from, to) = (cluster.owner_of_slot(slot), (turn + turn / COUNTERS) % 3);
            if from != to {
                cluster.begin_move(slot, from, to);
                cluster.move_keys(slot, from, to, 1);
                load.await_progress(BACK_WITHIN);
                cluster.finish_move(slot, from, to);
            }
        }
        cluster.await_agreement();
        cluster.fail_over_to(4);
        load.await_progress(BACK_WITHIN);

        eventually("the replica has every counter", || {
            cluster.nodes[3].client().call("DBSIZE") == cluster.nodes[0].client().call("DBSIZE")
        });
        load.expects_loss.store(true, SeqCst);
        cluster.nodes[0].kill();
        cluster.await_election(3);
        load.await_progress(BACK_WITHIN);
    });
}

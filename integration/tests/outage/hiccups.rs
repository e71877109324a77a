//! Stalls shorter than the timeout, and links that come back at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use harness::{Client, Flavour, Redis, Sidecar, Value, allow_many_open_files, on_every_flavour};

use crate::promises::relayed::{LAG, assert_error, catch_up, new_user, read_often};
use crate::support::{nearside, stack};

const CROWD: usize = 300;

/// No stall in these tests reaches its timeout, however slow the machine.
fn patient_sidecar(redis: &Redis) -> Sidecar {
    let sidecar = nearside().env("NEARSIDE_LIMITS_TIMEOUT", "1m");
    sidecar.upstream(redis.url()).start()
}

fn during_a_stall(redis: &Redis, send: impl FnOnce()) {
    redis.pause();
    send();
    thread::sleep(2 * LAG);
    redis.resume();
}

/// Has a crowd of new clients ask during a stall. Gives their replies, and how many connections
/// Redis got for them.
fn ask_as_a_crowd(flavour: Flavour, request: fn(usize) -> String) -> (Vec<Value>, u64) {
    allow_many_open_files();
    let redis = Redis::builder(flavour).password("right").start();
    let sidecar = patient_sidecar(&redis);
    let mut crowd: Vec<_> = (0..CROWD).map(|_| sidecar.client()).collect();
    during_a_stall(&redis, || {
        for (number, client) in crowd.iter_mut().enumerate() {
            client.send(request(number));
        }
    });
    let replies = crowd.iter_mut().map(Client::reply).collect();
    (replies, redis.info().number("total_connections_received"))
}

#[test]
fn a_crowd_that_logs_in_during_a_stall_gets_the_right_verdicts_on_few_links() {
    on_every_flavour(|flavour| {
        let (replies, links) = ask_as_a_crowd(flavour, |number| match number % 3 {
            0 => "HELLO 3 AUTH default right".to_owned(),
            1 => format!("HELLO 3 AUTH default right SETNAME app-{number}"),
            _ => format!("HELLO 3 AUTH default wrong-{number}"),
        });
        for (number, reply) in replies.into_iter().enumerate() {
            match number % 3 {
                2 => assert_error(reply, "WRONGPASS"),
                _ => assert_eq!(*reply.field("proto"), 3),
            }
        }
        assert!(links < 30, "{links} links");
    });
}

#[test]
fn a_crowd_without_a_password_is_refused_after_a_stall_on_few_links() {
    on_every_flavour(|flavour| {
        let (replies, links) = ask_as_a_crowd(flavour, |number| format!("GET key:{number}"));
        for reply in replies {
            assert_error(reply, "NOAUTH");
        }
        assert!(links < 30, "{links} links");
    });
}

#[test]
fn long_pipelines_during_a_stall_are_slowed_and_not_refused() {
    // Together they are more than may be queued for a link.
    const LENGTH: i64 = 1500;
    let redis = Redis::start(Flavour::any());
    let sidecar = patient_sidecar(&redis);
    let mut clients: Vec<_> = (0..80).map(|_| sidecar.client()).collect();
    for client in &mut clients {
        // Small replies earn a client its widest window.
        client.pipeline(["INCR warm-up"; 1500]);
    }
    during_a_stall(&redis, || {
        for (number, client) in clients.iter_mut().enumerate() {
            client.send_all((0..LENGTH).map(|_| format!("INCR counter:{number}")));
        }
    });
    for client in &mut clients {
        (1..=LENGTH).for_each(|count| assert_eq!(client.reply(), count));
    }
}

#[test]
fn two_users_links_that_are_killed_under_load_both_come_back() {
    let (redis, sidecar) = stack(Flavour::any());
    let mut direct = redis.client();
    let mut connect = |user| new_user(&mut direct, &sidecar, user, "~* +@all");
    let mut watchers = ["a", "b"].map(&mut connect);
    let busy = ["a", "a", "b", "b"].map(&mut connect);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for mut client in busy {
            let done = &done;
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    client.pipeline(["GET key", "GET key", "INCR counter"]);
                }
            });
        }
        let killer = scope.spawn(|| {
            for _ in 0..5 {
                thread::sleep(LAG);
                direct.call("CLIENT KILL TYPE normal");
                watchers.iter_mut().for_each(catch_up);
            }
        });
        let outcome = killer.join();
        done.store(true, Relaxed);
        outcome.expect("both links come back");
    });
}

/// Each link's last replies wait for the other link to catch up, which it never will.
#[test]
fn two_users_links_that_die_with_replies_unread_both_come_back() {
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside().args(["--threads", "1"]);
    let mut sidecar = sidecar.upstream(redis.url()).start();
    let mut direct = redis.client();
    let [mut a, mut b] = ["a", "b"].map(|user| new_user(&mut direct, &sidecar, user, "~* +@all"));
    let settle = || thread::sleep(Duration::from_millis(10));
    for size in [5_000, 9_000, 14_000, 30_000] {
        direct.ok(["SET", "large", &"x".repeat(size)]);
        read_often(&mut a, "GET key");
        read_often(&mut b, "GET key");
        redis.pause();
        b.send_all(["INCR counter", "GETEX large"]);
        settle();
        a.send("INCR counter");
        settle();
        sidecar.process().pause();
        redis.resume();
        settle();
        direct.call("CLIENT KILL TYPE normal");
        sidecar.process().resume();
        drop([a.reply(), b.reply(), b.reply()]);
        catch_up(&mut a);
        catch_up(&mut b);
    }
}

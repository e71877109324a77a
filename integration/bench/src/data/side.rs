//! Traffic that L1 has no part in: queues, channels and scripts.

use super::keys::{USUAL, key};
use crate::load::{Expect, Pace, Script, Stream, array, bulk};

const PAYLOAD: &[u8] = &[b'p'; 100];

/// Producers, and as many workers blocked in BLPOP.
pub fn queue(connections: usize, pace: Pace) -> [Stream; 2] {
    let mut push = Script::default();
    push.push(&[b"RPUSH", b"queue", PAYLOAD], Expect::Success);
    let pop = Script::of(
        &[b"BLPOP", b"queue", b"0"],
        &array(&[&b"queue"[..], PAYLOAD]),
    );
    [
        named("RPUSH", push, pace).over(connections),
        named("push to pop", pop, Pace::Receiver).over(connections),
    ]
}

/// Publishers, and one subscriber.
pub fn channel() -> [Stream; 2] {
    let publish = Script::of(&[b"PUBLISH", b"news", PAYLOAD], b":1\r\n");
    let mut listen = Script::default();
    let message = listen.exactly(&array(&[&b"message"[..], b"news", PAYLOAD]));
    listen.push_all(&[], message);
    let subscriber = Stream {
        greetings: vec!["SUBSCRIBE news".into()],
        ..named("publish to message", listen, Pace::Receiver).over(1)
    };
    [named("PUBLISH", publish, Pace::FlatOut), subscriber]
}

/// A script that counts its calls and reads one of the usual keys.
pub fn scripts(connections: usize, pace: Pace) -> Stream {
    const BODY: &[u8] = b"redis.call('INCR', KEYS[1]) return redis.call('GET', KEYS[2])";
    let eval = Script::of(
        &[b"EVAL", BODY, b"2", b"calls", &key(0)],
        &bulk(&USUAL.value(0)),
    );
    named("EVAL", eval, pace).over(connections)
}

fn named(name: &'static str, script: Script, pace: Pace) -> Stream {
    Stream {
        name,
        pace,
        ..Stream::new(script)
    }
}

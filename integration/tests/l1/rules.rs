//! `[[rule]]` and its patterns.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use harness::{Redis, Value, on_every_flavour};
use nearside::config::Pattern;

use super::{eventually_with_new_key, hits_among, stat};
use crate::promises::relayed::{Relayed, read_often};
use crate::support::{nearside, warm};

const RULES: &str = "
[[rule]]
keys = 'session:public:*'

[[rule]]
name = 'sessions'
keys = 'session:*'
l1 = false

[[rule]]
keys = 'brief:{id}'
l1_ttl = '200ms'
";

#[test]
fn the_first_matching_rule_decides_whether_a_key_is_cached() {
    let mut rig = Relayed::with(nearside().config(RULES));
    for read in [
        "GET session:1",
        "MGET session:1 session:2",
        "HGETALL session:3",
    ] {
        read_often(&mut rig.app, read);
    }
    assert_eq!(stat(&mut rig.app, "hits"), 0);
    assert_eq!(rig.redis.info().number("tracking_total_keys"), 0);
    rig.cache_old("session:public:1");
}

#[test]
fn a_rule_s_ttl_applies_to_its_keys_alone() {
    let mut rig = Relayed::with(nearside().config(RULES));
    eventually_with_new_key("only the rule's key has expired", |key| {
        let reads = [
            format!("GET brief:{}", key.replace(':', "-")),
            format!("GET brief:{key}"),
        ];
        reads.iter().for_each(|read| drop(warm(&mut rig.app, read)));
        thread::sleep(Duration::from_millis(200));
        assert_eq!(hits_among(&mut rig.app, &reads[..1]), 0);
        hits_among(&mut rig.app, &reads[1..]) == 1
    });
}

#[test]
fn patterns_match_the_keys_that_redis_s_keys_command_lists() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |alphabet: &[u8], longest| -> String {
        let length = random.usize(1..=longest);
        (0..length)
            .map(|_| char::from(*random.choice(alphabet).unwrap()))
            .collect()
    };
    let keys: BTreeSet<_> = (0..400).map(|_| text(br"aabbc:-^*[]\", 4)).collect();
    let patterns: Vec<_> = (0..3000).map(|_| text(br"aabc:**??[[]]^-\", 7)).collect();
    on_every_flavour(|flavour| {
        let redis = Redis::start(flavour);
        let mut direct = redis.client();
        direct.pipeline(keys.iter().map(|key| ["SET", key, ""]));
        for text in &patterns {
            let pattern = match text.parse::<Pattern>() {
                Ok(pattern) => pattern,
                Err(error) if error.to_string().contains("never closed") => continue,
                Err(error) => panic!("{text}: {error}"),
            };
            let reply = direct.call(["KEYS", text]);
            let listed: BTreeSet<_> = reply.items().iter().map(Value::text).collect();
            let matched = keys
                .iter()
                .map(String::as_str)
                .filter(|key| pattern.matches(key.as_bytes()));
            assert_eq!(matched.collect::<BTreeSet<_>>(), listed, "{text}");
        }
    });
}

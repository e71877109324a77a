//! The ways in which libraries read and fill. A plain Redis supplies every expected reply.

use std::mem::discriminant;

use harness::{Client, Protocol, Redis, Value, on_every_flavour};

use super::fleet::{EITHER, ENDLESS, Fleet, HERE, THERE};

/// A read, and the fill that follows its miss. `K` is the key. The client waits for its replies at
/// each `;`, and pipelines across each `,`.
const SHAPES: &[(&str, &str)] = &[
    ("GET K", "SET K v"),
    ("GET K", "SET K v EX 1000"),
    ("get K", "set K v px 1000000"),
    ("GET K", "SET K v EXAT 4102444800"),
    ("GET K", "SETEX K 1000 v"),
    ("GET K", "PSETEX K 1000000 v"),
    ("GET K", "SET K v NX EX 1000"),
    ("GET K", "SETNX K v; EXPIRE K 1000"),
    ("GET K", "SET K v; EXPIRE K 1000"),
    ("GET K", "SET K v PX 1000000, SET other v PX 1000000"),
    ("GET K", "MULTI, SET K v PX 1000000, EXEC"),
    ("GET K", "MULTI; SETEX K 1000 v; EXEC"),
    ("MGET K", "MSET K v"),
    ("MGET present K", "SET K v EX 1000"),
    ("MGET K K:2", "SET K v PX 1000000, SET K:2 w PX 1000000"),
    (
        "MGET K K:2",
        "MULTI, MSET K v K:2 w, EXPIRE K 1000, EXPIRE K:2 1000, EXEC",
    ),
    (
        "MGET K K:2",
        "MULTI; SETEX K 1000 v; SETEX K:2 1000 w; EXEC",
    ),
    ("EXISTS K", "SET K v EX 1000"),
    ("EXISTS K", "SET K v; PEXPIRE K 1000000"),
    (
        "HMGET K absexp sldexp data",
        "HSET K absexp -1 sldexp -1 data v, EXPIRE K 1000",
    ),
    (
        "HMGET K absexp sldexp data",
        "HMSET K absexp -1 sldexp -1 data v, EXPIRE K 1000",
    ),
    ("HGET K a", "HSET K a 1"),
    ("HGETALL K", "HSET K a 1, HSET K b 2, EXPIRE K 1000"),
    ("HGETALL K", "HSET K a 1; HSET K b 2; EXPIRE K 1000"),
    (
        "HGETALL K",
        "MULTI, DEL K, HSET K a 1 b 2, EXPIRE K 1000, EXEC",
    ),
    ("LRANGE K 0 -1", "RPUSH K a b c"),
    ("LRANGE K 0 -1", "LPUSH K a, LPUSH K b, EXPIRE K 1000"),
    ("LRANGE K 0 -1", "RPUSH K a; RPUSH K b; EXPIRE K 1000"),
    ("LRANGE K 0 -1", "DEL K, RPUSH K a b, EXPIRE K 1000"),
    (
        "LRANGE K 0 -1",
        "MULTI; RPUSH K a; RPUSH K b; EXPIRE K 1000; EXEC",
    ),
];

/// One shape on a key of its own, and what a plain Redis answers to it.
struct Case {
    key: String,
    read: String,
    batches: Vec<Vec<String>>,
    protocol: Protocol,
    db: u8,
    miss: Value,
    replies: Vec<Value>,
    /// What another connection reads after each command of the fill.
    states: Vec<Value>,
    expires: bool,
}

impl Case {
    fn record(plain: &Redis, key: String, shape: (&str, &str), protocol: Protocol, db: u8) -> Self {
        let [read, fill] = [shape.0, shape.1].map(|text| text.replace(" K", &format!(" {key}")));
        let batch = |batch: &str| batch.split(',').map(str::to_owned).collect();
        let batches: Vec<Vec<String>> = fill.split(';').map(batch).collect();
        let [mut writer, mut reader] = [(); 2].map(|()| prepare(plain.client(), protocol, db));
        let miss = reader.call(&read);
        let step = |command| (writer.call(command), reader.call(&read));
        let (replies, states) = batches.iter().flatten().map(step).unzip();
        let expires = reader.call(["TTL", &key]).int() > 0;
        Self {
            key,
            read,
            batches,
            protocol,
            db,
            miss,
            replies,
            states,
            expires,
        }
    }

    fn client(&self, fleet: &Fleet, side: usize) -> Client {
        prepare(fleet.client(side), self.protocol, self.db)
    }

    fn holder(&self, fleet: &Fleet) -> Client {
        let mut holder = self.client(fleet, HERE);
        assert_eq!(holder.call(&self.read), self.miss);
        holder
    }

    fn fill(&self, client: &mut Client) -> Vec<Value> {
        self.batches
            .iter()
            .flat_map(|batch| client.pipeline(batch))
            .collect()
    }

    fn direct(&self, fleet: &Fleet) -> Client {
        prepare(fleet.redis.client(), self.protocol, self.db)
    }
}

fn prepare(client: Client, protocol: Protocol, db: u8) -> Client {
    let mut client = client.speaking(protocol);
    if db != 0 {
        client.ok(format!("SELECT {db}"));
    }
    client
}

/// Runs `test` for each shape on each server: in RESP2 in db 0, and in RESP3 in db 3.
fn for_every_case(test: impl Fn(&Fleet, &Case)) {
    on_every_flavour(|flavour| {
        let (fleet, plain) = (Fleet::on(flavour, ENDLESS), Redis::start(flavour));
        for (protocol, db) in [(Protocol::Resp2, 0), (Protocol::Resp3, 3)] {
            for redis in [&fleet.redis, &plain] {
                prepare(redis.client(), protocol, db).ok("SET present here");
            }
            for (number, &shape) in SHAPES.iter().enumerate() {
                println!("{shape:?} in {protocol:?}");
                let key = format!("cache:{db}:{number}:key");
                test(&fleet, &Case::record(&plain, key, shape, protocol, db));
            }
        }
    });
}

fn assert_kept(fleet: &Fleet, case: &Case, mut filler: Option<Client>) {
    let mut holder = case.holder(fleet);
    let mut waiters = EITHER.map(|side| {
        let mut waiter = case.client(fleet, side);
        fleet.wait_in(side, &mut waiter, &case.read);
        waiter
    });
    assert_eq!(
        case.fill(filler.as_mut().unwrap_or(&mut holder)),
        case.replies
    );

    let whole = case.states.last().unwrap();
    for waiter in &mut waiters {
        // On Redis too, a read can fall between two commands of a fill.
        let reply = waiter.reply();
        assert!(
            reply != case.miss && case.states.contains(&reply),
            "{reply:?}"
        );
    }
    assert_eq!(holder.call(&case.read), *whole);
    let mut direct = case.direct(fleet);
    assert_eq!(direct.call(&case.read), *whole);
    assert_eq!(direct.call(["TTL", &case.key]).int() > 0, case.expires);
}

#[test]
fn one_reader_gets_the_miss_and_the_rest_get_its_fill() {
    for_every_case(|fleet, case| assert_kept(fleet, case, None));
}

#[test]
fn a_fill_may_come_on_another_connection_than_the_miss() {
    for_every_case(|fleet, case| assert_kept(fleet, case, Some(case.client(fleet, HERE))));
}

#[test]
fn a_voided_fill_is_dropped_whole_and_answered_without_an_error() {
    for_every_case(|fleet, case| {
        let mut holder = case.holder(fleet);
        assert_eq!(case.client(fleet, THERE).call(["DEL", &case.key]), 0);
        let replies = case.fill(&mut holder);
        assert_eq!(case.direct(fleet).call(["EXISTS", &case.key]), 0);

        let commands = case.batches.iter().flatten();
        for ((command, reply), usual) in commands.zip(&replies).zip(&case.replies) {
            if command.starts_with("SETNX") {
                assert_eq!(*reply, 0);
            } else if command.contains(" NX") {
                assert_eq!(*reply, case.miss);
            } else {
                assert_alike(reply, usual);
            }
        }
    });
}

/// Counts may differ, as they would had the key been evicted between two commands.
fn assert_alike(reply: &Value, usual: &Value) {
    assert_eq!(discriminant(reply), discriminant(usual), "{reply:?}");
    match usual {
        Value::Int(_) => {}
        Value::Array(items) => {
            assert_eq!(reply.items().len(), items.len());
            (reply.items().iter().zip(items)).for_each(|(reply, usual)| assert_alike(reply, usual));
        }
        _ => assert_eq!(reply, usual),
    }
}

#[test]
fn a_value_of_megabytes_is_kept_or_dropped_like_any_other() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        let value: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
        let set = |key: &'static str| [b"SET", key.as_bytes(), &value, b"EX", b"1000"];
        let mut holder = fleet.miss(HERE, "cache:kept");
        let waiters = EITHER.map(|side| fleet.waiter(side, "cache:kept"));
        holder.ok(set("cache:kept"));
        for mut waiter in waiters {
            assert!(waiter.reply().bytes() == value);
        }

        let mut holder = fleet.miss(HERE, "cache:dropped");
        fleet.client(THERE).call("DEL cache:dropped");
        holder.ok(set("cache:dropped"));
        fleet.assert_dropped("cache:dropped");
    });
}

#[test]
fn a_list_of_more_items_than_a_script_can_unpack_is_filled() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.client(HERE);
    assert_eq!(holder.call("LRANGE cache:k 0 -1"), Value::Array(vec![]));
    assert_eq!(
        holder.call(format!("RPUSH cache:k {}", "item ".repeat(20_000))),
        20_000
    );
    assert_eq!(fleet.direct.call("LLEN cache:k"), 20_000);
}

#[test]
fn each_db_has_leases_of_its_own() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    let mut waiters = [fleet.waiter(THERE, "cache:k")];
    for (side, db) in [(HERE, 1), (THERE, 2)] {
        let mut elsewhere = prepare(fleet.client(side), Protocol::Resp2, db);
        assert!(elsewhere.call("GET cache:k").is_nil());
        elsewhere.ok("SET cache:k elsewhere");
        assert_eq!(elsewhere.call("DEL cache:k"), 1);
    }
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

#[test]
fn keys_with_braces_spaces_or_binary_bytes_are_leased() {
    let mut fleet = Fleet::start(ENDLESS);
    for key in [
        "cache:{tag}:k",
        "cache:{}",
        "cache:}{",
        "cache:a b\r\n\0é",
        "cache:",
    ] {
        fleet.assert_one_filler(key);
    }
}

#[test]
fn a_malformed_fill_gets_the_error_that_redis_gives() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        #[rustfmt::skip]
        let fills = [
            "SET K v EX 0", "SET K v EX -5", "SET K v EX soon", "SET K v EX", "SET K v NX XX",
            "SET K v EX 5 PX 5", "SET K v EX 9223372036854775807", "SETEX K 0 v", "SET K",
            "HSET K a", "HSET K a 1 b", "MSET K v K", "RPUSH K",
        ];
        for (number, fill) in fills.iter().enumerate() {
            let key = format!("cache:{number}");
            let fill = fill.replace('K', &key);
            let error = fleet.direct.call(&fill);
            assert!(error.is_error(), "{fill}");
            assert_eq!(fleet.miss(HERE, &key).call(&fill), error, "{fill}");
            assert_eq!(fleet.direct.call(["EXISTS", &key]), 0);
        }
    });
}

#[test]
fn a_discarded_transaction_fills_nothing() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    let mut waiters = [fleet.waiter(THERE, "cache:k")];
    let replies = holder.pipeline(["MULTI", "SET cache:k discarded", "DISCARD"]);
    assert_eq!(replies, ["OK", "QUEUED", "OK"]);
    assert_eq!(fleet.direct.call("EXISTS cache:k"), 0);
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

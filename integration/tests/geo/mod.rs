//! GEO commands answered from tiles, with the change feed and without it.

mod access;
mod answers;
mod cluster;
mod feed;
mod order;
mod places;
mod race;
mod refusals;
mod upkeep;

use harness::{Client, Flavour, Protocol, Redis, RedisBuilder, Sidecar, Value, eventually};

use crate::differential::Pair;
use crate::support::sidecar;

/// Finds `a`, `b` and `c` once [`seed`] has run.
const NEARBY: &str = "GEOSEARCH places FROMLONLAT 13.4 52.5 BYRADIUS 5 km ASC";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Feed,
    NoFeed,
}

impl Mode {
    fn server(self, flavour: Flavour) -> RedisBuilder {
        match self {
            Self::Feed => Redis::builder(flavour).args(["--notify-keyspace-events", "KA"]),
            Self::NoFeed => Redis::builder(flavour),
        }
    }

    /// A seeded server, and a sidecar in front of it.
    fn stack(self, flavour: Flavour) -> (Redis, Sidecar) {
        let redis = self.server(flavour).start();
        seed(&mut redis.client());
        let sidecar = sidecar(redis.url());
        (redis, sidecar)
    }
}

fn in_both_modes(mut test: impl FnMut(Mode)) {
    for mode in [Mode::Feed, Mode::NoFeed] {
        println!("in {mode:?}");
        test(mode);
    }
}

fn seed(client: &mut Client) {
    client.call("GEOADD places 13.401 52.5 a 13.402 52.5 b 13.403 52.5 c");
}

fn counter(client: &mut Client, name: &str) -> u64 {
    client.info("nearside").number(name)
}

/// The names that [`NEARBY`] finds, with spaces between.
#[track_caller]
fn nearby(client: &mut Client) -> String {
    names(&client.call(NEARBY))
}

#[track_caller]
fn names(reply: &Value) -> String {
    let names: Vec<_> = reply.items().iter().map(Value::text).collect();
    names.join(" ")
}

/// Searches until tiles answer. No search is repeated, so no kept reply can stand in for them.
#[track_caller]
fn load_tiles(client: &mut Client) {
    eventually("tiles answer", || is_answered_by_tiles(client));
}

fn is_answered_by_tiles(client: &mut Client) -> bool {
    let before = counter(client, "hits");
    client.call(format!(
        "{NEARBY} COUNT {}",
        fastrand::u64(1 << 20..1 << 60)
    ));
    counter(client, "hits") > before
}

/// A client of the sidecar, and its double on the server behind it.
fn pair(sidecar: &Sidecar, redis: &Redis, protocol: Protocol) -> Pair {
    let pair = Pair::connect(sidecar.addr(), redis.addr(), protocol);
    match redis.flavour() {
        Flavour::Redis8 => pair.normalising(|_, reply| respell_coordinates(reply)),
        Flavour::Redis7 | Flavour::Valkey => pair,
    }
}

/// Redis 8 prints some coordinates with one digit more than the same double needs.
fn respell_coordinates(reply: &mut Value) {
    let Value::Array(items) = reply else { return };
    let degrees = |item: &Value| match item {
        Value::Bulk(_) | Value::Double(_) => item.text().parse::<f64>().ok(),
        _ => None,
    };
    let is_position = items.len() == 2 && items.iter().all(|item| degrees(item).is_some());
    for item in items {
        match (degrees(item).filter(|_| is_position), item) {
            (Some(degrees), Value::Bulk(text)) => *text = degrees.to_string().into(),
            (Some(degrees), Value::Double(text)) => *text = degrees.to_string(),
            (_, item) => respell_coordinates(item),
        }
    }
}

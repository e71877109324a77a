//! The whole system on one machine: `make example`. It fails if a search gives a wrong answer.
//!
//! A places service publishes its outbox on Kafka. An indexer feeds OpenSearch from there, and two
//! sidecars read the same events and answer searches, from L1, Redis or OpenSearch.
//!
//! The places are from GeoNames (<https://www.geonames.org>), under CC BY 4.0.

#[path = "../tests/events/kafka.rs"]
mod kafka;
mod opensearch;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use harness::{Flavour, Redis, Sidecar, eventually, tools_dir};
use kafka::{Kafka, TOPIC};
use nearside::geo::{Position, geohash_of};
use opensearch::OpenSearch;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};
use serde_json::{Value, json};

const MOVED: &str = "Versailles";
const DESTINATION: &str = "Lyon";

struct Place {
    id: String,
    name: String,
    position: Position,
}

fn main() {
    let binary = env::args()
        .nth(1)
        .expect("the sidecar's path as an argument");
    println!("Starting OpenSearch, Kafka (librdkafka's mock cluster), Redis and two sidecars");
    let opensearch = Arc::new(OpenSearch::start());
    let (kafka, redis) = (
        Kafka::start("nearside.places.nearby"),
        Redis::start(Flavour::any()),
    );
    let brokers = kafka.cluster.bootstrap_servers();
    let config = include_str!("nearside.toml")
        .replace("127.0.0.1:9200", &opensearch.http_port.addr().to_string())
        .replace("127.0.0.1:9092", &brokers);
    let start = |_| {
        Sidecar::builder(&binary)
            .upstream(redis.url())
            .config(&config)
            .start()
    };
    let sidecars = [0, 1].map(start);
    let index = Arc::downgrade(&opensearch);
    let indexer = thread::spawn(move || run_indexer(&brokers, &index));

    let places = places();
    println!(
        "Publishing {} places from GeoNames (geonames.org, CC BY 4.0)",
        places.len()
    );
    places
        .iter()
        .for_each(|place| publish(&kafka, place, place.position));
    eventually("all are indexed", || opensearch.count() == places.len());
    kafka.await_committed(places.len());

    let named = |name| {
        places
            .iter()
            .find(|place| place.name == name)
            .expect("a known place")
    };
    let (moved, destination) = (named(MOVED), named(DESTINATION));
    assert_eq!(shows_moved(&sidecars, moved), [true; 2]);
    assert_eq!(shows_moved(&sidecars, destination), [false; 2]);

    println!("\nMoving {MOVED} to {DESTINATION}, and giving the index its 5 s to settle");
    publish(&kafka, moved, destination.position);
    kafka.await_committed(places.len() + 1);
    assert_eq!(shows_moved(&sidecars, moved), [false; 2]);
    assert_eq!(shows_moved(&sidecars, destination), [true; 2]);
    println!("\nBoth sidecars show {MOVED} at {DESTINATION}, and no longer where it was.");

    drop(opensearch);
    indexer.join().unwrap();
}

/// Those between Paris and Lyon, and around them.
fn places() -> Vec<Place> {
    let table =
        fs::read_to_string(tools_dir().join("cities.tsv")).expect("the places are installed");
    let place = |line: &str| {
        let mut columns = line.split('\t');
        let (lon, lat) = (columns.next()?.parse().ok()?, columns.next()?.parse().ok()?);
        let (name, id) = columns.next()?.rsplit_once(' ')?;
        let is_inside = (1.5..5.5).contains(&lon) && (45.0..49.5).contains(&lat);
        is_inside.then(|| Place {
            id: id.into(),
            name: name.into(),
            position: Position { lon, lat },
        })
    };
    table.lines().filter_map(place).collect()
}

/// As Debezium's outbox router writes it: a JSON string that holds the row, with no old position.
fn publish(kafka: &Kafka, Place { id, name, .. }: &Place, Position { lon, lat }: Position) {
    let row = json!({"id": id, "name": name, "location": {"lat": lat, "lon": lon}});
    kafka.send(id, Some(&json!(row.to_string()).to_string()));
}

/// Runs for as long as OpenSearch does.
fn run_indexer(brokers: &str, index: &Weak<OpenSearch>) {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("group.id", "indexer");
    let consumer: BaseConsumer = config
        .set("auto.offset.reset", "earliest")
        .create()
        .unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    while index.strong_count() > 0 {
        let messages = std::iter::from_fn(|| consumer.poll(Duration::from_millis(50))?.ok());
        let rows = messages.filter_map(|message| serde_json::from_slice(message.payload()?).ok());
        let places: Vec<Value> = rows.map(|row: String| row.parse().unwrap()).collect();
        if let Some(index) = index.upgrade().filter(|_| !places.is_empty()) {
            index.index(&places);
        }
    }
}

/// Asks each sidecar for the 4 places nearest to `centre`, as a geo service would.
fn shows_moved(sidecars: &[Sidecar; 2], centre: &Place) -> [bool; 2] {
    let key = format!("geo:{}:5000:4", geohash_of(centre.position, 6).unwrap());
    println!("\nNear {}'s coordinates: GET {key}", centre.name);
    [0, 1].map(|n| {
        let (mut client, start) = (sidecars[n].client(), Instant::now());
        let reply = client.call(["GET", &key]);
        println!(
            "  sidecar {}, {:>7.1?}: {}",
            n + 1,
            start.elapsed(),
            reply.text()
        );
        let names: Vec<String> = serde_json::from_str(reply.text()).unwrap();
        names.iter().any(|name| name == MOVED)
    })
}

//! Compares a peer's GEO replies with Redis's own, once the places have stopped moving.

use anyhow::{Result, ensure};
use harness::{Client, Value};

use crate::data::places::KEY;

/// The searches must ask for WITHDIST and WITHCOORD.
pub fn compare_searches(searches: &[String], peer: &mut Client, redis: &mut Client) -> Result<()> {
    for search in searches {
        let (got, expected) = (peer.call(search), redis.call(search));
        let same = matches!(&got, Value::Array(items) if items.len() == expected.items().len())
            && (got.items().iter().zip(expected.items()))
                .all(|(got, expected)| got == expected || is_equivalent(got, expected, redis));
        ensure!(same, "{search} got {got:?}, but Redis says {expected:?}");
    }
    Ok(())
}

/// Allows other digits for the same coordinates, and another member at the very same spot.
fn is_equivalent(got: &Value, expected: &Value, redis: &mut Client) -> bool {
    let ([member, distance, position], [_, expected_distance, expected_position]) =
        (got.items(), expected.items())
    else {
        return false;
    };
    let degrees = |position: &Value| -> Vec<Option<f64>> {
        let axes = position.items().iter();
        axes.map(|axis| axis.text().parse().ok()).collect()
    };
    let stored = redis.call(["GEOPOS", KEY, member.text()]);
    let stored = &stored.items()[0];
    distance == expected_distance
        && degrees(position) == degrees(expected_position)
        && stored == expected_position
}

//! L1's hit ratio on a skewed trace mixed with scans, beside an exact LRU of as many entries.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use crate::data::keys::{Strings, USUAL, zipf};
use crate::load::{self, Stream};
use crate::machine::Machine;
use crate::options::Options;
use crate::report::{Figure, Goal};
use crate::rig::{Peer, Rig};

/// Of each half of the trace. The first fills both caches, and the second is counted.
const READS: usize = 600_000;

pub fn compare(options: &Options, machine: &Machine) -> Result<Vec<Figure>> {
    [("no scans", 0), ("a quarter of them scans", 25_000)]
        .into_iter()
        .map(|(name, scanned)| {
            let (l1, lru) = hit_ratios(&trace(scanned), options, machine)?;
            let name = format!("Reads that hit, {name}, against exact LRU's");
            Ok(Figure::new(name, l1, "%").aiming(Goal::AtLeast(lru)))
        })
        .collect()
}

/// Each 100,000 reads begin with a scan of so many keys that are read nowhere else.
fn trace(scanned: usize) -> Vec<usize> {
    let (mut skewed, mut cold) = (zipf(USUAL.keys), USUAL.keys..);
    let read = |at| match at % 100_000 < scanned {
        true => cold.next(),
        false => skewed.next(),
    };
    (0..2 * READS).filter_map(read).collect()
}

/// L1's and LRU's, in percent.
fn hit_ratios(trace: &[usize], options: &Options, machine: &Machine) -> Result<(f64, f64)> {
    let set = Strings::new(trace.iter().max().map_or(0, |last| last + 1), USUAL.size);
    let reads = |ids: &[usize]| {
        Stream::new(set.script(ids.iter().copied(), 0.0))
            .over(1)
            .at_depth(32)
    };
    let workload = (set.under(reads(&trace[..READS])))
        .with_layout(|layout| layout.sidecar_flags = &["--l1-size", "2MiB"]);
    let rig = Rig::start(Peer::Nearside, &workload, options, machine)?;
    load::play(&workload.streams[0], &rig.route)?;
    let [before] = rig.counters(["hits"]);
    load::play(&reads(&trace[READS..]), &rig.route)?;
    let [after, entries] = rig.counters(["hits", "l1_keys"]);

    let mut lru = Lru::default();
    let hits = trace.iter().map(|&id| lru.read(id, entries as usize));
    let lru_hits = hits
        .enumerate()
        .filter(|&(at, hit)| hit && at >= READS)
        .count();
    let percent = |hits: f64| 100.0 * hits / READS as f64;
    Ok((percent((after - before) as f64), percent(lru_hits as f64)))
}

#[derive(Default)]
struct Lru {
    reads: u64,
    last_read: HashMap<usize, u64>,
    by_age: BTreeMap<u64, usize>,
}

impl Lru {
    fn read(&mut self, id: usize, capacity: usize) -> bool {
        self.reads += 1;
        self.by_age.insert(self.reads, id);
        let earlier = self.last_read.insert(id, self.reads);
        let hit = earlier.is_some_and(|read| self.by_age.remove(&read).is_some());
        if self.by_age.len() > capacity {
            self.by_age.pop_first();
        }
        hit
    }
}

#[cfg(test)]
mod tests {
    use super::Lru;

    #[test]
    fn the_least_recently_read_key_goes_first() {
        let mut lru = Lru::default();
        let hits = [1, 2, 1, 3, 1, 2].map(|id| lru.read(id, 2));
        assert_eq!(hits, [false, false, true, false, true, false]);
    }
}

//! The tables that samples go into. They open no sockets and are handed the time.

use std::{sync::Arc, time::Duration};

use super::{
    advice::{Advice, Family, Obstacle},
    fading::Fading,
    herds::Herds,
    patterns::{Patterns, is_telling},
};
use crate::{
    cache::KeyHash,
    clock::Time,
    config::{GEOHASH, Parts, Rule, Rules},
    geo::{Position, geohash_centre, geohash_of},
};

/// So much of a key is kept to show.
const LONGEST_NAME: usize = 160;
/// About 1.2 km by 0.6 km.
const CELL_PRECISION: usize = 6;
const RECENT_READS: usize = 4096;
const MOST_LATENCIES: usize = 8192;
const MOST_ADVICE: usize = 10;
const HOT_KEYS: usize = 10;

/// One key of a sampled request.
pub(super) struct Sighting {
    pub key: Arc<[u8]>,
    pub act: Act,
}

#[derive(Clone, Copy)]
pub(super) enum Act {
    Read {
        /// Tells reads of one key with other arguments apart.
        request: KeyHash,
        is_hit: bool,
        /// L1 knows that the key does not exist.
        is_missing: bool,
        obstacle: Option<Obstacle>,
        place: Option<Position>,
    },
    Write {
        stores_a_value: bool,
    },
}

/// The weights of reads, and of those that were hits. A row's other weight is writes.
#[derive(Clone, Copy, Default)]
struct Tally {
    reads: f64,
    hits: f64,
    writes: f64,
}

/// Estimates, per second.
#[derive(Clone, Debug)]
pub struct Rates {
    pub name: String,
    pub reads: f64,
    pub hits: f64,
    pub writes: f64,
}

#[derive(Default)]
pub struct Latencies {
    pub at_once: Vec<Duration>,
    pub waited: Vec<Duration>,
}

pub struct Report {
    pub hot_keys: Vec<Rates>,
    pub rules: Vec<Rates>,
    /// Geohashes, with reads a second.
    pub cells: Vec<(String, f64)>,
    pub advice: Vec<Advice>,
}

/// A user's name and a pattern.
type FamilyName = (KeyHash, String);

#[derive(Default)]
pub(super) struct Traffic {
    pub latencies: Latencies,
    keys: Fading<KeyHash, (Tally, Box<[u8]>), 512, 10>,
    /// With the rule's parts, if one is a geohash.
    rules: Fading<String, (Tally, Option<Parts>), 1024, 10>,
    cells: Fading<String, (), 2048, 30>,
    families: Fading<FamilyName, Family, 512, 60>,
    patterns: Patterns,
    herds: Herds<FamilyName>,
    /// A key and its last request, in a place that the key's hash picks.
    recent: Vec<Option<(KeyHash, KeyHash)>>,
}

impl Tally {
    fn add(&mut self, act: Act, weight: f64) {
        match act {
            Act::Read { is_hit, .. } => {
                self.reads += weight;
                self.hits += if is_hit { weight } else { 0.0 };
            }
            Act::Write { .. } => self.writes += weight,
        }
    }

    fn scaled(self, factor: f64) -> Self {
        Self { reads: self.reads * factor, hits: self.hits * factor, writes: self.writes * factor }
    }

    fn rates(self, name: String, total: f64) -> Rates {
        let Self { reads, hits, writes } = self.scaled(total / (self.reads + self.writes));
        Rates { name, reads, hits, writes }
    }
}

impl Traffic {
    pub fn record(&mut self, seen: &Sighting, weight: f64, user: &[u8], rules: &Rules, now: Time) {
        let (key, hash, act) = (&*seen.key, KeyHash::of(&seen.key), seen.act);
        let rule = rules.find(key).map(|(_, rule)| rule);
        let named = || (Tally::default(), key[..key.len().min(LONGEST_NAME)].into());
        self.keys.add(&hash, weight, named, |(tally, _)| tally.add(act, weight));
        let named_place = rule.and_then(|rule| self.count_for_rule(rule, seen, weight));

        let name = self.family_name(user, key);
        let mut last_request = None;
        match act {
            Act::Read { request, is_missing, place, .. } => {
                if let Some(cell) =
                    place.or(named_place).and_then(|at| geohash_of(at, CELL_PRECISION))
                {
                    self.cells.add(&cell, weight, || (), |()| {});
                }
                if is_missing {
                    self.herds.miss(hash, weight, now);
                }
                self.recent.resize(RECENT_READS, None);
                let last = self.recent[hash.index_below(RECENT_READS)].replace((hash, request));
                last_request = last.filter(|(key, _)| *key == hash).map(|(_, request)| request);
            }
            Act::Write { stores_a_value: true } => {
                self.herds.store(hash, weight, now, || name.clone());
            }
            Act::Write { .. } => {}
        }
        self.families.add(&name, weight, Family::default, |family| {
            let rule = rule.map(|rule| (&rule.name, rule.cache.is_some()));
            if family.rule.as_ref().map(|(name, is_cache)| (name, *is_cache)) != rule {
                family.rule = rule.map(|(name, is_cache)| (name.clone(), is_cache));
            }
            let Act::Read { request, is_hit, obstacle, .. } = act else {
                family.writes += 1.0;
                return;
            };
            family.reads += 1.0;
            family.hits += f64::from(is_hit);
            family.same_key += f64::from(last_request.is_some());
            family.same_request += f64::from(last_request == Some(request));
            family.obstructed += f64::from(obstacle.is_some());
            family.obstacle = obstacle.or(family.obstacle);
        });
    }

    /// Gives the place that the key names, if its rule has a geohash among its parts.
    fn count_for_rule(&mut self, rule: &Rule, seen: &Sighting, weight: f64) -> Option<Position> {
        let mut place = None;
        let empty = || (Tally::default(), rule.keys.parts().ok().filter(|all| all.has(GEOHASH)));
        self.rules.add(&rule.name, weight, empty, |(tally, parts)| {
            tally.add(seen.act, weight);
            let geohash = parts.as_ref().and_then(|parts| parts.get(&seen.key, GEOHASH));
            place = geohash.and_then(|text| geohash_centre(str::from_utf8(text).ok()?));
        });
        place
    }

    fn family_name(&mut self, user: &[u8], key: &[u8]) -> FamilyName {
        let forget = |prefix: &str| {
            let has_word = |rest: &str| !rest.starts_with('{');
            self.families.retain(|(_, name)| !name.strip_prefix(prefix).is_some_and(has_word));
        };
        (KeyHash::of(user), self.patterns.of(key, forget))
    }

    /// Redis has said that the key does not exist.
    pub fn record_miss(&mut self, key: &[u8], weight: f64, now: Time) {
        self.herds.miss(KeyHash::of(key), weight, now);
    }

    pub fn record_size(&mut self, user: &[u8], key: &[u8], is_too_large: bool) {
        let name = self.family_name(user, key);
        self.families.add(&name, 0.0, Family::default, |family| {
            family.measured += 1.0;
            family.too_large += f64::from(is_too_large);
        });
    }

    pub fn record_latency(&mut self, latency: Duration, has_waited: bool) {
        let Latencies { at_once, waited } = &mut self.latencies;
        let list = if has_waited { waited } else { at_once };
        list.extend((list.len() < MOST_LATENCIES).then_some(latency));
    }

    /// Gives how many patterns are stampeding.
    pub fn end_second(&mut self, now: Time) -> usize {
        for stampede in self.herds.take_stampedes(now) {
            if is_telling(&stampede.of.1) {
                self.families.add(&stampede.of, 0.0, Family::default, |family| {
                    family.wasted += f64::from(stampede.wasted);
                    family.largest_herd = family.largest_herd.max(stampede.size);
                });
            }
        }
        self.keys.fade(now, |(tally, _), factor| *tally = tally.scaled(factor));
        self.rules.fade(now, |(tally, _), factor| *tally = tally.scaled(factor));
        self.cells.fade(now, |(), _| {});
        let mut stampedes = 0;
        self.families.fade(now, |family, factor| {
            family.fade(factor);
            stampedes += usize::from(family.is_stampeding());
        });
        stampedes
    }

    /// From one user's traffic, or from everyone's. Stampedes come first.
    pub fn advice(&self, user: Option<&[u8]>, now: Time) -> Vec<Advice> {
        let user = user.map(KeyHash::of);
        let mut advice: Vec<_> = (self.families.ranked(now).into_iter())
            .filter(|((owner, _), ..)| user.is_none_or(|user| user == *owner))
            .filter_map(|((_, pattern), rate, family)| family.advice(pattern, rate))
            .collect();
        advice.sort_by_key(|advice| !advice.is_stampede());
        advice.truncate(MOST_ADVICE);
        advice
    }

    pub fn report(&self, now: Time) -> Report {
        let (keys, rules, cells) =
            (self.keys.ranked(now), self.rules.ranked(now), self.cells.ranked(now));
        Report {
            hot_keys: (keys.into_iter().take(HOT_KEYS))
                .map(|(_, rate, (tally, name))| tally.rates(printable(name), rate))
                .collect(),
            rules: (rules.into_iter())
                .map(|(name, rate, (tally, _))| tally.rates(name.clone(), rate))
                .collect(),
            cells: cells.into_iter().map(|(cell, rate, ())| (cell.clone(), rate)).collect(),
            advice: self.advice(None, now),
        }
    }
}

/// Text stays as it is. Other bytes, and characters that would hide or reorder text, are escaped.
fn printable(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.extend((name.len() == LONGEST_NAME).then_some('…'));
    text
}

//! A sorted set in a plain list, searched the slow way, with tiles in front of it.

use std::collections::HashMap;

use fastrand::Rng;

use super::super::plan::Plan;
use super::super::query::{Order, Origin};
use super::super::region::Region;
use super::super::*;

pub const TTLS: Ttls = Ttls { small: 1_000, large: 5_000 };

pub struct Model {
    pub tiles: Tiles,
    pub now: Millis,
    pub rng: Rng,
    pub loads: usize,
    scores: HashMap<String, f64>,
    sorted: Vec<(f64, String)>,
}

pub fn query(text: &str) -> Query<'_> {
    Query::parse(Form::Search, text.split_whitespace().map(str::as_bytes)).expect(text)
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self {
            tiles: Tiles::new(Dialect::Fixed, TTLS),
            now: 0,
            rng: Rng::with_seed(seed),
            loads: 0,
            scores: HashMap::new(),
            sorted: Vec::new(),
        }
    }

    /// `members` places, named by number, within `spread` degrees of (10, 50).
    pub fn town(members: usize, spread: f64) -> Self {
        let mut model = Self::new(7);
        for id in 0..members {
            let position = model.near((10.0, 50.0), spread);
            model.add(&format!("place:{id}"), position);
        }
        model
    }

    pub fn near(&mut self, (lon, lat): (f64, f64), spread: f64) -> Position {
        let mut offset = || (self.rng.f64() * 2.0 - 1.0) * spread;
        Position {
            lon: (lon + offset() + 540.0) % 360.0 - 180.0,
            lat: (lat + offset()).clamp(-85.05, 85.05),
        }
    }

    pub fn add(&mut self, name: &str, position: Position) {
        self.set(name, score_of(position).unwrap());
    }

    pub fn set(&mut self, name: &str, score: f64) {
        self.forget(name);
        let at = self
            .sorted
            .partition_point(|(other, its_name)| (*other, &its_name[..]) < (score, name));
        self.sorted.insert(at, (score, name.into()));
        self.scores.insert(name.into(), score);
        self.tiles.set(name.as_bytes(), score);
    }

    pub fn remove(&mut self, name: &str) {
        self.forget(name);
        self.tiles.remove(name.as_bytes());
    }

    fn forget(&mut self, name: &str) {
        if let Some(score) = self.scores.remove(name) {
            let at = self
                .sorted
                .partition_point(|(other, its_name)| (*other, &its_name[..]) < (score, name));
            self.sorted.remove(at);
        }
    }

    pub fn fetch(&mut self, fetch: Fetch) {
        match fetch {
            Fetch::Count(cell) => {
                self.tiles.counted(cell, within(&self.sorted, cell).len(), self.now)
            }
            Fetch::Load(cell) => {
                let members = within(&self.sorted, cell).iter().take(Fetch::limit(cell));
                self.tiles.loaded(
                    cell,
                    members.map(|(score, name)| (name.as_bytes(), *score)),
                    self.now,
                );
                self.loads += 1;
            }
        }
    }

    /// One attempt, with no fetch.
    pub fn attempt(&self, text: &str) -> Outcome {
        self.tiles.search(&query(text), self.now, false, &mut Vec::new())
    }

    /// Fetches as told and checks the answer. `false` if the search is forwarded.
    pub fn check(&mut self, text: &str) -> bool {
        let (mut query, mut out) = (query(text), Vec::new());
        for _ in 0..100 {
            match self.tiles.search(&query, self.now, false, &mut out) {
                Outcome::Answered => {
                    assert_eq!(String::from_utf8(out).unwrap(), self.expected(&query), "{text}");
                    return true;
                }
                Outcome::Fetch(fetches) => fetches.into_iter().for_each(|fetch| self.fetch(fetch)),
                Outcome::Locate => match self.score(query.member().unwrap()) {
                    Some(score) => query.hint_score(score),
                    None => return false,
                },
                Outcome::Forward => return false,
            }
            assert!(out.is_empty());
        }
        panic!("no progress: {text}");
    }

    pub fn score(&self, name: &[u8]) -> Option<f64> {
        self.scores.get(str::from_utf8(name).unwrap()).copied()
    }

    /// Knows the option WITHDIST alone.
    fn expected(&self, query: &Query) -> String {
        let position = |score| Cell::of_score(score).unwrap().centre();
        let centre = match query.origin {
            Origin::Position(centre) => centre,
            Origin::Member { name, .. } => position(self.score(name).unwrap()),
        };
        let (plan, region) =
            (Plan::new(centre, query.shape).unwrap(), Region::new(centre, query.shape));
        let mut found: Vec<_> = (plan.cells().iter())
            .flat_map(|&cell| within(&self.sorted, cell))
            .filter(|(score, _)| region.contains(position(*score)))
            .map(|(score, name)| (centre.distance(position(*score)), name))
            .take(if query.any { query.count } else { usize::MAX })
            .collect();
        match query.order {
            Some(Order::Nearest) => found.sort_by(|a, b| a.0.total_cmp(&b.0)),
            Some(Order::Farthest) => found.sort_by(|a, b| b.0.total_cmp(&a.0)),
            None => {}
        }
        found.truncate(query.count);
        let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
        let items = found.iter().map(|(metres, name)| match query.with.distance {
            true => format!(
                "*2\r\n{}{}",
                bulk(name),
                bulk(&format!("{:.4}", metres / query.shape.unit()))
            ),
            false => bulk(name),
        });
        format!("*{}\r\n{}", found.len(), items.collect::<String>())
    }

    /// The running byte count and the name index agree with the tiles.
    pub fn audit(&self) {
        assert_eq!(self.tiles.tree_bytes, self.tiles.root.bytes());
        let tiles = self.tiles.list();
        for tile in &tiles {
            assert_eq!(tile.members, within(&self.sorted, tile.cell).len());
        }
        assert_eq!(self.tiles.members(), tiles.iter().map(|tile| tile.members).sum::<usize>());
    }
}

fn within(sorted: &[(f64, String)], cell: Cell) -> &[(f64, String)] {
    let first = |bound: u64| sorted.partition_point(|(score, _)| *score < bound as f64);
    &sorted[first(cell.scores().start)..first(cell.scores().end)]
}

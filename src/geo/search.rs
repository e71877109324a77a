//! A search's walk through the tree.

use std::cell::RefCell;
use std::ops::ControlFlow::{self, Break, Continue};

use super::Millis;
use super::cell::{Cell, MAX_STEP};
use super::fetch::Fetch;
use super::gaps::{Gap, Gaps};
use super::matches::{Match, Matches};
use super::plan::Plan;
use super::query::{Order, Origin, Query};
use super::region::Region;
use super::sphere::Position;
use super::tile::Tile;
use super::tiles::Tiles;
use super::tree::{Node, Split};

/// The most members and nodes that one search may examine. It bounds both the time for which the
/// search holds its thread and the data that it loads.
pub(super) const MAX_WORK: usize = 8192;

/// A search for more members than this is sized up before anything is loaded for it.
const MAX_EARLY_COUNT: usize = 1024;

/// How many members a cell is supposed to have until it has been counted.
const UNCOUNTED_MEMBERS: usize = 8;

thread_local! {
    /// Reused so that a search allocates nothing. `MAX_WORK` bounds its size.
    static FOUND: RefCell<Vec<Match>> = const { RefCell::new(Vec::new()) };
}

/// What came of a search. Only `Answered` writes to the reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Answered,
    /// Run these, hand in their replies in this order, and search again.
    Fetch(Vec<Fetch>),
    /// [`Query::member`] is not resident. Give its ZSCORE to [`Query::hint_score`] and search
    /// again, or forward the search if it has none.
    Locate,
    /// Only Redis can answer, or the search is too large to run here.
    Forward,
}

impl Tiles {
    /// Appends the server's reply to `out`, or says what it would take.
    pub fn search(&self, query: &Query, now: Millis, resp3: bool, out: &mut Vec<u8>) -> Outcome {
        let centre = match self.centre(query.origin, now) {
            Ok(centre) => centre,
            Err(outcome) => return outcome,
        };
        let Some(plan) = Plan::new(centre, query.shape) else {
            return Outcome::Forward;
        };
        let region = Region::new(centre, query.shape);
        FOUND.with_borrow_mut(|found| {
            let mut walk = Walk {
                strategy: Strategy::of(query),
                plan: &plan,
                visit: 0,
                region: &region,
                target: Cell::at(centre, MAX_STEP),
                now,
                work: 0,
                expected: 0,
                gaps: Gaps::default(),
                matches: Matches::new(&region, found),
            };
            match (walk.run(&self.root), walk.strategy) {
                (Break(Stop::TooLarge), _) => return Outcome::Forward,
                _ if walk.gaps.is_empty() => walk.matches.scan(),
                (_, Strategy::Everything) => return Outcome::Fetch(walk.gaps.counts_first()),
                _ => return Outcome::Fetch(walk.gaps.all()),
            }
            if !walk.matches.rank(query) {
                return Outcome::Forward;
            }
            walk.matches.write(query, resp3, out);
            Outcome::Answered
        })
    }

    fn centre(&self, origin: Origin, now: Millis) -> Result<Position, Outcome> {
        let (name, hint) = match origin {
            Origin::Position(position) => return Ok(position),
            Origin::Member { name, hint } => (name, hint),
        };
        let score = match self.find(name) {
            Some((tile, at)) if tile.is_fresh(now) => return Ok(tile.position(at)),
            Some((tile, at)) => tile.score(at),
            None => hint.ok_or(Outcome::Locate)?,
        };
        let target = Cell::of_score(score).ok_or(Outcome::Forward)?;
        let (node, cell) = self.root.descend(target);
        let mut gaps = Gaps::default();
        match Gap::of(node, cell, now) {
            Some(Gap::Uncounted) => gaps.count(cell, target),
            Some(Gap::Unloaded { .. }) => gaps.load(cell),
            Some(Gap::Unloadable) | None => return Err(Outcome::Forward),
        }
        Err(Outcome::Fetch(gaps.all()))
    }
}

#[derive(Clone, Copy)]
enum Strategy {
    /// Nearest cells first, until no other cell can hold one of this many nearest members.
    Nearest(usize),
    /// In the server's order, until this many members are found.
    First(usize),
    /// In the server's order, sizing up all of the region before scanning any of it.
    Everything,
}

impl Strategy {
    fn of(query: &Query) -> Self {
        match query.order {
            _ if query.count > MAX_EARLY_COUNT => Self::Everything,
            _ if query.any => Self::First(query.count),
            Some(Order::Nearest) => Self::Nearest(query.count),
            _ => Self::Everything,
        }
    }
}

enum Stop {
    /// The members found, with those expected from fetches, are enough.
    Enough,
    TooLarge,
}

struct Walk<'a> {
    strategy: Strategy,
    plan: &'a Plan,
    /// The plan's cell that a walk in the server's order is in.
    visit: usize,
    region: &'a Region,
    /// The finest cell at the region's centre.
    target: Cell,
    now: Millis,
    work: usize,
    /// Members in the cells of `gaps`.
    expected: usize,
    gaps: Gaps,
    matches: Matches<'a>,
}

impl<'a> Walk<'a> {
    fn run(&mut self, root: &'a Node) -> ControlFlow<Stop> {
        if let Strategy::Nearest(_) = self.strategy {
            let (node, cell) = root.descend(self.plan.enclosure());
            return self.enter(node, cell);
        }
        for (visit, &planned) in self.plan.cells().iter().enumerate() {
            self.visit = visit;
            if self.region.nearest_in(planned) <= self.region.outer {
                let (node, cell) = root.descend(planned);
                self.enter(node, cell)?;
            }
        }
        Continue(())
    }

    fn enter(&mut self, node: &'a Node, cell: Cell) -> ControlFlow<Stop> {
        self.spend(1)?;
        match (node, Gap::of(node, cell, self.now)) {
            (Node::Split(split), _) => self.enter_split(split, cell),
            (Node::Tile(tile), None) => self.enter_tile(tile),
            (_, Some(gap)) if self.plan.cells().iter().any(|planned| planned.overlaps(cell)) => {
                self.enter_gap(gap, cell)
            }
            _ => Continue(()),
        }
    }

    fn enter_split(&mut self, split: &'a Split, cell: Cell) -> ControlFlow<Stop> {
        let mut children =
            [0, 1, 2, 3].map(|index| (self.region.nearest_in(cell.child(index)), index));
        match self.strategy {
            Strategy::Nearest(_) => children.sort_unstable_by_key(|(nearest, _)| nearest.to_bits()),
            Strategy::Everything
                if split.estimate.members > MAX_WORK && self.region.covers(cell) =>
            {
                let is_recent = self.now < split.estimate.until;
                return self
                    .enter_gap(if is_recent { Gap::Unloadable } else { Gap::Uncounted }, cell);
            }
            _ => {}
        }
        for (nearest, index) in children {
            if nearest <= self.matches.horizon() {
                self.enter(&split.children[index], cell.child(index))?;
            }
        }
        Continue(())
    }

    fn enter_tile(&mut self, tile: &'a Tile) -> ControlFlow<Stop> {
        tile.warm();
        let visits = match self.strategy {
            Strategy::Nearest(_) => 0..self.plan.cells().len(),
            _ => self.visit..self.visit + 1,
        };
        for visit in visits {
            let planned = self.plan.cells()[visit];
            if planned.overlaps(tile.cell) {
                let members = tile.range_of(planned);
                self.spend(members.len())?;
                self.matches.add(tile, members, visit);
            }
        }
        match self.strategy {
            Strategy::Nearest(count) => {
                let before = self.matches.len();
                self.matches.scan();
                if self.matches.len() > before {
                    self.matches.keep_nearest(count);
                }
            }
            Strategy::First(count) => {
                self.matches.scan();
                return self.stop_at(count);
            }
            Strategy::Everything => {}
        }
        Continue(())
    }

    fn enter_gap(&mut self, gap: Gap, cell: Cell) -> ControlFlow<Stop> {
        let members = match gap {
            Gap::Unloadable => return Break(Stop::TooLarge),
            Gap::Uncounted => {
                self.gaps.count(cell, self.target);
                UNCOUNTED_MEMBERS
            }
            Gap::Unloaded { members } => {
                self.gaps.load(cell);
                members
            }
        };
        self.expected += members;
        self.spend(members)?;
        match self.strategy {
            // With enough members in hand the horizon is close, and all within it is worth having.
            Strategy::Nearest(count) if self.matches.len() < count => self.stop_at(count),
            Strategy::First(count) => self.stop_at(count),
            _ => Continue(()),
        }
    }

    fn stop_at(&self, count: usize) -> ControlFlow<Stop> {
        if self.matches.len() + self.expected >= count { Break(Stop::Enough) } else { Continue(()) }
    }

    fn spend(&mut self, work: usize) -> ControlFlow<Stop> {
        self.work += work;
        if self.work > MAX_WORK { Break(Stop::TooLarge) } else { Continue(()) }
    }
}

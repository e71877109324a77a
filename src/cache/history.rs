//! The latest invalidations and their places in the link's stream.
//!
//! A hit pipelined behind an unanswered command is taken at once, and stands only if its key
//! did not change before that command's reply.

use std::collections::VecDeque;

use super::{KeyHash, Position};

const REMEMBERED: usize = 512;

#[derive(Debug, Default)]
pub(super) struct History {
    invalidations: VecDeque<(Position, KeyHash)>,
    /// Nothing is known about earlier positions.
    known_from: Position,
}

impl History {
    /// The key changed after the reply at `position`, and before the next.
    pub fn record(&mut self, position: Position, hash: KeyHash) {
        if self.invalidations.len() == REMEMBERED
            && let Some((forgotten, _)) = self.invalidations.pop_front()
        {
            self.known_from = forgotten + 1;
        }
        self.invalidations.push_back((position, hash));
    }

    /// Anything may have changed after the reply at `position`.
    pub fn forget(&mut self, position: Position) {
        self.invalidations.clear();
        self.known_from = position + 1;
    }

    /// Whether values that were true at `from` are known to be true at `to`.
    pub fn unchanged(&self, keys: &[KeyHash], from: Position, to: Position) -> bool {
        let mut since =
            self.invalidations.iter().rev().take_while(|(position, _)| *position >= from);
        from >= self.known_from
            && !since.any(|(position, hash)| *position < to && keys.contains(hash))
    }
}

//! The last steps of a pipeline, while they are all reads. Nothing depends on them yet, so their
//! replies may be dropped and fetched again, which bounds what a client that stops reading costs.

use std::{collections::VecDeque, ops::Range};

use super::input::Offset;

#[derive(Debug, Default)]
pub struct Repeatable {
    /// How many steps come before them.
    ahead: usize,
    /// Where each starts in the client's bytes, and where the last ends.
    starts: VecDeque<Offset>,
    end: Offset,
}

impl Repeatable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Notes a read, and the places of the steps that it has added.
    pub fn add(&mut self, request: Range<Offset>, steps: Range<usize>) {
        if self.first(steps.start, request.start).is_none() {
            self.ahead = steps.start;
        }
        self.starts.extend(steps.map(|_| request.start));
        self.end = request.end;
    }

    /// The pipeline's first step has finished.
    #[inline]
    pub fn advance(&mut self) {
        match self.ahead.checked_sub(1) {
            Some(ahead) => self.ahead = ahead,
            None => drop(self.starts.pop_front()),
        }
    }

    /// The place and the offset of the first, unless anything has followed the last. The pipeline
    /// has so many `steps`, and has started the requests before `offset`.
    #[inline]
    pub fn first(&mut self, steps: usize, offset: Offset) -> Option<(usize, Offset)> {
        if (self.ahead + self.starts.len(), self.end) != (steps, offset) {
            self.starts.clear();
        }
        Some((self.ahead, *self.starts.front()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_repeatable_until_another_request_or_step_follows_them() {
        let reads = || {
            let mut reads = Repeatable::default();
            reads.add(10..20, 1..2);
            reads.add(20..30, 2..2);
            reads.add(30..40, 2..3);
            reads
        };
        assert_eq!(reads().first(3, 40), Some((1, 10)));
        assert_eq!((reads().first(3, 50), reads().first(4, 40)), (None, None));
        let mut later = reads();
        (0..2).for_each(|_| later.advance());
        assert_eq!(later.first(1, 40), Some((0, 30)));
    }
}

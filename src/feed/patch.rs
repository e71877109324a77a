//! What a GEOADD or a ZREM does to a geo set.

use crate::{
    geo::{Millis, Tiles, parse_position, score_of},
    resp::{Frame, Request, write},
};

/// Every sidecar applies a patch at once, so a larger write drops the tiles instead.
const MAX_REQUEST: usize = 128 * 1024;

const ADD: &[u8] = b"add";
/// With NX or XX, where only the keyspace event tells whether the member changed.
const MAYBE_ADD: &[u8] = b"add?";
const REMOVE: &[u8] = b"remove";

/// A RESP array: the kind, then each member's name and score. A removed member's is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch(pub(super) Vec<u8>);

impl Patch {
    /// `None` if the write may fail, or its effect cannot be told from its arguments.
    pub fn adding(request: &Request<'_>) -> Option<Self> {
        let is = |arg: &[u8], word: &str| arg.eq_ignore_ascii_case(word.as_bytes());
        let is_condition = |arg: &[u8]| is(arg, "nx") || is(arg, "xx");
        let options = || request.args_from(2).take_while(|arg| is_condition(arg) || is(arg, "ch"));
        let first = 2 + options().count();
        let members = request.count().checked_sub(first).filter(|args| args % 3 == 0)? / 3;
        let kind = match (options().filter(|arg| is_condition(arg)).count(), members) {
            (0, 1..) => ADD,
            (1, 1) => MAYBE_ADD,
            _ => return None,
        };
        let mut patch = Self::start(request, kind, members)?;
        for at in (first..request.count()).step_by(3) {
            let score = score_of(parse_position(request.arg(at), request.arg(at + 1))?)?;
            patch.push(request.arg(at + 2), &score.to_le_bytes());
        }
        Some(patch)
    }

    pub fn removing(request: &Request<'_>) -> Option<Self> {
        let members = request.count().checked_sub(2).filter(|members| *members > 0)?;
        let mut patch = Self::start(request, REMOVE, members)?;
        request.args_from(2).for_each(|name| patch.push(name, &[]));
        Some(patch)
    }

    fn start(request: &Request<'_>, kind: &[u8], members: usize) -> Option<Self> {
        (request.raw().len() <= MAX_REQUEST).then(|| {
            let mut bytes = Vec::with_capacity(request.raw().len());
            write::header(&mut bytes, b'*', 1 + 2 * members);
            write::bulk(&mut bytes, kind);
            Self(bytes)
        })
    }

    fn push(&mut self, name: &[u8], score: &[u8]) {
        write::bulk(&mut self.0, name);
        write::bulk(&mut self.0, score);
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        Frame(&self.0).items().filter_map(Frame::text)
    }

    /// The keyspace event that Redis sends if the write changes anything.
    pub(super) fn event(&self) -> &'static [u8] {
        if self.removes() { b"zrem" } else { b"zadd" }
    }

    pub fn removes(&self) -> bool {
        self.parts().next() == Some(REMOVE)
    }

    pub(super) fn is_conditional(&self) -> bool {
        self.parts().next() == Some(MAYBE_ADD)
    }

    /// Each member's name, and its new score unless it was removed.
    fn members(&self) -> impl Iterator<Item = (&[u8], Option<f64>)> {
        let mut parts = self.parts().skip(1);
        std::iter::from_fn(move || {
            Some((parts.next()?, parts.next()?.try_into().ok().map(f64::from_le_bytes)))
        })
    }

    pub fn apply(&self, tiles: &mut Tiles) {
        for (name, score) in self.members() {
            match score {
                Some(score) => tiles.set(name, score),
                None => tiles.remove(name),
            }
        }
    }

    /// Applies it, and tells whether that changed a fresh tile.
    pub fn changes(&self, tiles: &mut Tiles, now: Millis) -> bool {
        let scores = |tiles: &Tiles| -> Vec<_> {
            self.members().map(|(name, _)| tiles.score(name, now)).collect()
        };
        let before = scores(tiles);
        self.apply(tiles);
        scores(tiles) != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_whose_effect_is_certain_makes_a_patch() {
        for (line, is_certain) in [
            ("geoadd k 1 2 a 3 4 b", true),
            ("geoadd k CH xx 1 2 a", true),
            ("geoadd k nx 1 2 a 3 4 b", false),
            ("geoadd k nx xx 1 2 a", false),
            ("geoadd k 1 2 a 3 86 b", false),
            ("geoadd k 0x1 2 a", false),
            ("geoadd k 1 2", false),
            ("geoadd k", false),
            ("geoadd", false),
        ] {
            assert_eq!(Request::with_inline(line, Patch::adding).is_some(), is_certain, "{line}");
        }
    }
}

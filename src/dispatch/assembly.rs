//! A reply put together from pieces found in L1, with gaps for those that Redis has yet to send.

use bytes::Bytes;

use crate::{
    cache::Body,
    resp::{Output, write},
};

#[derive(Debug, Default)]
pub struct Assembly {
    bytes: Vec<u8>,
    /// Large pieces and gaps, with their places in `bytes`.
    inserts: Vec<(usize, Option<Bytes>)>,
}

impl Assembly {
    pub fn array(items: usize) -> Self {
        let mut bytes = Vec::with_capacity(items.min(64) * 128);
        write::header(&mut bytes, b'*', items);
        Self { bytes, inserts: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, body: Body<'_>) {
        match body {
            Body::Small(bytes) => self.bytes.extend_from_slice(bytes),
            Body::Large(bytes) => self.inserts.push((self.bytes.len(), Some(bytes.clone()))),
        }
    }

    pub fn push_gap(&mut self) {
        self.inserts.push((self.bytes.len(), None));
    }

    pub fn append(&mut self, other: Self) {
        let start = self.bytes.len();
        self.inserts.extend(other.inserts.into_iter().map(|(place, piece)| (start + place, piece)));
        self.bytes.extend_from_slice(&other.bytes);
    }

    pub fn write(&self, output: &mut Output, mut fillers: impl Iterator<Item = Bytes>) {
        let mut written = 0;
        for (place, piece) in &self.inserts {
            output.push(&self.bytes[written..*place]);
            output.push_shared(&piece.clone().or_else(|| fillers.next()).unwrap_or_default());
            written = *place;
        }
        output.push(&self.bytes[written..]);
    }
}

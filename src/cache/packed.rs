//! A key's only reply, in one allocation with its name.

use super::{Slot, Tag};
use crate::clock::Time;

/// Larger replies are handed out by reference instead of being copied under the shard's lock.
pub(super) const MAX_PACKED: usize = 32 * 1024;
const HEADER: usize = 16;
/// The expiry has 48 bits, which last for millennia.
const LATEST: u64 = u64::MAX >> 16;

#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub expires: Time,
    pub tag: Tag,
    /// Another command or protocol that Redis answered with the same bytes, as GET and MGET are.
    /// Without one, it equals `tag`.
    pub twin: Tag,
    pub key: &'a [u8],
    pub arguments: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Packed<'a> {
    pub fn new(slot: &Slot<'a>, body: &'a [u8], expires: Time) -> Self {
        let Slot { tag, key, arguments, .. } = *slot;
        Self { expires, tag, twin: tag, key, arguments, body }
    }

    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER>()?;
        let header = u128::from_le_bytes(*header);
        let (key, rest) = rest.split_at_checked((header as u16).into())?;
        let (arguments, body) = rest.split_at_checked(((header >> 16) as u16).into())?;
        let tag = (header >> 32) as u32;
        Some(Self {
            expires: Time((header >> 80) as u64),
            tag: Tag(tag),
            twin: Tag(tag ^ u32::from((header >> 64) as u16)),
            key,
            arguments,
            body,
        })
    }

    /// `None` if a part is too large.
    pub fn write(&self) -> Option<Box<[u8]>> {
        let short = |number: usize| u16::try_from(number).ok().map(u128::from);
        let header = short(self.key.len())?
            | short(self.arguments.len())? << 16
            | u128::from(self.tag.0) << 32
            | short((self.tag.0 ^ self.twin.0) as usize)? << 64
            | u128::from(self.expires.0.min(LATEST)) << 80;
        let parts = [&header.to_le_bytes(), self.key, self.arguments, self.body];
        (self.body.len() <= MAX_PACKED).then(|| parts.concat().into())
    }

    #[inline]
    pub fn answers(&self, slot: &Slot<'_>) -> bool {
        (self.tag == slot.tag || self.twin == slot.tag)
            && self.key == slot.key
            && self.arguments.len() == slot.arguments.len()
            && (slot.arguments.is_empty() || self.arguments == slot.arguments)
    }

    /// The two as one, if only their tags differ.
    pub fn joined_with(self, other: Self) -> Option<Self> {
        let alike = self.twin == self.tag
            && (self.key, self.arguments, self.body) == (other.key, other.arguments, other.body);
        alike.then_some(Self { twin: other.tag, expires: self.expires.min(other.expires), ..self })
    }
}

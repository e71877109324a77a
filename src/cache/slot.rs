//! What names one reply in L1.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, Hasher},
    sync::LazyLock,
};

use foldhash::fast::RandomState;

use crate::resp::Protocol;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Finds a key's entry. It never proves which key that is: entries keep the name too.
/// Like Redis's tracking, it ignores the db.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub(super) u64);

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let mut hasher = HASHER.build_hasher();
        hasher.write(key);
        Self(hasher.finish())
    }

    pub fn index_below(self, len: usize) -> usize {
        self.0 as usize % len
    }
}

/// The command, the protocol and the db of a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag(pub(super) u32);

impl Tag {
    const DB_SHIFT: u32 = 11;
    /// An id that no row of the command table has.
    pub const NO_COMMAND: u16 = (1 << (Self::DB_SHIFT - 1)) - 1;

    /// `None` for a db past two million, whose reads are then not kept.
    #[inline]
    pub fn new(command: u16, protocol: Protocol, db: u32) -> Option<Self> {
        let fits = command < 1 << (Self::DB_SHIFT - 1) && db < 1 << (32 - Self::DB_SHIFT);
        fits.then(|| Self(db << Self::DB_SHIFT | u32::from(command) << 1 | protocol as u32))
    }

    pub fn db(self) -> u32 {
        self.0 >> Self::DB_SHIFT
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Slot<'a> {
    pub hash: KeyHash,
    pub key: &'a [u8],
    pub tag: Tag,
    /// The read's other arguments, encoded so that different lists never look alike.
    pub arguments: &'a [u8],
}

impl<'a> Slot<'a> {
    #[inline]
    pub fn new(key: &'a [u8], tag: Tag, arguments: &'a [u8]) -> Self {
        Self { hash: KeyHash::of(key), key, tag, arguments }
    }

    pub(super) fn reply_hash(&self) -> u64 {
        HASHER.hash_one((self.hash, self.tag, self.arguments))
    }
}

pub(super) type Prehashed = BuildHasherDefault<PassThrough>;
pub(super) type PrehashedMap<K, V> = HashMap<K, V, Prehashed>;

/// For tables whose keys are hashes already.
#[derive(Default)]
pub(super) struct PassThrough(u64);

impl Hasher for PassThrough {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = KeyHash::of(bytes).0;
    }
}

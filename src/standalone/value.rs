//! The four types of value. Each knows its size without being walked.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use indexmap::IndexMap;

/// What an item costs beyond its bytes: its slot, spare slots and the allocator's rounding.
const LIST_ITEM: usize = 48;
const FIELD: usize = 112;
const MEMBER: usize = 144;
/// Redis keeps a hash in the order of insertion up to so many fields.
const ORDERED_FIELDS: usize = 512;

#[derive(Clone)]
pub(super) enum Value {
    String(Vec<u8>),
    Hash(Box<Hash>),
    List(Box<List>),
    ZSet(Box<ZSet>),
}

impl Value {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::String(_) => "string",
            Self::Hash(_) => "hash",
            Self::List(_) => "list",
            Self::ZSet(_) => "zset",
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::String(string) => string.len(),
            Self::Hash(hash) => size_of::<Hash>() + hash.bytes,
            Self::List(list) => size_of::<List>() + list.bytes,
            Self::ZSet(set) => size_of::<ZSet>() + set.bytes,
        }
    }

    /// A collection with no items does not exist.
    pub fn is_gone(&self) -> bool {
        match self {
            Self::String(_) => false,
            Self::Hash(hash) => hash.fields.is_empty(),
            Self::List(list) => list.items.is_empty(),
            Self::ZSet(set) => set.scores.is_empty(),
        }
    }
}

pub(super) trait Type: Default {
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
    fn into_value(self) -> Value;
}

macro_rules! types {
    ($($variant:ident: $type:ty),*) => {$(
        impl Type for $type {
            fn of(value: &Value) -> Option<&Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }
            fn of_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }
            fn into_value(self) -> Value {
                Value::$variant(self.into())
            }
        }
    )*};
}
types!(String: Vec<u8>, Hash: Hash, List: List, ZSet: ZSet);

#[derive(Clone, Default)]
pub(super) struct Hash {
    fields: IndexMap<Box<[u8]>, Box<[u8]>>,
    bytes: usize,
}

impl Hash {
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        self.fields.get(field).map(|value| &**value)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.fields.iter().map(|(field, value)| (&**field, &**value))
    }

    /// Whether the field is new.
    pub fn set(&mut self, field: &[u8], value: &[u8]) -> bool {
        let old = self.fields.insert(field.into(), value.into());
        self.bytes += FIELD + field.len() + value.len();
        self.bytes -= old.as_ref().map_or(0, |old| FIELD + field.len() + old.len());
        old.is_none()
    }

    pub fn remove(&mut self, field: &[u8]) -> Option<Box<[u8]>> {
        let old = match self.fields.len() <= ORDERED_FIELDS {
            true => self.fields.shift_remove(field),
            false => self.fields.swap_remove(field),
        }?;
        self.bytes -= FIELD + field.len() + old.len();
        Some(old)
    }
}

#[derive(Clone, Default)]
pub(super) struct List {
    items: VecDeque<Box<[u8]>>,
    bytes: usize,
}

impl List {
    pub fn items(&self) -> &VecDeque<Box<[u8]>> {
        &self.items
    }

    pub fn insert(&mut self, at: usize, item: &[u8]) {
        self.bytes += LIST_ITEM + item.len();
        self.items.insert(at, item.into());
    }

    pub fn replace(&mut self, at: usize, item: &[u8]) {
        self.bytes = self.bytes + item.len() - self.items[at].len();
        self.items[at] = item.into();
    }

    pub fn take(&mut self, range: Range<usize>) -> Vec<Box<[u8]>> {
        let taken: Vec<_> = self.items.drain(range).collect();
        self.bytes -= taken.iter().map(|item| LIST_ITEM + item.len()).sum::<usize>();
        taken
    }

    /// `places` are in order.
    pub fn remove_at(&mut self, places: &[usize]) {
        self.bytes -= places.iter().map(|&at| LIST_ITEM + self.items[at].len()).sum::<usize>();
        let mut keeps = (0..).map(|at| places.binary_search(&at).is_err());
        self.items.retain(|_| keeps.next() == Some(true));
    }
}

#[derive(Clone, Default)]
pub(super) struct ZSet {
    scores: HashMap<Arc<[u8]>, f64>,
    ordered: BTreeSet<(i64, Arc<[u8]>)>,
    bytes: usize,
}

impl ZSet {
    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn score(&self, name: &[u8]) -> Option<f64> {
        self.scores.get(name).copied()
    }

    pub fn set(&mut self, name: &[u8], score: f64) {
        self.remove(name);
        self.bytes += MEMBER + name.len();
        let name = Arc::<[u8]>::from(name);
        self.ordered.insert((sortable(score), Arc::clone(&name)));
        self.scores.insert(name, score);
    }

    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some((name, score)) = self.scores.remove_entry(name) else { return false };
        self.bytes -= MEMBER + name.len();
        self.ordered.remove(&(sortable(score), name))
    }

    /// The members with scores from `min` to `max`, both included, in order.
    pub fn between(&self, min: f64, max: f64) -> impl DoubleEndedIterator<Item = (&[u8], f64)> {
        let (start, end) = (sortable(min), sortable(max) + 1);
        let range = self.ordered.range((start, Arc::default())..(end.max(start), Arc::default()));
        range.map(|(score, name)| (&**name, f64::from_bits(flip(*score) as u64)))
    }
}

/// An integer that sorts as the score does. Adding zero makes -0 into 0.
fn sortable(score: f64) -> i64 {
    flip((score + 0.0).to_bits() as i64)
}

fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

//! A read that L1 may answer, and the slots that its reply takes there.

use smallvec::SmallVec;

use crate::{
    cache::{Slot, Tag},
    command::{Command, Keys, Reading},
    resp::{Protocol, Request, Shape},
};

/// One reply that depends on several keys leaves a note of the whole request under each.
const MAX_JOINT_KEYS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Read<'a> {
    pub request: Request<'a>,
    pub command: &'static Command,
    pub reading: Reading,
    pub protocol: Protocol,
    pub tag: Tag,
}

impl<'a> Read<'a> {
    /// `None` if L1 cannot keep it after all, as when it has no key.
    #[inline]
    pub fn new(
        request: Request<'a>,
        command: &'static Command,
        reading: Reading,
        protocol: Protocol,
        db: u32,
    ) -> Option<Self> {
        let read =
            Self { request, command, reading, protocol, tag: Tag::new(command.id, protocol, db)? };
        let fits = match reading {
            _ if read.has_one_key() => request.count() > 1,
            Reading::PerKey => request.count() > 1,
            _ => (1..=MAX_JOINT_KEYS).contains(&command.keys.places(&request).count()),
        };
        fits.then_some(read)
    }

    /// A slot for each key, with the key's place among the arguments.
    ///
    /// Read per key, each holds that key's item. Otherwise the first holds the reply, which is good
    /// only while the others hold their empty notes: a write to any of the keys removes one.
    #[inline]
    pub fn slots(&self) -> smallvec::IntoIter<[(usize, Slot<'a>); 1]> {
        let Self { request, tag, .. } = *self;
        let (arguments, per_key) = (self.arguments(), self.reading == Reading::PerKey);
        let slot = |place| (place, Slot::new(request.arg(place), tag, arguments));
        if self.has_one_key() {
            return SmallVec::from_buf([slot(1)]).into_iter();
        }
        let mut places = self.command.keys.places(&request);
        let first = places.next();
        let repeats_first = |&place: &usize| {
            !per_key && first.is_some_and(|first| request.arg(first) == request.arg(place))
        };
        let others = places.filter(|place| !repeats_first(place));
        let mut slots = SmallVec::with_capacity(request.count() - 1);
        slots.extend(first.into_iter().chain(others).map(slot));
        slots.into_iter()
    }

    /// The end of the request that tells its reply from the key's others.
    pub(super) fn arguments(&self) -> &'a [u8] {
        match self.reading {
            Reading::PerKey => &[],
            _ => self.request.encoded_after(usize::from(self.has_one_key())),
        }
    }

    /// How many hits or misses it makes.
    pub fn counts_as(&self) -> usize {
        if self.reading == Reading::PerKey { self.request.count() - 1 } else { 1 }
    }

    pub fn shape(&self) -> Shape {
        self.command.shape_of(&self.request)
    }

    /// Whether its command always has just one key, which comes first.
    #[inline]
    pub fn has_one_key(&self) -> bool {
        self.command.keys == Keys::Fixed { first: 1, count: 1 }
    }
}

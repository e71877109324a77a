//! One client's requests that are under way in a cluster, and which may join them.

use std::{collections::VecDeque, mem::take};

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{merge, parcel::Parcel};
use crate::{
    command::{Command, Kind, Merge, Spread, lookup},
    resp::{Frame, Output, Request, RequestLimits, RequestScanner, write},
    upstream::{KeySlot, NodeId, slot_of},
};

const MAX_ERRANDS: usize = 512;
/// Beyond this, further requests wait in the client's own buffer.
const MAX_BYTES: usize = 2 * 1024 * 1024;
const KEPT_ERRANDS: usize = 4;

/// One request or transaction, and the parcels that carry it.
pub struct Errand {
    pub parcels: SmallVec<[Parcel; 1]>,
    /// For one that is split: how its replies merge, and the parcel of each key.
    split: Option<(Merge, Vec<u16>)>,
    pub may_block: bool,
}

impl Errand {
    pub fn whole(parcel: Parcel, kind: Kind) -> Self {
        Self { parcels: smallvec![parcel], split: None, may_block: kind == Kind::Blocking }
    }

    /// Redis refuses keys of different slots even when it owns them all.
    pub fn split(command: &Command, request: &Request<'_>, width: usize, merge: Merge) -> Self {
        let mut shares: Vec<(KeySlot, SmallVec<[&[u8]; 3]>)> = Vec::new();
        let mut share_of_slot = HashMap::default();
        let mut share_of_key = Vec::with_capacity(request.count() / width);
        for place in (1..request.count()).step_by(width) {
            let slot = slot_of(request.arg(place));
            let share = *share_of_slot.entry(slot).or_insert_with(|| {
                shares.push((slot, smallvec![request.arg(0)]));
                shares.len() - 1
            });
            shares[share].1.extend(request.args_from(place).take(width));
            share_of_key.push(share as u16);
        }
        if shares.len() < 2 {
            return Self::whole(Parcel::of(command, request), command.kind);
        }
        let parcel = |(slot, args): &(KeySlot, SmallVec<[&[u8]; 3]>)| {
            Parcel::like(command, request, write::encoded(args), Some(*slot))
        };
        let (parcels, split) = (shares.iter().map(parcel).collect(), Some((merge, share_of_key)));
        Self { parcels, split, may_block: false }
    }

    /// A whole MULTI to EXEC block, if it needs no more than one slot.
    pub fn transaction(block: &[u8]) -> Option<Self> {
        let (mut count, mut slot, mut fits) = (0, None, true);
        RequestScanner::for_each(block, RequestLimits::NONE, |request, _| {
            let command = lookup(request);
            let own = command.routing_key(request).map(slot_of);
            (count, slot) = (count + 1, slot.or(own));
            fits = (own.is_none() || own == slot)
                && matches!(command.spread(request), Spread::One | Spread::Split { .. });
            fits
        });
        let plain = Parcel::plain(Bytes::copy_from_slice(block), 0);
        fits.then(|| Self::whole(Parcel { count, slot, writes: true, ..plain }, Kind::Multi))
    }

    pub fn has_bounced(&self) -> bool {
        self.parcels.iter().any(|parcel| parcel.bounce().is_some())
    }

    pub fn answer(&self, output: &mut Output) {
        let replies = self.parcels.iter().flat_map(|parcel| &parcel.replies);
        match &self.split {
            None => replies.for_each(|reply| output.push_shared(reply)),
            Some(_) if let Some(cause) = self.partial_failure() => {
                let text =
                    format!("the command ran for only some of its slots; for another: {cause}");
                output.push(&write::refusal(text));
            }
            Some((merge, share_of_key)) => {
                merge::write(*merge, &replies.cloned().collect::<Vec<_>>(), share_of_key, output)
            }
        }
    }

    /// The sidecar's own errors say that a command did not run, which is true of their part alone.
    fn partial_failure(&self) -> Option<String> {
        let replies =
            || self.parcels.iter().flat_map(|parcel| &parcel.replies).map(|one| Frame(one));
        let error = replies().find(|reply| reply.is_error())?.lossy_text();
        let (_, cause) = error.split_once(" nearside: ")?;
        (!self.only_reads() && !replies().all(Frame::is_error)).then(|| cause.to_owned())
    }

    /// The one slot and node that it needs, unless it is split.
    fn place(&self) -> Option<(Option<KeySlot>, NodeId)> {
        if let [only] = &self.parcels[..] { Some((only.slot, only.node)) } else { None }
    }

    pub fn only_reads(&self) -> bool {
        self.parcels[0].only_reads
    }

    fn has_keys(&self) -> bool {
        self.parcels[0].slot.is_some()
    }

    fn size(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.requests.len()).sum()
    }
}

#[derive(Default)]
pub struct Flight {
    errands: VecDeque<Errand>,
    bytes: usize,
    // What holds for every errand since the flight was last empty.
    place: Option<(Option<KeySlot>, NodeId)>,
    only_reads: bool,
    have_keys: bool,
    /// Kept only for parallel writes.
    node_of_slot: HashMap<Option<KeySlot>, NodeId>,
}

impl Flight {
    pub fn len(&self) -> usize {
        self.errands.len()
    }

    pub fn is_empty(&self) -> bool {
        self.errands.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.errands.len() >= MAX_ERRANDS || self.bytes >= MAX_BYTES || self.is_blocked()
    }

    pub fn is_blocked(&self) -> bool {
        self.errands.front().is_some_and(|errand| errand.may_block)
    }

    /// A write shares the flight only with requests for its own slot. Another slot's could run
    /// first: on another node, or on the same one if this write is redirected.
    pub fn admits(&self, errand: &Errand, parallel_writes: bool) -> bool {
        let keeps_its_node = |parcel: &Parcel| {
            self.node_of_slot.get(&parcel.slot).is_none_or(|node| *node == parcel.node)
        };
        let is_parallel = || parallel_writes && self.have_keys && errand.has_keys();
        self.is_empty()
            || !errand.may_block
                && ((self.only_reads && errand.only_reads())
                    || (self.place.is_some() && self.place == errand.place())
                    || (is_parallel() && errand.parcels.iter().all(keeps_its_node)))
    }

    pub fn push(&mut self, errand: Errand, parallel_writes: bool) {
        if self.is_empty() {
            (self.place, self.only_reads, self.have_keys) = (errand.place(), true, true);
        }
        self.place.take_if(|place| Some(*place) != errand.place());
        self.only_reads &= errand.only_reads();
        self.have_keys &= errand.has_keys();
        if parallel_writes {
            self.node_of_slot.extend(errand.parcels.iter().map(|one| (one.slot, one.node)));
        }
        self.bytes += errand.size();
        self.errands.push_back(errand);
    }

    pub fn front(&mut self) -> Option<&mut Errand> {
        self.errands.front_mut()
    }

    pub fn pop(&mut self) -> Option<Errand> {
        let errand = self.errands.pop_front()?;
        self.bytes -= errand.size();
        if self.is_empty() {
            self.errands.shrink_to(KEPT_ERRANDS);
            self.node_of_slot = HashMap::default();
        }
        Some(errand)
    }

    pub fn take(&mut self) -> Vec<Errand> {
        take(self).errands.into()
    }
}

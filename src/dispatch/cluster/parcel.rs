//! What goes to one node as a unit: a request, one slot's share of a request, or a transaction.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::{
    cache::KeyHash,
    command::{Command, lookup},
    resp::{Frame, Request, RequestLimits, RequestScanner},
    topology::Redirect,
    upstream::{KeySlot, NodeId, slot_of},
};

#[derive(Clone)]
pub struct Parcel {
    /// Kept until they are answered, in case they must go elsewhere.
    pub requests: Bytes,
    pub count: usize,
    pub slot: Option<KeySlot>,
    pub node: NodeId,
    pub is_asking: bool,
    pub only_reads: bool,
    pub writes: bool,
    pub runs_a_script: bool,
    pub replies: SmallVec<[Bytes; 1]>,
}

/// Why a node did not run a parcel.
pub enum Bounce {
    Redirect(Redirect),
    /// Some of its keys have moved, and some have not.
    TryAgain,
}

impl Parcel {
    /// Its node is chosen later.
    pub fn of(command: &Command, request: &Request<'_>) -> Self {
        let slot = command.routing_key(request).map(slot_of);
        Self::like(command, request, Bytes::copy_from_slice(request.raw()), slot)
    }

    /// Another form of `request`.
    pub fn like(
        command: &Command,
        request: &Request<'_>,
        requests: Bytes,
        slot: Option<KeySlot>,
    ) -> Self {
        let only_reads = command.only_reads(request);
        Self {
            slot,
            only_reads,
            writes: command.kind_of(request).writes() || (slot.is_some() && !only_reads),
            runs_a_script: command.runs_a_script(),
            ..Self::plain(requests, 0)
        }
    }

    /// One request, of which nothing is known.
    pub fn plain(requests: Bytes, node: NodeId) -> Self {
        let (slot, is_asking, only_reads, writes, runs_a_script, replies) = Default::default();
        Self {
            requests,
            count: 1,
            slot,
            node,
            is_asking,
            only_reads,
            writes,
            runs_a_script,
            replies,
        }
    }

    pub fn reply_size(&self) -> usize {
        self.replies.iter().map(Bytes::len).sum()
    }

    pub fn last_reply(&self) -> Bytes {
        self.replies.last().cloned().unwrap_or_default()
    }

    /// A transaction with one redirect in it runs nothing.
    #[inline]
    pub fn bounce(&self) -> Option<Bounce> {
        self.replies.iter().filter(|reply| Frame(reply).is_error()).find_map(|reply| {
            let must_wait = Frame(reply).is_error_starting("TRYAGAIN");
            Redirect::in_reply(reply)
                .map(Bounce::Redirect)
                .or(must_wait.then_some(Bounce::TryAgain))
        })
    }

    pub fn fail(&mut self, error: Bytes) {
        self.replies = std::iter::repeat_n(error, self.count).collect();
    }

    pub fn keys(&self) -> Vec<KeyHash> {
        let mut keys = Vec::new();
        RequestScanner::for_each(&self.requests, RequestLimits::NONE, |request, _| {
            let command = lookup(request);
            let named = command.routing_key(request).into_iter().chain(command.keys.of(request));
            keys.extend(named.map(KeyHash::of));
            true
        });
        keys
    }
}

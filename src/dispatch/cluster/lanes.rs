//! All that one client has open in a cluster.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;

use super::{
    Lost,
    flight::Errand,
    lane::{Identity, Lane},
    parcel::Parcel,
    pubsub::Subscriber,
    transaction::{Transaction, Watch},
};
use crate::{
    clock::Time,
    dispatch::{Services, session::Session},
    fill::leases::Holder,
    topology::Topology,
    upstream::{KeySlot, Link, Node, NodeId, slot_of},
};

pub struct Lanes {
    pub identity: Identity,
    pub watch: Option<Watch>,
    pub transaction: Option<Transaction>,
    pub subscriber: Option<Box<Subscriber>>,
    /// A lane that took writes is gone, so WAIT cannot vouch for them.
    pub has_lost_writes: bool,
    /// Reads that must be sent again, ahead of any new request.
    pub postponed: VecDeque<Errand>,
    /// By node.
    lanes: Vec<Option<Box<Lane>>>,
}

impl Lanes {
    /// Carries on for a session that has nothing under way.
    pub fn succeeding(session: &Session) -> Box<Self> {
        let client = &session.client;
        let identity = Identity {
            services: Arc::clone(&session.services),
            holder: session.leasing.as_ref().map(|leasing| Arc::clone(&leasing.holder)),
            arrival: client.arrival,
            credentials: client.user.as_ref().and_then(|user| user.credentials().cloned()),
            profile: client.profile.clone(),
        };
        let mut first = Lane::unauthenticated(&identity, &session.node);
        first.session.client.user.clone_from(&client.user);
        let (watch, transaction, subscriber, has_lost_writes, postponed, lanes) =
            Default::default();
        let mut lanes =
            Self { identity, watch, transaction, subscriber, has_lost_writes, postponed, lanes };
        *lanes.place(session.node.id()) = Some(first);
        Box::new(lanes)
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.identity.services.topology
    }

    /// Moves on to new settings, unless a lease taken under the old ones is held.
    pub fn renew(&mut self, services: Arc<Services>) {
        if self.identity.holder.as_ref().is_some_and(|holder| holder.holds_a_lease(Time::now())) {
            return;
        }
        self.identity.holder = services.leases.clone().map(Holder::new);
        self.identity.services = services;
        self.lanes.iter_mut().flatten().for_each(|lane| lane.renew(&self.identity));
    }

    /// The link whose part of L1 may answer for a key.
    #[inline]
    pub fn link_of(&self, key: &[u8], now: Time) -> Option<&Arc<Link>> {
        let owner = self.topology().slots().owner(slot_of(key))?;
        let session = &self.lanes.get(usize::from(owner))?.as_ref()?.session;
        let link = session.client.user.as_ref()?.link();
        (link.is_trusted(now) && !session.node.is_retired()).then_some(link)
    }

    /// Opens the lane to the slot's owner, or with no slot, to the node for commands with no key.
    #[inline]
    pub fn open_for(&mut self, slot: Option<KeySlot>) -> NodeId {
        let topology = self.topology();
        let is_open = |id: &NodeId| self.find(*id).is_some_and(|lane| !lane.is_spent());
        let shard = match slot {
            Some(slot) => match topology.slots().owner(slot).filter(is_open) {
                Some(id) => return id,
                None => topology.shard_of_slot(slot),
            },
            None => topology.home(),
        };
        self.open(&shard.node)
    }

    /// Gives each of its parcels the node that owns its slot now.
    pub fn address(&mut self, errand: &mut Errand) {
        errand.parcels.iter_mut().for_each(|parcel| parcel.node = self.open_for(parcel.slot));
    }

    pub fn open(&mut self, node: &Arc<Node>) -> NodeId {
        let id = node.id();
        if self.find(id).is_none_or(Lane::is_spent) && self.transacting_on() != Some(id) {
            let new = Lane::open(&self.identity, node);
            let old = self.place(id).replace(new);
            self.has_lost_writes |= old.is_some_and(|old| old.has_written);
        }
        id
    }

    fn place(&mut self, id: NodeId) -> &mut Option<Box<Lane>> {
        let index = usize::from(id);
        if self.lanes.len() <= index {
            self.lanes.resize_with(index + 1, || None);
        }
        &mut self.lanes[index]
    }

    fn find(&self, id: NodeId) -> Option<&Lane> {
        self.lanes.get(usize::from(id))?.as_deref()
    }

    pub fn lane(&mut self, id: NodeId) -> Result<&mut Lane, Lost> {
        self.lanes.get_mut(usize::from(id)).and_then(Option::as_deref_mut).ok_or(Lost)
    }

    pub fn all(&mut self) -> (&Identity, impl Iterator<Item = &mut Lane>) {
        (&self.identity, self.lanes.iter_mut().flatten().map(|lane| &mut **lane))
    }

    /// The lane that holds the client's WATCH or MULTI.
    pub fn transacting_on(&self) -> Option<NodeId> {
        let watching = self.watch.as_ref().map(|watch| watch.node);
        self.transaction.as_ref().map(Transaction::node).or(watching)
    }

    /// Lets every lane do its work, having shown it to `prepare`.
    pub fn poll(&mut self, cx: &mut Context<'_>, prepare: impl Fn(&mut Lane)) -> Result<(), Lost> {
        for lane in self.lanes.iter_mut().flatten().filter(|lane| lane.is_active()) {
            prepare(lane);
            lane.poll(cx);
        }
        match self.transacting_on().and_then(|id| self.find(id)) {
            Some(lane) if lane.is_closed() && !lane.owes_replies() => Err(Lost),
            _ => Ok(()),
        }
    }

    pub fn send(&mut self, parcel: &mut Parcel) -> Result<(), Lost> {
        parcel.replies.clear();
        let lane = self.lane(parcel.node)?;
        lane.has_written |= parcel.writes;
        lane.send(&parcel.requests, parcel.count);
        Ok(())
    }

    /// Takes the parcel's replies, which must be the next that its lane owes.
    pub fn receive(&mut self, cx: &mut Context<'_>, parcel: &mut Parcel) -> Poll<Result<(), Lost>> {
        while parcel.replies.len() < parcel.count {
            let reply = ready!(self.lane(parcel.node)?.reply(cx))?;
            parcel.replies.push(reply);
        }
        Poll::Ready(Ok(()))
    }

    /// Waits for the replies to parcels that have been sent. No read among them waits for a lease.
    pub async fn await_replies(&mut self, parcels: &mut [Parcel]) -> Result<(), Lost> {
        let mut done = 0;
        poll_fn(|cx| {
            self.poll(cx, |lane| lane.set_followed(true, true))?;
            while let Some(parcel) = parcels.get_mut(done) {
                ready!(self.receive(cx, parcel))?;
                done += 1;
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Sends each parcel to its node, and waits for the replies, which may be redirects.
    pub async fn exchange(&mut self, parcels: &mut [Parcel]) -> Result<(), Lost> {
        for parcel in &mut *parcels {
            self.lane(parcel.node)?.session.is_asking = parcel.is_asking;
            self.send(parcel)?;
        }
        self.await_replies(parcels).await?;
        self.all().1.for_each(|lane| lane.session.is_asking = false);
        Ok(())
    }

    /// One node's reply to one request.
    pub async fn call(&mut self, node: NodeId, request: impl Into<Bytes>) -> Result<Bytes, Lost> {
        let mut parcels = [Parcel::plain(request.into(), node)];
        self.exchange(&mut parcels).await?;
        Ok(parcels[0].last_reply())
    }
}

//! WATCH, and a transaction that arrives a command at a time.
//!
//! Each command goes to a node at once, so that the client gets Redis's own errors. The commands are
//! also kept, to run elsewhere if that node turns out to be the wrong one.

use bytes::Bytes;

use super::{CROSSSLOT, Lost, job::Job, lanes::Lanes, parcel::Parcel};
use crate::{
    command::{Kind, Spread},
    resp::{Frame, Shape, downgrade, write},
    topology::Redirect,
    upstream::{KeySlot, NodeId},
};

const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const DISCARD: &[u8] = b"*1\r\n$7\r\nDISCARD\r\n";
const ABORTED: &[u8] = b"-EXECABORT Transaction discarded because of previous errors.\r\n";

pub struct Watch {
    pub node: NodeId,
    slot: Option<KeySlot>,
    is_asking: bool,
    is_broken: bool,
}

pub struct Transaction {
    node: NodeId,
    slot: Option<KeySlot>,
    /// From MULTI on.
    requests: Vec<u8>,
    count: usize,
    /// How many of them name a key.
    keyed: usize,
    has_bounced: bool,
    /// The reply to EXEC, if it must not run.
    verdict: Option<&'static [u8]>,
}

impl Transaction {
    pub fn node(&self) -> NodeId {
        self.node
    }

    fn keep(&mut self, job: &Job) {
        self.requests.extend_from_slice(&job.parcel.requests);
        self.count += 1;
        self.keyed += usize::from(job.parcel.slot.is_some());
    }

    fn parcel(&self) -> Parcel {
        let plain = Parcel::plain(Bytes::copy_from_slice(&self.requests), self.node);
        Parcel { count: self.count, slot: self.slot, writes: true, ..plain }
    }
}

impl Lanes {
    /// All watched keys and the transaction must share a slot. Two slots on one node could part at
    /// any moment, and the node would then miss a change.
    pub async fn watch(&mut self, job: Job) -> Result<Bytes, Lost> {
        let mut parcels = [job.parcel];
        match &self.watch {
            Some(watch) if parcels[0].slot.is_some_and(|slot| Some(slot) != watch.slot) => {
                return Ok(Bytes::from_static(CROSSSLOT));
            }
            Some(watch) => {
                (parcels[0].node, parcels[0].is_asking) = (watch.node, watch.is_asking);
                self.exchange(&mut parcels).await?;
                // The keys are on two nodes, so this attempt must fail at EXEC.
                if parcels[0].bounce().is_some() {
                    self.watch.iter_mut().for_each(|watch| watch.is_broken = true);
                    return Ok(Bytes::from_static(write::OK));
                }
            }
            None => {
                parcels[0] = self.deliver(parcels[0].clone()).await?;
                let Parcel { node, slot, is_asking, .. } = parcels[0];
                if parcels[0].last_reply() == write::OK {
                    self.watch = Some(Watch { node, slot, is_asking, is_broken: false });
                }
            }
        }
        self.reply_or_loss(&parcels[0])
    }

    pub async fn unwatch(&mut self, job: Job) -> Result<Bytes, Lost> {
        let node = self.transacting_on().unwrap_or_else(|| self.open_for(None));
        let reply = self.call(node, job.request()).await?;
        self.watch.take_if(|_| reply == write::OK);
        Ok(reply)
    }

    pub async fn begin_transaction(&mut self, job: Job) -> Result<Bytes, Lost> {
        let (node, slot, is_asking) = match &self.watch {
            Some(watch) => (watch.node, watch.slot, watch.is_asking),
            None => (self.open_for(None), None, false),
        };
        let mut parcels = [Parcel { node, is_asking, ..job.parcel.clone() }];
        self.exchange(&mut parcels).await?;
        if parcels[0].last_reply() == write::OK {
            let (requests, count, keyed, has_bounced, verdict) = Default::default();
            let transaction =
                Transaction { node, slot, requests, count, keyed, has_bounced, verdict };
            self.transaction.insert(transaction).keep(&job);
        }
        self.reply_or_loss(&parcels[0])
    }

    /// What follows a WATCH or MULTI that never reached Redis must not run as if it had.
    fn reply_or_loss(&mut self, parcel: &Parcel) -> Result<Bytes, Lost> {
        if self.lane(parcel.node)?.is_closed() { Err(Lost) } else { Ok(parcel.last_reply()) }
    }

    pub async fn continue_transaction(&mut self, job: Job) -> Result<Bytes, Lost> {
        let transaction = self.transaction.as_mut().ok_or(Lost)?;
        let (node, is_bare) = (transaction.node, job.args.len() == 1);
        let changes_the_connection = job.configures
            || matches!(job.kind, Kind::Subscribe(_) | Kind::Unsubscribe(_) | Kind::Takeover);
        match job.kind {
            Kind::Exec => self.execute(job).await,
            Kind::Discard if is_bare => {
                let reply = self.call(node, job.request()).await?;
                if reply == write::OK {
                    (self.transaction, self.watch) = (None, None);
                }
                Ok(reply)
            }
            // Redis refuses these and carries on.
            Kind::Multi | Kind::Watch => {
                let mut parcels = [Parcel::plain(job.request(), node)];
                self.exchange(&mut parcels).await?;
                self.transaction.as_mut().ok_or(Lost)?.has_bounced |= parcels[0].bounce().is_some();
                Ok(match parcels[0].bounce() {
                    Some(_) => write::error("ERR WATCH inside MULTI is not allowed"),
                    None => parcels[0].last_reply(),
                })
            }
            _ if changes_the_connection
                || matches!(job.spread, Spread::Refused | Spread::Layout(_)) =>
            {
                transaction.verdict = Some(ABORTED);
                Ok(write::refusal("a transaction in a cluster cannot hold this command"))
            }
            _ => self.enqueue(job).await,
        }
    }

    async fn enqueue(&mut self, job: Job) -> Result<Bytes, Lost> {
        if job.parcel.slot.is_some()
            && self.transaction.as_ref().is_some_and(|one| one.slot.is_none())
        {
            self.move_transaction(job.parcel.slot).await?;
        }
        let limit = self.identity.services.limits.unread_pipeline;
        let transaction = self.transaction.as_mut().ok_or(Lost)?;
        if transaction.requests.len() + job.parcel.requests.len() > limit {
            transaction.verdict = Some(ABORTED);
            let text = format!("the transaction is over {limit} bytes (limits.unread_pipeline)");
            return Ok(write::refusal(text));
        }
        transaction.keep(&job);
        let is_crossed = job.parcel.slot.is_some_and(|slot| Some(slot) != transaction.slot)
            || matches!(job.spread, Spread::Everywhere(_) | Spread::Scan);
        let mut parcels = [Parcel { node: transaction.node, ..job.parcel }];
        self.exchange(&mut parcels).await?;

        let (transaction, [parcel]) = (self.transaction.as_mut().ok_or(Lost)?, parcels);
        let has_bounced = parcel.bounce().is_some();
        transaction.has_bounced |= has_bounced;
        if Frame(&parcel.last_reply()).is_error() && !has_bounced {
            transaction.verdict = Some(ABORTED);
            return Ok(parcel.last_reply());
        }
        transaction.verdict = transaction.verdict.or(is_crossed.then_some(CROSSSLOT));
        Ok(Bytes::from_static(write::QUEUED))
    }

    /// Its first key has shown where it belongs.
    async fn move_transaction(&mut self, slot: Option<KeySlot>) -> Result<(), Lost> {
        let owner = self.open_for(slot);
        let transaction = self.transaction.as_mut().ok_or(Lost)?;
        let last = std::mem::replace(&mut transaction.node, owner);
        transaction.slot = slot;
        if owner == last {
            return Ok(());
        }
        let mut parcels = [Parcel::plain(DISCARD.into(), last), transaction.parcel()];
        self.exchange(&mut parcels).await?;
        let has_moved = parcels.iter().all(|parcel| parcel.replies[0] == write::OK);
        has_moved.then_some(()).ok_or(Lost)
    }

    /// WATCH has followed ASK, and that node would now take any key of the slot, even one that is
    /// still on the owner. So the commands are queued there too, where each must get ASK.
    async fn have_keys_left_their_owner(&mut self) -> Result<bool, Lost> {
        let transaction = self.transaction.as_ref().ok_or(Lost)?;
        let (mut rehearsal, keyed) = (transaction.parcel(), transaction.keyed);
        let owner = self.open_for(rehearsal.slot);
        if owner == rehearsal.node {
            return Ok(true);
        }
        // From behind its MULTI, which is as long in any letter case.
        rehearsal.requests = [&rehearsal.requests[MULTI.len()..], DISCARD].concat().into();
        let mut parcels = [Parcel { node: owner, writes: false, ..rehearsal }];
        // Were MULTI refused there, the commands behind it would run.
        if self.call(owner, MULTI).await? != write::OK {
            return Ok(false);
        }
        self.exchange(&mut parcels).await?;
        let redirects = parcels[0].replies.iter().filter_map(|reply| Redirect::in_reply(reply));
        Ok(redirects.filter(|redirect| redirect.is_ask).count() == keyed)
    }

    async fn execute(&mut self, job: Job) -> Result<Bytes, Lost> {
        let is_broken = match self.watch {
            Some(Watch { is_asking: true, is_broken: false, .. }) => {
                !self.have_keys_left_their_owner().await?
            }
            Some(Watch { is_broken, .. }) => is_broken,
            None => false,
        };
        let transaction = self.transaction.as_ref().ok_or(Lost)?;
        let is_runnable = transaction.verdict.is_none() && !transaction.has_bounced && !is_broken;
        let ending = if is_runnable { job.request() } else { DISCARD.into() };
        let mut parcels = [Parcel { writes: true, ..Parcel::plain(ending, transaction.node) }];
        self.exchange(&mut parcels).await?;
        let (mut transaction, watch) = (self.transaction.take().ok_or(Lost)?, self.watch.take());
        let reply = parcels[0].last_reply();
        match (transaction.verdict, watch) {
            _ if is_runnable && parcels[0].bounce().is_none() => Ok(reply),
            _ if !is_runnable && reply != write::OK => Err(Lost),
            (Some(verdict), _) => Ok(Bytes::from_static(verdict)),
            // No other node can tell whether the watched keys have changed, so they count as changed.
            (None, Some(_)) => {
                let null = Bytes::from_static(b"_\r\n");
                Ok(downgrade(null, Shape::NullArray, self.identity.profile.protocol))
            }
            (None, None) => {
                transaction.keep(&job);
                Ok(self.deliver(transaction.parcel()).await?.last_reply())
            }
        }
    }
}

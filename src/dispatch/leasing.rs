//! Chooses the way for a request that writes cache keys.

use std::sync::Arc;

use super::{
    fills::{self, Sent, fill_length, preparation, writes_of},
    forward::shareable_transaction,
    input::{Incoming, Offset},
    pacing::Pacing,
    route::{MAX_SHARED_REQUEST, Pin, Route},
    session::Session,
    start::Start,
};
use crate::{
    command::Kind,
    fill::leases::{Holder, Rewrite, Writes},
    resp::Output,
};

/// A session's part in leases.
pub struct Leasing {
    pub holder: Arc<Holder>,
    /// The request for which [`preparation`] has run, and whether Redis is going to refuse it.
    pub prepared: Option<(Offset, bool)>,
    /// What the transaction that is being queued on the pinned link writes.
    queued: Writes,
    /// The request whose reply has been made to wait until its leases are void.
    voided: Option<Offset>,
    pacing: Pacing,
}

impl Leasing {
    pub fn new(holder: Arc<Holder>) -> Box<Self> {
        Box::new(Self {
            holder,
            prepared: None,
            queued: Writes::default(),
            voided: None,
            pacing: Pacing::default(),
        })
    }
}

impl Session {
    /// `None` leaves the request to its usual route, with any leases that it voids voided.
    pub(super) fn start_cache_write(
        &mut self,
        route: Route,
        kind: Kind,
        pin: Pin,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Option<Start> {
        let (limits, is_quiet) = (self.request_limits(pin), self.is_quiet());
        let (leasing, user) = (self.leasing.as_mut()?, self.client.user.as_ref()?);
        let (holder, profile) = (&leasing.holder, &self.client.profile);
        let in_multi = self.conversation.as_ref().is_some_and(|one| one.is_queueing());
        let may_fill = self.conversation.as_ref().is_none_or(|one| one.may_fill());
        let single = incoming.request.wire_len();
        let mut length = match (kind, route) {
            (Kind::Multi, Route::Transaction) => shareable_transaction(incoming, limits)?,
            (Kind::Exec, Route::Pinned) if !leasing.queued.is_empty() => 0,
            (Kind::Discard | Kind::Reset, _) => {
                leasing.queued = Writes::default();
                return None;
            }
            _ if !kind.writes() => return None,
            _ if in_multi => {
                leasing.queued.note(holder.leases(), &incoming.request);
                return None;
            }
            _ if may_fill && holder.is_refilling(profile.db, incoming.request.arg(1)) => {
                fill_length(incoming, limits)
            }
            _ => single,
        };
        let mut writes = writes_of(holder.leases(), &incoming.bytes[..length]);
        let ends_multi = length == 0;
        let pending = if ends_multi { &mut leasing.queued } else { &mut writes };
        if pending.is_empty() || leasing.prepared == Some((incoming.offset, true)) {
            return None;
        }
        if !may_fill || (pin == Pin::Captive && !ends_multi) {
            pending.rule_out_fills();
        }
        let has_fills = pending.has_fills(holder, profile.db);
        let is_large = single > MAX_SHARED_REQUEST;
        let is_shared = route != Route::Pinned || (has_fills && !is_large && !ends_multi);
        if self.pipeline.tentative_from().is_some() || (route == Route::Pinned && !is_quiet) {
            return Some(Start::Later);
        }
        if leasing.prepared != Some((incoming.offset, false))
            && let Some(task) =
                preparation(holder, user, profile.db, (pending, &incoming.request), is_shared)
        {
            return Some(Start::Task(task));
        }
        if has_fills
            && let Some(task) =
                leasing.pacing.pause(self.node.admission(), pending, (incoming, length), is_quiet)
        {
            return Some(Start::Task(task));
        }
        if !has_fills && kind != Kind::Multi && length > single {
            length = single;
            writes = writes_of(holder.leases(), &incoming.bytes[..length]);
        }
        let checks = user.link().may_mark() == Some(true);
        if ends_multi {
            let plan = std::mem::take(&mut leasing.queued).judge(holder, profile.db, checks);
            if plan.has_fills() && in_multi {
                self.conversation
                    .as_mut()?
                    .append_to_transaction(Rewrite::appendix(plan, profile.protocol));
            }
            return None;
        }
        if !is_shared {
            if has_fills {
                self.wrote = true;
                return Some(Start::Task(fills::send_large(
                    &self.node,
                    holder,
                    user,
                    profile,
                    writes,
                    incoming.request.raw(),
                )));
            }
            writes.judge(holder, profile.db, checks);
            return None;
        }
        let requests = &incoming.bytes[..length];
        self.wrote = true;
        match fills::send(&self.node, holder, user, profile, writes, requests, &mut self.pipeline) {
            Ok(Sent::Fills) => Some(Start::Took(length)),
            Ok(Sent::Voiding(wait)) => {
                // Once only: a request that waits for an empty pipeline would otherwise never get one.
                if let Some((step, position)) = wait
                    && leasing.voided.replace(incoming.offset) != Some(incoming.offset)
                {
                    self.pipeline.push(step, position);
                }
                None
            }
            Err(refusal) => Some(self.on_refusal(refusal, kind, requests, incoming, output)),
        }
    }
}

//! Writes to cache keys: fills are checked against their leases, and all others void them.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    METRICS,
    forward::{hold_for_invalidations, void_written},
    input::Incoming,
    pipeline::{Finish, Pipeline, Step},
    route::MAX_SHARED_REQUEST,
    session::{Outcome, Task},
};
use crate::{
    cache::Position,
    command::{Kind, Store, lookup},
    fill::leases::{Holder, Journey, Leases, Rewrite, Writes},
    resp::{Request, RequestLimits, RequestScanner},
    upstream::{LinkError, Node, Profile, Refusal, Replies, User},
};

/// The cache keys that `requests` write.
pub fn writes_of(leases: &Leases, requests: &[u8]) -> Writes {
    let mut writes = Writes::default();
    RequestScanner::for_each(requests, RequestLimits::NONE, |request, _| {
        writes.note(leases, request);
        true
    });
    writes
}

/// The length of the commands, from this one on, that would make one fill: perhaps a delete, then
/// a value in one or several parts, then its TTL. Some apps give the TTL after each part.
pub fn fill_length(incoming: &Incoming<'_>, limits: RequestLimits) -> usize {
    let (key, mut length) = (incoming.request.arg(1), incoming.request.wire_len());
    let (mut previous, mut has_parts) = (None, false);
    RequestScanner::for_each(
        &incoming.bytes[..incoming.bytes.len().min(MAX_SHARED_REQUEST)],
        limits,
        |request, end| {
            let store = lookup(request).store(request).filter(|_| request.arg(1) == key);
            let follows = match (previous, store) {
                (_, None) | (Some(_), Some(Store::Delete)) => false,
                (Some(Store::Ttl), Some(store)) => has_parts && store.is_partial(),
                (None | Some(Store::Delete), _) | (_, Some(Store::Ttl)) => true,
                (Some(previous), Some(store)) => previous.is_partial() && store.is_partial(),
            };
            has_parts |= store.is_some_and(Store::is_partial);
            (previous, length) = (store, if follows { end } else { length });
            follows
        },
    );
    length
}

/// What must happen before these writes can be sent, if anything: learning whether the user may
/// handle markers, and handling them over the control pool for a write that cannot.
pub fn preparation(
    holder: &Arc<Holder>,
    user: &Arc<User>,
    db: u32,
    (writes, request): (&Writes, &Request<'_>),
    is_shared: bool,
) -> Option<Task> {
    let (leases, may_mark) = (Arc::clone(holder.leases()), user.link().may_mark());
    if (may_mark == Some(true) && is_shared)
        || (may_mark.is_some() && !leases.can_stand_in(writes.first_key()))
    {
        return None;
    }
    let (user, overwritten, filled) =
        (Arc::clone(user), writes.overwritten(holder, db), writes.filled(holder, db));
    let dry_run = Leases::dry_run(user.link(), request).filter(|_| lookup(request).kind.writes());
    let key = Bytes::copy_from_slice(writes.first_key());
    Some(Box::pin(async move {
        let may_mark = leases.learn_rights(user.link()).await;
        if !may_mark {
            if let Some(dry_run) = dry_run
                && leases.is_refused(&key, dry_run).await
            {
                return Outcome::Prepared { is_refused: true };
            }
            leases.read_markers(db, &filled).await;
        }
        if !(may_mark && is_shared) {
            leases.void(db, &overwritten).await;
        }
        Outcome::Prepared { is_refused: false }
    }))
}

pub enum Sent {
    Fills,
    /// There was no fill, so the caller sends the requests. Their replies must wait for the step, if any.
    Voiding(Option<(Step, Position)>),
}

/// Voids the leases that `requests` overwrite, and sends them on the shared link if they hold a fill.
pub fn send(
    node: &Arc<Node>,
    holder: &Holder,
    user: &User,
    profile: &Profile,
    writes: Writes,
    requests: &[u8],
    pipeline: &mut Pipeline,
) -> Result<Sent, Refusal> {
    let link = user.link();
    let mut sender = link.sender(profile.db)?;
    let plan = writes.judge(holder, profile.db, link.may_mark() == Some(true));
    let voiding = plan.send_voiding(profile.db, &mut sender);
    let voiding = voiding.map(|voided| (Step::CatchUp(voided), sender.position()));
    if !plan.has_fills() {
        return Ok(Sent::Voiding(voiding));
    }
    voiding.into_iter().for_each(|(step, position)| pipeline.push(step, position));
    let mut has_script = false;
    RequestScanner::for_each(requests, RequestLimits::NONE, |request, _| {
        let command = lookup(request);
        let kind = command.kind_of(request);
        void_written(link, (command, kind), request);
        has_script |= kind == Kind::Script;
        METRICS.forwarded.increment(1);
        true
    });
    let rewrite = Rewrite::new(plan, requests, profile.protocol);
    if rewrite.commands.is_empty() {
        drop(sender);
        pipeline.push(Step::Ready(rewrite.answer(Ok(&[]))), 0);
        return Ok(Sent::Fills);
    }
    let commands = rewrite.commands.clone();
    let encode = |out: &mut Vec<u8>| commands.iter().for_each(|one| out.extend_from_slice(one));
    let (answer, answered) = oneshot::channel();
    let (redirect, redirected) = oneshot::channel();
    let may_be_redirected = link.is_in_cluster();
    sender.send_group(commands.len(), encode, move |replies| match replies {
        Ok(replies) if may_be_redirected && Rewrite::is_redirected(&replies) => {
            drop(redirect.send((rewrite, replies)))
        }
        replies => drop(answer.send(Ok(rewrite.answer(replies.as_deref())))),
    });
    if has_script {
        hold_for_invalidations(&mut sender, pipeline);
    }
    if !may_be_redirected {
        pipeline.push(Step::Forward(answered, Finish::Verbatim), sender.position());
        return Ok(Sent::Fills);
    }
    let journey = journey(node, user, profile);
    let reply = async move {
        let reply = match redirected.await {
            Ok((rewrite, replies)) => Ok(rewrite.follow(journey, replies).await),
            Err(_) => answered.await.unwrap_or(Err(LinkError::Closed)),
        };
        reply.unwrap_or_else(|error| error.reply())
    };
    pipeline.push_loading(Box::pin(reply), sender.position());
    Ok(Sent::Fills)
}

/// A fill too large for the shared link goes over a pinned one.
pub fn send_large(
    node: &Arc<Node>,
    holder: &Arc<Holder>,
    user: &Arc<User>,
    profile: &Profile,
    writes: Writes,
    request: &[u8],
) -> Task {
    let (node, holder, user) = (Arc::clone(node), Arc::clone(holder), Arc::clone(user));
    let (profile, request) = (profile.clone(), Bytes::copy_from_slice(request));
    Box::pin(async move {
        let mut link = match user.pin(&profile).await {
            Ok(link) => link,
            Err(error) => return Outcome::Failed(error),
        };
        let plan = writes.judge(&holder, profile.db, user.link().may_mark() == Some(true));
        let rewrite = Rewrite::new(plan, &request, profile.protocol);
        rewrite.commands.iter().for_each(|command| link.wire.output.push_shared(command));
        let replies: Result<Replies, LinkError> = user.exchange(link, rewrite.commands.len()).await;
        node.peers().barrier(None).await;
        Outcome::Reply(match replies {
            Ok(replies) => rewrite.follow(journey(&node, &user, &profile), replies).await,
            Err(error) => rewrite.answer(Err(&error)),
        })
    })
}

fn journey(node: &Arc<Node>, user: &User, profile: &Profile) -> Journey {
    let (node, credentials) = (Arc::clone(node), user.credentials().cloned());
    Journey { node, credentials, profile: profile.clone() }
}

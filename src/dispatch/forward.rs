//! Sends commands that L1 does not answer over the shared link.

use super::{
    METRICS,
    client::Change,
    input::Incoming,
    pipeline::{Finish, Pipeline, Step},
    route::MAX_SHARED_REQUEST,
};
use crate::{
    cache::KeyHash,
    command::{Command, Kind, lookup},
    resp::{Request, RequestLimits, RequestScanner, Shape},
    upstream::{Link, Refusal, Sender},
};

pub fn asks_for_our_info(kind: Kind, request: &Request<'_>) -> bool {
    kind == Kind::Info && request.has_word(1, "nearside")
}

#[inline]
pub fn forward(
    link: &Link,
    db: u32,
    (command, kind): (&Command, Kind),
    request: &Request<'_>,
    pipeline: &mut Pipeline,
) -> Result<(), Refusal> {
    let mut sender = link.sender(db)?;
    prepare(link, (command, kind), request);
    if matches!(kind, Kind::Read(_) | Kind::Query | Kind::Write) {
        pipeline.forward(&mut sender, request.raw(), command.shape_of(request));
        return Ok(());
    }
    let reply = sender.forward(request.raw());
    let position = sender.position();
    let finish = match kind {
        Kind::Script => {
            hold_for_invalidations(&mut sender, pipeline);
            Finish::Convert(command.shape)
        }
        Kind::Label if let Some(change) = Change::asked_by(kind, request) => {
            // Redis has judged the label, which is the client's and not the link's.
            if let Some((label, _)) = &change.label {
                sender.send(&label.command(label.of_the_sidecar()));
            }
            Finish::Apply(change)
        }
        _ if asks_for_our_info(kind, request) => Finish::AddInfoSection,
        _ => Finish::Convert(command.shape_of(request)),
    };
    pipeline.push(Step::Forward(reply, finish), position);
    Ok(())
}

/// The length of the MULTI to EXEC block that `incoming` starts, if all of it has arrived and may
/// share a link.
pub fn shareable_transaction(incoming: &Incoming<'_>, limits: RequestLimits) -> Option<usize> {
    let mut length = None;
    let bytes = &incoming.bytes[..incoming.bytes.len().min(MAX_SHARED_REQUEST)];
    RequestScanner::for_each(bytes, limits, |request, end| {
        let kind = lookup(request).kind_of(request);
        length = (kind == Kind::Exec).then_some(end);
        end == incoming.request.wire_len() || kind.can_share_a_link()
    });
    length
}

/// Sends a block that [`shareable_transaction`] has measured, with nothing in between.
pub fn forward_transaction(
    link: &Link,
    db: u32,
    block: &[u8],
    pipeline: &mut Pipeline,
) -> Result<(), Refusal> {
    let mut sender = link.sender(db)?;
    let (mut shapes, mut has_script) = (Vec::new(), false);
    RequestScanner::for_each(block, RequestLimits::NONE, |request, _| {
        let command = lookup(request);
        let (kind, shape) = (command.kind_of(request), command.shape_of(request));
        prepare(link, (command, kind), request);
        has_script |= kind == Kind::Script;
        if kind.can_share_a_link() {
            shapes.push(shape);
        }
        if kind != Kind::Exec {
            pipeline.forward(&mut sender, request.raw(), Shape::Plain);
            return true;
        }
        let reply = sender.forward(request.raw());
        if has_script {
            hold_for_invalidations(&mut sender, pipeline);
        }
        let finish = Finish::Exec(std::mem::take(&mut shapes));
        pipeline.push(Step::Forward(reply, finish), sender.position());
        true
    });
    Ok(())
}

#[inline]
fn prepare(link: &Link, command: (&Command, Kind), request: &Request<'_>) {
    void_written(link, command, request);
    METRICS.forwarded.increment(1);
}

/// Redis answers a link's own write before announcing it, so the written keys are voided as it is queued.
#[inline]
pub fn void_written(link: &Link, (command, kind): (&Command, Kind), request: &Request<'_>) {
    if kind.writes() {
        command.keys.of(request).for_each(|key| link.void(KeyHash::of(key)));
    }
}

/// The keys that a script writes are known only from the invalidations behind its reply.
pub fn hold_for_invalidations(sender: &mut Sender<'_>, pipeline: &mut Pipeline) {
    pipeline.push(Step::CatchUp(sender.catch_up()), sender.position() + 1);
}

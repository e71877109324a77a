//! Past an operator's budget, refuses the writes that Redis would refuse past `maxmemory`.

use bytes::Bytes;

use super::{
    fills::writes_of,
    forward::shareable_transaction,
    input::Incoming,
    route::{Pin, Route},
    session::Session,
    start::Start,
};
use crate::{
    admission::{METRICS, footprint},
    command::{Growth, Kind, lookup, script_can_grow},
    resp::{Output, Request, RequestLimits, RequestScanner, write},
};

const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";
/// Makes a client send the script's text, as it does after Redis has restarted.
const NOSCRIPT: &str = "NOSCRIPT No matching script. Please use EVAL.";

/// On a pinned link, an unknown command named [`OOM`] stands in for a refused one. It keeps the
/// reply's place, and spoils an open transaction as an OOM error does. This puts the text right.
pub fn restore_refusal(reply: Bytes) -> Bytes {
    match reply.strip_prefix(b"-ERR unknown command '") {
        Some(name) if name.starts_with(OOM.as_bytes()) => write::error(OOM),
        _ => reply,
    }
}

impl Session {
    /// `None` lets the request go on.
    #[inline(never)]
    pub(super) fn start_over_budget(
        &mut self,
        route: Route,
        kind: Kind,
        pin: Pin,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Option<Start> {
        self.client.user.as_ref()?;
        match (kind, route) {
            (Kind::Multi, Route::Transaction) => {
                let block = shareable_transaction(incoming, self.request_limits(pin))?;
                let mut passes = true;
                RequestScanner::for_each(
                    &incoming.bytes[..block],
                    RequestLimits::NONE,
                    |one, _| {
                        passes = self.refusal_of(one).is_none();
                        passes
                    },
                );
                return (!passes).then(|| self.start_rare(Route::Pinned, kind, incoming, output));
            }
            (Kind::Multi, _) => self.has_sent_multi = true,
            (Kind::Exec | Kind::Discard | Kind::Reset, _) => self.has_sent_multi = false,
            _ => {}
        }
        let (refusal, length) = (self.refusal_of(&incoming.request)?, incoming.request.wire_len());
        let start = match pin {
            Pin::Captive => self.start_stand_in(refusal, incoming, output),
            Pin::Busy => Start::Later,
            _ if self.pipeline.tentative_from().is_some() => Start::Later,
            _ => {
                self.pipeline.reply(write::error(refusal), output);
                Start::Took(length)
            }
        };
        let Start::Took(_) = start else { return Some(start) };
        METRICS.refused_writes.increment((refusal == OOM).into());
        Some(Start::Took(length))
    }

    fn start_stand_in(
        &mut self,
        refusal: &str,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Start {
        let is_taken_over = self.conversation.as_ref().is_some_and(|one| one.is_taken_over());
        // Where replies pass unread, Redis has to give the text itself.
        let stand_in = match is_taken_over && !self.has_sent_multi {
            true => write::encoded(&[b"EVAL", b"return {err=ARGV[1]}", b"0", refusal.as_bytes()]),
            false => write::encoded(&[OOM.as_bytes()]),
        };
        let mut start = Start::Later;
        RequestScanner::for_each(&stand_in, RequestLimits::NONE, |&request, _| {
            let incoming = Incoming { request, offset: incoming.offset, bytes: &stand_in };
            start = self.start_rare(Route::Pinned, Kind::Query, &incoming, output);
            false
        });
        start
    }

    /// A write that is not refused is counted, so that a burst of them brings the next sample forward.
    fn refusal_of(&self, request: &Request<'_>) -> Option<&'static str> {
        let admission = self.node.admission();
        let refusal = match lookup(request).growth(request) {
            Growth::None => None,
            Growth::Possible => Some(OOM),
            Growth::Script(text) => admission.scripts.learn(text, script_can_grow).then_some(OOM),
            Growth::Digest(digest) => match admission.scripts.can_grow(digest) {
                Some(grows) => grows.then_some(OOM),
                None => Some(NOSCRIPT),
            },
            Growth::Loads(text) => {
                admission.scripts.learn(text, script_can_grow);
                None
            }
        }?;
        if !admission.is_past_budget() {
            admission.note_write(footprint(request.wire_len(), request.count()));
            return None;
        }
        (!self.is_fill(request)).then_some(refusal)
    }

    /// A fill is shed, not refused.
    fn is_fill(&self, request: &Request<'_>) -> bool {
        let may_fill = self.conversation.as_ref().is_none_or(|one| one.may_fill());
        self.leasing.as_ref().filter(|_| may_fill).is_some_and(|leasing| {
            let mut keys = lookup(request).keys.of(request);
            let writes = writes_of(leasing.holder.leases(), request.raw());
            keys.all(|key| leasing.holder.leases().rule_for(key).is_some())
                && writes.are_all_fills(&leasing.holder, self.client.profile.db)
        })
    }
}

//! Sets a shared link up, and keeps proving that its part of L1 can be trusted.

use std::{io, time::Duration};

use bytes::Bytes;
use redis_protocol::resp3::{
    decode::complete::decode,
    types::{OwnedFrame, Resp3Frame},
};

use super::{
    Gate, Link, LinkError, Sender, Wire, audit,
    endpoint::{Endpoint, hello},
    error::is_passing_state,
    link::Purpose,
    queue::Pending,
};
use crate::{
    clock::Time,
    resp::{Frame, Protocol},
};

pub(super) const PERIOD: Duration = Duration::from_millis(250);
/// How long one proof lasts, from when it was asked for. The promise is a second.
pub(super) const TRUST: Duration = Duration::from_millis(900);
/// A little under the period, so that some link audits on each beat.
const AUDIT_EVERY: Duration = Duration::from_millis(200);
/// With no audit for this long, flushing is the only proof there is.
const BLIND_FLUSH_AFTER: Duration = Duration::from_millis(450);

/// The state of one connection's heartbeat.
pub(super) struct Heartbeat {
    command: &'static [u8],
    tracking: bool,
    may_audit: bool,
    /// Whether the server was a primary when last asked.
    primary: bool,
    /// A primary that became a replica may be cut off from the new one.
    demoted: bool,
    flushed_at: Time,
    last_proof: Time,
}

impl Heartbeat {
    pub async fn handshake(link: &Link, wire: &mut Wire) -> Result<Self, LinkError> {
        let sent = Time::now();
        let may_audit = !matches!(link.purpose, Purpose::Gate | Purpose::Feed);
        let mut heartbeat = Self {
            command: b"HELLO",
            tracking: false,
            may_audit,
            primary: false,
            demoted: false,
            flushed_at: sent,
            last_proof: sent,
        };
        if link.purpose == Purpose::Gate {
            return Ok(Self { command: Gate::greet(wire).await?, ..heartbeat });
        }
        let mut greeting = hello(Protocol::Resp3, link.credentials.as_ref());
        greeting.extend([&b"SETNAME"[..], b"nearside"]);
        wire.queue(&greeting);
        let greeted = wire.success().await?;
        require_fit(&link.endpoint, &greeted)?;
        *link.endpoint.greeting.lock() = Bytes::copy_from_slice(&greeted);
        if greeting_field(&greeted, "mode").is_some_and(|mode| mode == "cluster") {
            link.endpoint.commons.slots.doubt();
        }
        if may_audit {
            wire.queue(audit::COMMAND);
        }
        let tracks = matches!(link.purpose, Purpose::Clients | Purpose::Feed);
        if tracks {
            wire.queue(&[b"CLIENT", b"TRACKING", b"ON", b"OPTIN"]);
        }
        if may_audit {
            heartbeat.on_audit(link, &wire.reply().await?, sent);
        }
        if tracks {
            heartbeat.tracking = is_granted(link, wire.reply().await?)?;
        }
        if heartbeat.may_audit && link.l1.has_tracked_names() {
            recount_tracked_names(link, wire).await?;
        }
        heartbeat.on_beat(link, &greeted, sent);
        Ok(heartbeat)
    }

    /// When L1 was last known to be true.
    pub fn last_proof(&self) -> Time {
        self.last_proof
    }

    /// HELLO needs no rights, and names the server's role.
    pub fn beat(&self, link: &Link, now: Time) {
        let audits = self.may_audit && now.since(link.endpoint.audit.passed_at()) >= AUDIT_EVERY;
        let mut sender = Sender(link.queue.lock());
        if audits {
            sender.0.push(audit::COMMAND, Pending::Audit { sent: now });
        }
        sender.0.push(&[self.command], Pending::Heartbeat { sent: now });
    }

    pub fn on_audit(&mut self, link: &Link, reply: &Bytes, sent: Time) {
        let (reply, endpoint) = (Frame(reply), &link.endpoint);
        if !is_passing_state(reply) {
            self.may_audit = endpoint.audit.record(&reply.lossy_text(), sent, || {
                endpoint.commons.peers.forget_node(endpoint.id)
            });
        }
    }

    pub fn on_beat(&mut self, link: &Link, reply: &Bytes, sent: Time) {
        if require_fit(&link.endpoint, reply).is_err() {
            return link.trusted_until.set(Time::default());
        }
        let Some(primary) = self.tracking.then(|| is_primary(reply)).flatten() else { return };
        self.last_proof = sent;
        if primary != std::mem::replace(&mut self.primary, primary) {
            self.demoted = !primary;
            link.flush();
        }
        if link.purpose == Purpose::Feed {
            // What the audit finds reaches tiles through the user's shared link.
            return link.trusted_until.set(if self.demoted {
                Time::default()
            } else {
                sent + TRUST
            });
        }
        let mut audited = link.endpoint.audit.passed_at().max(self.flushed_at);
        if !self.may_audit && sent.since(audited) >= BLIND_FLUSH_AFTER {
            if link.is_first_to_lack("INFO") {
                tracing::warn!(
                    user = %link.user_name(),
                    "entries live under a second, since neither this user nor the upstream URL's may run INFO"
                );
            }
            (self.flushed_at, audited) = (sent, sent);
            link.forget();
        }
        link.trusted_until.set(if self.demoted {
            Time::default()
        } else {
            sent.min(audited) + TRUST
        });
    }
}

fn is_granted(link: &Link, tracking_reply: Bytes) -> Result<bool, LinkError> {
    let reply = Frame(&tracking_reply);
    if is_passing_state(reply) {
        return Err(LinkError::Refused(tracking_reply));
    }
    if reply.is_error() && link.is_first_to_lack("CLIENT TRACKING") {
        tracing::warn!(
            user = %link.user_name(),
            cause = %reply.lossy_text(),
            "L1 is off and every read is forwarded, since Redis refuses CLIENT TRACKING"
        );
    }
    Ok(!reply.is_error())
}

/// Opens the breaker if the server is not one to serve from. Sentinels may be behind the times, and
/// name one that has been demoted.
pub(super) fn require_fit(endpoint: &Endpoint, hello_reply: &[u8]) -> Result<(), LinkError> {
    let fault = match is_primary(hello_reply) {
        Some(false) if endpoint.dialer.follows_sentinels() => {
            "the server that the sentinels name is a replica"
        }
        None if greeting_field(hello_reply, "mode").is_some_and(|mode| mode == "sentinel") => {
            "that is a sentinel; use redis+sentinel://host:port/name"
        }
        _ => return Ok(()),
    };
    let error = io::Error::other(fault).into();
    endpoint.health.open(&error);
    Err(error)
}

fn is_primary(hello_reply: &[u8]) -> Option<bool> {
    Some(greeting_field(hello_reply, "role")? == "master")
}

fn greeting_field(hello_reply: &[u8], name: &str) -> Option<String> {
    let (OwnedFrame::Map { data, .. }, _) = decode(hello_reply).ok()?? else { return None };
    let (_, value) = data.iter().find(|(field, _)| field.as_str() == Some(name))?;
    value.as_str().map(str::to_owned)
}

/// Redis keeps the names that a lost connection asked it to track, unless it has restarted or been replaced.
async fn recount_tracked_names(link: &Link, wire: &mut Wire) -> Result<(), LinkError> {
    wire.queue(&[b"INFO", b"stats"]);
    let stats = Frame(&wire.reply().await?).lossy_text();
    let total =
        stats.lines().find_map(|line| line.strip_prefix("tracking_total_keys:")?.parse().ok());
    total.inspect(|total| link.l1.cap_tracked_names(*total));
    Ok(())
}

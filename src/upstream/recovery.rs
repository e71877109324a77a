//! Brings a node back after its breaker has opened: probe, delete what is owed, then ramp up.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    LinkError, METRICS, Node, Wire, error::is_passing_state, health::CauseLog,
    heartbeat::require_fit, hello,
};
use crate::{
    breaker::{Breaker, State},
    clock::Time,
    config::Credentials,
    resp::{Frame, Protocol},
    telemetry::Throttle,
};

/// Each sidecar waits a random time up to this between probes, which spreads a fleet's return.
const PROBE_PAUSE: Duration = Duration::from_millis(400);
/// Short, so that a probe lost in a silent network does not delay the next.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const DELETES_AT_ONCE: usize = 500;
/// Lets the links, which wake when the breaker half-opens, take commands again.
const LINKS_WAKE: Duration = Duration::from_millis(10);

/// Keys whose fills were answered and not sent. Each is deleted as the user who wrote it, who
/// was known to have the right, or failing that as the upstream URL's.
#[derive(Default)]
pub(super) struct DeferredDeletes(Mutex<HashSet<Deferred>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Deferred {
    credentials: Option<Credentials>,
    db: u32,
    key: Bytes,
}

/// The sidecar's own keys that go with a deleted key.
pub type Companions = fn(&[u8]) -> Vec<Bytes>;

impl Node {
    /// Notes all of `keys` or none, and tells which: the list is bounded, and closes with the breaker.
    pub fn defer_deletes(
        &self,
        credentials: Option<&Credentials>,
        db: u32,
        keys: &[&[u8]],
    ) -> bool {
        let deferred = |key: &&[u8]| Deferred {
            credentials: credentials.cloned(),
            db,
            key: Bytes::copy_from_slice(key),
        };
        let mut list = self.deferred.0.lock();
        let new: HashSet<_> = keys.iter().map(deferred).filter(|key| !list.contains(key)).collect();
        let fits = list.len() + new.len() <= self.endpoint.commons.limits().deferred_deletes
            && self.health().state() == State::Open
            && keys.iter().all(|key| self.may_own(key));
        if fits {
            METRICS.deferred_deletes.increment(new.len() as f64);
            list.extend(new);
        }
        fits
    }

    /// Whether any fill has been answered and not yet undone by a delete.
    pub fn owes_deletes(&self) -> bool {
        !self.deferred.0.lock().is_empty()
    }

    /// Passes on the deletes of keys that have a new owner, whose breaker opens until they are done.
    pub fn hand_over_deletes(&self, owner_of: impl Fn(&[u8]) -> Option<Arc<Self>>) {
        let moved: Vec<_> =
            self.deferred.0.lock().extract_if(|owed| !self.may_own(&owed.key)).collect();
        for owed in moved {
            let heir = owner_of(&owed.key);
            let heir = heir.as_deref().unwrap_or(self);
            let mut list = heir.deferred.0.lock();
            heir.health().change(Breaker::open);
            METRICS.deferred_deletes.decrement(u8::from(!list.insert(owed)));
        }
    }

    /// Runs for as long as the sidecar does.
    pub async fn recover(&self, companions: Companions) {
        let (health, log) = (self.health(), Throttle::default());
        let mut causes = CauseLog::default();
        loop {
            health.until_open_is(true).await;
            sleep(PROBE_PAUSE.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
            let probed = timeout(PROBE_TIMEOUT, self.probe()).await;
            if let Err(error) = probed.unwrap_or(Err(LinkError::Silent(PROBE_TIMEOUT))) {
                if causes.allows(&error, Time::now()) {
                    let dialer = self.dialer();
                    let hint = dialer.hint(&error).filter(|_| self.heard_at() == Time::default());
                    tracing::warn!(upstream = %dialer.address(), %error, hint, "the breaker stays open");
                }
                continue;
            }
            health.change(Breaker::probe_succeeded);
            if let Err(error) = self.delete_deferred(companions).await {
                if log.allows(Time::now()) {
                    tracing::warn!(%error, "the breaker stays open until the keys filled meanwhile can be deleted");
                }
                health.change(Breaker::open);
                continue;
            }
            sleep(LINKS_WAKE).await;
            health.change(|breaker| breaker.start_ramp(Time::now()));
            tracing::info!("Redis answers again, and traffic resumes");
            if timeout(Breaker::RAMP, health.until_open_is(true)).await.is_err() {
                health.change(|breaker| breaker.advance(Time::now() + Breaker::RAMP));
            }
        }
    }

    /// As a user if there is one, since a server tells a stranger nothing of its state.
    async fn probe(&self) -> Result<(), LinkError> {
        let credentials = self.known_logins().into_iter().flatten().next();
        let mut wire = match Wire::log_in(&self.endpoint.dialer, credentials.as_ref()).await {
            Err(error) if error.is_denial() => return Ok(()),
            wire => wire?,
        };
        wire.queue(&hello(Protocol::Resp3, None));
        wire.queue(&[b"PING"]);
        require_fit(&self.endpoint, &wire.reply().await?)?;
        usable(wire.reply().await?).map(drop)
    }

    async fn delete_deferred(&self, companions: Companions) -> Result<(), LinkError> {
        let mut by_user = foldhash::HashMap::<_, BTreeMap<_, Vec<_>>>::default();
        for Deferred { credentials, db, key } in self.deferred.0.lock().iter().cloned() {
            by_user.entry(credentials).or_default().entry(db).or_default().push(key);
        }
        let own = self.housekeeping().and_then(|link| link.credentials.as_ref());
        for (credentials, by_db) in by_user {
            // The user's password or rights may have changed since.
            if !self.delete_as(credentials.as_ref(), &by_db, companions).await?
                && !self.delete_as(own, &by_db, companions).await?
            {
                tracing::error!(
                    "cache keys filled during the outage cannot be deleted, since Redis refuses the credentials"
                );
            }
        }
        let mut list = self.deferred.0.lock();
        // If a link has opened the breaker again meanwhile, more fills have been answered.
        if self.health().state() == State::Open {
            return Err(LinkError::BreakerOpen);
        }
        METRICS.deferred_deletes.decrement(std::mem::take(&mut *list).len() as f64);
        Ok(())
    }

    /// Whether Redis let this user delete them all.
    async fn delete_as(
        &self,
        credentials: Option<&Credentials>,
        by_db: &BTreeMap<u32, Vec<Bytes>>,
        companions: Companions,
    ) -> Result<bool, LinkError> {
        let (endpoint, mut all_allowed) = (&self.endpoint, true);
        let mut wire = match endpoint.in_time(Wire::log_in(&endpoint.dialer, credentials)).await {
            Err(error) if error.is_denial() => return Ok(false),
            wire => wire?,
        };
        for (&db, keys) in by_db {
            if db != 0 {
                wire.queue(&[b"SELECT", db.to_string().as_bytes()]);
                if Frame(&usable(endpoint.in_time(wire.reply()).await?)?).is_error() {
                    all_allowed = false;
                    continue;
                }
            }
            for keys in keys.chunks(DELETES_AT_ONCE) {
                all_allowed &= endpoint.in_time(delete(&mut wire, keys, companions)).await?;
            }
        }
        Ok(all_allowed)
    }
}

/// One command for each key, so that a key which the user may not write spoils no other,
/// and no command spans two slots. Tells whether all were allowed.
async fn delete(
    wire: &mut Wire,
    keys: &[Bytes],
    companions: Companions,
) -> Result<bool, LinkError> {
    for names in keys.iter().map(|key| companions(key)) {
        let unlink = [&b"UNLINK"[..]].into_iter().chain(names.iter().map(|name| &name[..]));
        wire.queue(&unlink.collect::<Vec<_>>());
    }
    keys.iter().for_each(|key| wire.queue(&[b"DEL", key]));
    for _ in keys {
        usable(wire.reply().await?)?;
    }
    let mut refused = 0;
    for key in keys {
        // A user who may fill a key and not delete it can still make it expire.
        if !was_allowed(wire.reply().await?)? {
            wire.queue(&[b"SET", key, b"", b"PXAT", b"1", b"XX"]);
            refused += 1;
        }
    }
    let mut all_allowed = true;
    for _ in 0..refused {
        all_allowed &= was_allowed(wire.reply().await?)?;
    }
    Ok(all_allowed)
}

/// Any error but a lack of rights, such as a read-only server's,
/// leaves the old value there, and traffic must not resume.
fn was_allowed(reply: Bytes) -> Result<bool, LinkError> {
    match Frame(&reply) {
        frame if frame.is_error_starting("NOPERM") => Ok(false),
        frame if frame.is_error() => Err(LinkError::Refused(reply)),
        _ => Ok(true),
    }
}

fn usable(reply: Bytes) -> Result<Bytes, LinkError> {
    if is_passing_state(Frame(&reply)) { Err(LinkError::Refused(reply)) } else { Ok(reply) }
}

//! Keeps a shared link connected, and tells the breaker when it cannot.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Link, LinkError, Wire, driver::Driver, error::is_passing_state, heartbeat::Heartbeat,
    link::Purpose,
};
use crate::{breaker::State, clock::Time, resp::Frame};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// Wrong credentials in the URL will not mend soon, and each try is an entry in the ACL log.
const DENIED_BACKOFF: Duration = Duration::from_secs(10);
const FAILED_CONNECTS_TO_OPEN: u32 = 3;

/// A command is written once at most: none survives its connection.
pub(super) async fn run(link: Arc<Link>) {
    let (endpoint, health) = (&link.endpoint, &link.endpoint.health);
    let (mut backoff, mut failed_connects) = (Duration::ZERO, 0);
    loop {
        let started = Instant::now();
        let connecting = endpoint.in_time(async {
            let mut wire = match link.purpose {
                // Each of its questions starts with RESET.
                Purpose::Gate => Wire::connect_as_sidecar(&endpoint.dialer).await?,
                _ => Wire::connect_for(&endpoint.dialer, link.credentials.as_ref()).await?,
            };
            let heartbeat = Heartbeat::handshake(&link, &mut wire).await?;
            select(&mut wire, link.db).await?;
            Ok(Driver::new(&link, wire, heartbeat))
        });
        let connected = tokio::select! {
            biased;
            () = health.until_open_is(true) => Err(LinkError::BreakerOpen),
            connected = connecting => connected,
        };
        failed_connects = if connected.is_ok() { 0 } else { failed_connects + 1 };
        let error = match connected {
            Ok(driver) => {
                let error = driver.serve().await;
                *link.lost_at.lock() = Some(Time::now());
                error
            }
            Err(error) => error,
        };
        // A server that turns away one link while it serves others is not down.
        let is_alone = health.links_up.load(Relaxed) == 0 && !error.is_denial();
        if error.shows_outage() || (failed_connects >= FAILED_CONNECTS_TO_OPEN && is_alone) {
            health.open(&error);
        }
        // Only a link that had been up for a while is worth trying again at once.
        let was_steady = failed_connects == 0 && started.elapsed() > MAX_BACKOFF;
        backoff = if was_steady {
            Duration::ZERO
        } else {
            (backoff * 2).clamp(FIRST_BACKOFF, MAX_BACKOFF)
        };
        let revoked = error.is_denial() && link.purpose == Purpose::Clients;
        let is_open = health.state() == State::Open;
        link.revoked.store(revoked, Relaxed);
        fail_unsent(&link, &error, is_open || !was_steady);
        if revoked {
            let user = link.user_name();
            return tracing::info!(%user, %error, "Redis no longer lets this user in; its clients are closed");
        }
        if is_open {
            health.until_open_is(false).await;
            (backoff, failed_connects) = (Duration::ZERO, 0);
        } else {
            log_retry(&link, &error);
            let pause = if error.is_denial() { DENIED_BACKOFF } else { backoff };
            tokio::select! {
                () = sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
                () = health.until_open_is(true) => {}
            }
        }
        link.queue.lock().outage = None;
    }
}

fn log_retry(link: &Link, error: &LinkError) {
    let upstream = link.endpoint.dialer.address();
    if error.is_denial() && link.purpose == Purpose::Housekeeping {
        // Its long pause between tries is throttle enough.
        tracing::warn!(
            %upstream,
            user = %link.user_name(),
            %error,
            "Redis refuses the upstream URL's credentials; apps are served under their own, without the features that need these"
        );
    } else if link.endpoint.outage_log.allows(Time::now()) {
        tracing::warn!(%upstream, %error, "no connection to Redis; retrying");
    }
}

async fn select(wire: &mut Wire, db: u32) -> Result<(), LinkError> {
    if db == 0 {
        return Ok(());
    }
    wire.queue_select(db);
    match wire.success().await {
        Err(LinkError::Refused(reply)) if !is_passing_state(Frame(&reply)) => {
            Err(LinkError::NoDb(reply))
        }
        selected => selected.map(drop),
    }
}

/// Readies the link for a new connection. With `lasting`, new commands fail until the next try.
fn fail_unsent(link: &Link, error: &LinkError, lasting: bool) {
    let mut queue = link.queue.lock();
    link.l1.advance_to(queue.end);
    link.flush();

    queue.outage = lasting.then(|| error.clone());
    queue.db = link.db;
    queue.proven_dbs.clear();
    queue.bytes.clear();
    queue.waiters.clear();
    let unsent = std::mem::take(&mut queue.pending);
    drop(queue);
    unsent.into_iter().for_each(|pending| pending.complete(Err(error.clone())));
}

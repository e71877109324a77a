//! Asks every sentinel where the primary is: four times a second, and whenever one announces news.

use std::{future::poll_fn, io, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Dialer,
    verdict::{Report, Verdict},
};
use crate::{
    clock::Time,
    config::{Address, Credentials, Sentinels},
    resp::{Frame, MalformedReply, Protocol},
    upstream::{LinkError, METRICS, Wire, health::CauseLog, hello, in_time},
};

const PERIOD: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);
/// A wrong name or password will not mend at once.
const REFUSED_PAUSE: Duration = Duration::from_secs(1);
/// The sentinel that leads a failover announces the first long before the second.
const SUBSCRIBE: &[&[u8]] = &[b"SUBSCRIBE", b"+promoted-slave", b"+switch-master"];

/// Once it is known, it changes only when the primary moves.
#[derive(Clone, Debug)]
pub(super) enum Primary {
    Sought,
    /// No sentinel has ever said, for this reason.
    Unknown(String),
    At(Address),
}

type Answer = (usize, Result<Report, LinkError>);

/// Dropping it stops the asking.
pub(super) struct Lookout {
    pub primary: watch::Receiver<Primary>,
    _tasks: JoinSet<()>,
}

impl Lookout {
    /// `dialer` gives the way to each sentinel.
    pub fn start(
        sentinels: &Sentinels,
        upstream_credentials: Option<&Credentials>,
        dialer: impl Fn(Address) -> Arc<Dialer>,
    ) -> Self {
        let (answers, heard) = mpsc::channel(sentinels.addresses.len().max(1));
        let mut tasks = JoinSet::new();
        for (position, address) in sentinels.addresses.iter().enumerate() {
            let sentinel = Sentinel {
                position,
                dialer: dialer(address.clone()),
                name: sentinels.name.clone(),
                credentials: sentinels.credentials.clone(),
                fallback: upstream_credentials.filter(|_| sentinels.credentials.is_none()).cloned(),
                answers: answers.clone(),
            };
            tasks.spawn(sentinel.run());
        }
        let (publish, primary) = watch::channel(Primary::Sought);
        tasks.spawn(judge(sentinels.addresses.len(), heard, publish));
        Self { primary, _tasks: tasks }
    }

    /// Where the primary is, and a receiver that sees a change when it moves from there.
    pub async fn locate(&self) -> io::Result<(Address, watch::Receiver<Primary>)> {
        let mut primary = self.primary.clone();
        let found = primary.wait_for(|primary| !matches!(primary, Primary::Sought)).await;
        match found.map(|primary| primary.clone()) {
            Ok(Primary::At(address)) => Ok((address, primary)),
            Ok(Primary::Unknown(cause)) => {
                Err(io::Error::other(format!("no sentinel names the primary: {cause}")))
            }
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}

async fn judge(count: usize, mut heard: mpsc::Receiver<Answer>, publish: watch::Sender<Primary>) {
    let (mut verdict, mut has_failed) = (Verdict::new(count), vec![false; count]);
    while let Some((position, answer)) = heard.recv().await {
        has_failed[position] = answer.is_err();
        verdict.hear(position, answer.as_ref().ok().cloned(), Time::now());
        METRICS.sentinels.set(verdict.answering() as f64);
        let last = publish.borrow().clone();
        match (verdict.primary().cloned(), last, answer) {
            (Some(address), Primary::At(old), _) if address != old => {
                publish.send_replace(Primary::At(address.clone()));
                METRICS.failovers.increment(1);
                tracing::warn!(from = %old, to = %address, "the sentinels have named a new primary");
            }
            (Some(address), Primary::Sought | Primary::Unknown(_), _) => {
                tracing::info!(primary = %address, "the sentinels have named the primary");
                publish.send_replace(Primary::At(address));
            }
            (None, _, Err(cause)) if !has_failed.contains(&false) => {
                publish.send_replace(Primary::Unknown(cause.to_string()));
            }
            _ => {}
        }
    }
}

struct Sentinel {
    position: usize,
    dialer: Arc<Dialer>,
    name: String,
    credentials: Option<Credentials>,
    /// Sent only if it asks for a password.
    fallback: Option<Credentials>,
    answers: mpsc::Sender<Answer>,
}

impl Sentinel {
    async fn run(self) {
        let (mut causes, sentinel) = (CauseLog::default(), self.dialer.address());
        loop {
            let Err(error) = self.converse().await;
            if causes.allows(&error, Time::now()) {
                tracing::warn!(%sentinel, %error, "a sentinel does not say where the primary is");
            }
            let pause = if matches!(error, LinkError::Refused(_)) { REFUSED_PAUSE } else { PERIOD };
            let _ = self.answers.send((self.position, Err(error))).await;
            sleep(pause).await;
        }
    }

    async fn converse(&self) -> Result<std::convert::Infallible, LinkError> {
        let mut wire = in_time(PATIENCE, self.connect()).await?;
        loop {
            let report = in_time(PATIENCE, self.ask(&mut wire)).await?;
            let _ = self.answers.send((self.position, Ok(report))).await;
            timeout(PERIOD, next_frame(&mut wire)).await.unwrap_or(Ok(()))?;
        }
    }

    /// Under RESP3 one connection can both subscribe and ask.
    async fn connect(&self) -> Result<Wire, LinkError> {
        let mut wire = Wire::connect_as_sidecar(&self.dialer).await?;
        wire.queue(&hello(Protocol::Resp3, self.credentials.as_ref()));
        match wire.success().await {
            Err(error) if error.is_denial() && self.fallback.is_some() => {
                wire.queue(&hello(Protocol::Resp3, self.fallback.as_ref()));
                wire.success().await?
            }
            greeting => greeting?,
        };
        wire.queue(SUBSCRIBE);
        poll_fn(|cx| wire.poll_flush(cx)).await?;
        // If that is refused, the questions alone find a change.
        next_frame(&mut wire).await?;
        Ok(wire)
    }

    /// During a failover SENTINEL MASTER gives the new epoch with the old address, so the address is
    /// asked for apart, between two readings of the epoch.
    async fn ask(&self, wire: &mut Wire) -> Result<Report, LinkError> {
        loop {
            for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "MASTER"] {
                wire.queue(&[b"SENTINEL", question.as_bytes(), self.name.as_bytes()]);
            }
            let epoch = epoch_in(&wire.success().await?).ok_or(MalformedReply)?;
            let primary = address_in(&wire.success().await?).ok_or(MalformedReply)?;
            if epoch_in(&wire.success().await?) == Some(epoch) {
                return Ok(Report { epoch, primary });
            }
        }
    }
}

/// Waits for one, push or reply, and drops it.
async fn next_frame(wire: &mut Wire) -> Result<(), LinkError> {
    while wire.next_frame()?.is_none() {
        poll_fn(|cx| wire.poll_fill(cx)).await?;
    }
    Ok(())
}

fn epoch_in(fields: &[u8]) -> Option<u64> {
    let mut items = Frame(fields).items().skip_while(|item| item.text() != Some(b"config-epoch"));
    items.nth(1)?.lossy_text().parse().ok()
}

fn address_in(reply: &[u8]) -> Option<Address> {
    let mut items = Frame(reply).items();
    let host = items.next()?.lossy_text().to_ascii_lowercase();
    Some(Address::Tcp { host, port: items.next()?.lossy_text().parse().ok()? })
}

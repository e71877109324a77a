//! Finds out whether Redis sends keyspace events, and fetches what sealing needs.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Feed, METRICS,
    canary::Canary,
    is_misplaced,
    seal::{Reading, Sealer},
};
use crate::{
    cache::Budget,
    clock::{AtomicTime, Time},
    resp::{Frame, parse_integer, write},
    upstream::{FeedLink, Link, LinkError, Refusal, Subscriber},
};

/// In db 0, on each node.
const SECRET_KEY: &str = "nearside:geo:secret";
/// In a cluster, where resharding leaves secrets behind that nobody reads.
const SECRET_LIFE: [&[u8]; 2] = [b"EX", b"86400"];
/// How long the canary's proof lasts, from when it was asked for. The promise is a second.
const CANARY_TRUST: Duration = Duration::from_millis(900);

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoFeed {
    #[error("notify-keyspace-events lacks K or A")]
    Off,
    #[error("Redis sent no keyspace events for a test key")]
    Silent,
    #[error("Redis refused {0}")]
    Refused(&'static str),
    #[error("the cluster is changing")]
    Misplaced,
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the system gave no random numbers")]
    NoRandomness,
}

impl Feed {
    pub async fn connect(
        shared: Arc<Link>,
        housekeeping: Option<Arc<Link>>,
        budget: Arc<Budget>,
    ) -> Result<Arc<Self>, NoFeed> {
        let started = Time::now();
        // An unaudited link is flushed twice a second, and its feed would be opened as often.
        if !shared.is_audited(started) {
            return Err(NoFeed::Refused("INFO"));
        }
        let is_on = reads_as_on(housekeeping.as_ref().unwrap_or(&shared)).await?;
        if is_on == Some(false) {
            return Err(NoFeed::Off);
        }
        let (link, canary) = (FeedLink::open(&shared, budget), Canary::new(&shared));
        link.notify(Arc::<Canary>::downgrade(&canary));
        let keeper = Keeper { feed: &link, housekeeping: housekeeping.as_deref() };
        let is_sharded = shared.is_in_cluster();
        if !is_sharded {
            // Were MULTI refused later, the commands behind it would run apart.
            keeper.on_feed().ask(&[&[b"MULTI"], &[b"EXEC"]], "MULTI or EXEC").await?;
        }
        let events_until = AtomicTime::default();
        if is_on.is_some() {
            // A CONFIG SET shows in the audit, which flushes every link.
            events_until.set(Time::NEVER);
        } else {
            canary.sings(&keeper).await?;
            events_until.set(started + CANARY_TRUST);
        }
        let sealer = Sealer::new(random()?, keeper.secret().await?, keeper.time().await?).into();
        METRICS.geo_feeds.increment(1);
        let order = Default::default();
        Ok(Arc::new(Self {
            link,
            is_sharded,
            shared,
            housekeeping,
            canary,
            events_until,
            sealer,
            order,
        }))
    }

    pub fn notify(&self, subscriber: Weak<dyn Subscriber>) {
        let _ = self.canary.next.set(subscriber);
    }

    pub fn is_trusted(&self, now: Time) -> bool {
        now < self.events_until.get() && self.link.link().is_trusted(now)
    }

    /// Fails if events have stopped. Also follows Redis's clock, and a secret that was evicted,
    /// deleted or replaced: sidecars whose secrets differ drop their tiles for each other's writes.
    pub async fn refresh(&self) -> Result<(), NoFeed> {
        let keeper = Keeper { feed: &self.link, housekeeping: self.housekeeping.as_deref() };
        if self.events_until.get() != Time::NEVER {
            let started = Time::now();
            self.canary.sings(&keeper).await?;
            self.events_until.set(started + CANARY_TRUST);
        }
        if let Ok((secret, clock)) = tokio::try_join!(keeper.secret(), keeper.time()) {
            let mut sealer = self.sealer.write();
            (sealer.secret, sealer.clock) = (secret, clock);
        }
        Ok(())
    }
}

/// `None` if Redis does not show the setting.
async fn reads_as_on(link: &Link) -> Result<Option<bool>, LinkError> {
    let question = write::encoded(&[b"CONFIG", b"GET", b"notify-keyspace-events"]);
    let setting = link.ask(&question, 1).await?;
    let flags = Frame(&setting[0]).items().nth(1).and_then(Frame::text);
    Ok(flags.map(|flags| flags.contains(&b'K') && flags.contains(&b'A')))
}

fn random<const N: usize>() -> Result<[u8; N], NoFeed> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes).or(Err(NoFeed::NoRandomness))
}

/// Asks under the upstream URL's credentials if there are any, so that apps need not see the secret.
pub(super) struct Keeper<'a> {
    feed: &'a FeedLink,
    housekeeping: Option<&'a Link>,
}

impl Keeper<'_> {
    pub fn on_feed(&self) -> Self {
        Self { housekeeping: None, ..*self }
    }

    /// The first sidecar's proposal becomes the fleet's.
    async fn secret(&self) -> Result<Vec<u8>, NoFeed> {
        const WHAT: &str = "the key nearside:geo:secret";
        let link = self.feed.link();
        let key = link.own_key(SECRET_KEY);
        if let Some(secret) = Frame(&self.ask(&[&[b"GET", &key]], WHAT).await?).text() {
            return Ok(secret.to_vec());
        }
        let proposal = random::<32>()?;
        let mut set: Vec<&[u8]> = vec![b"SET", &key, &proposal, b"NX", b"GET"];
        set.extend(SECRET_LIFE.into_iter().filter(|_| link.is_in_cluster()));
        let earlier = self.ask(&[&set], WHAT).await?;
        Ok(Frame(&earlier).text().unwrap_or(&proposal).to_vec())
    }

    async fn time(&self) -> Result<Reading, NoFeed> {
        let asked = Instant::now();
        let reply = self.ask(&[&[b"TIME"]], "TIME").await?;
        let mut parts = Frame(&reply).items().filter_map(|part| parse_integer(part.text()?));
        let (seconds, micros) = parts.next().zip(parts.next()).ok_or(NoFeed::Refused("TIME"))?;
        Ok(Reading { time: (seconds * 1_000_000 + micros) as u64, asked, answered: Instant::now() })
    }

    /// Runs commands in db 0 that must all succeed, and gives the last reply.
    pub async fn ask(&self, commands: &[&[&[u8]]], what: &'static str) -> Result<Bytes, NoFeed> {
        let (answer, answered) = oneshot::channel();
        match self.housekeeping.map_or_else(|| self.feed.sender(0), |link| link.sender(0)) {
            Ok(mut sender) => sender.send_aside(
                commands.len(),
                |out| commands.iter().for_each(|command| write::command(out, command)),
                move |replies| drop(answer.send(replies)),
            ),
            Err(Refusal::Failed(error)) => return Err(error.into()),
            Err(Refusal::UnprovenDb) => return Err(NoFeed::Refused("SELECT")),
        }
        let replies = answered.await.unwrap_or(Err(LinkError::Closed))?;
        if replies.iter().any(|reply| is_misplaced(reply)) {
            return Err(NoFeed::Misplaced);
        }
        let succeeded = !replies.iter().any(|reply| Frame(reply).is_error());
        replies.last().filter(|_| succeeded).cloned().ok_or(NoFeed::Refused(what))
    }
}

//! Finds out whether Redis sends keyspace events, and fetches what sealing needs.

use std::sync::Arc;

use bytes::Bytes;
use ring::rand::{SystemRandom, generate};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Feed, METRICS,
    seal::{Reading, Sealer},
};
use crate::{
    cache::Budget,
    resp::{Frame, parse_integer, write},
    upstream::{FeedLink, Link, LinkError, Refusal},
};

/// In db 0.
const SECRET_KEY: &[u8] = b"nearside:geo:secret";

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoFeed {
    #[error("notify-keyspace-events lacks K or A")]
    Off,
    #[error("Redis refused {0}")]
    Refused(&'static str),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the system gave no random numbers")]
    NoRandomness,
}

impl Feed {
    /// A later CONFIG SET shows in the audit, which flushes every link.
    pub async fn connect(
        shared: Arc<Link>,
        housekeeping: Option<Arc<Link>>,
        budget: Arc<Budget>,
    ) -> Result<Arc<Self>, NoFeed> {
        let question = write::encoded(&[b"CONFIG", b"GET", b"notify-keyspace-events"]);
        let setting = housekeeping.as_ref().unwrap_or(&shared).ask(&question, 1).await?;
        let flags = Frame(&setting[0]).items().nth(1).and_then(Frame::text);
        let flags = flags.ok_or(NoFeed::Refused("CONFIG GET"))?;
        if !(flags.contains(&b'K') && flags.contains(&b'A')) {
            return Err(NoFeed::Off);
        }
        let link = FeedLink::open(&shared, budget);
        // Were MULTI refused later, the commands behind it would run apart.
        let transaction = [write::encoded(&[b"MULTI"]), write::encoded(&[b"EXEC"])].concat();
        if link.link().ask(&transaction, 2).await?.iter().any(|reply| Frame(reply).is_error()) {
            return Err(NoFeed::Refused("MULTI or EXEC"));
        }
        let keeper = Keeper { feed: &link, housekeeping: housekeeping.as_deref() };
        let secret = keeper.secret(&random::<32>()?).await?;
        let sealer = Sealer::new(random()?, secret, keeper.time().await?).into();
        METRICS.geo_feeds.increment(1);
        Ok(Arc::new(Self { link, shared, housekeeping, sealer, order: Default::default() }))
    }

    /// Follows Redis's clock, and a secret that was evicted, deleted or replaced. Sidecars whose
    /// secrets differ meanwhile drop their tiles for each other's writes.
    pub async fn refresh(&self) -> Result<(), NoFeed> {
        let keeper = Keeper { feed: &self.link, housekeeping: self.housekeeping.as_deref() };
        let secret = keeper.secret(&random::<32>()?).await?;
        let clock = keeper.time().await?;
        let mut sealer = self.sealer.write();
        (sealer.secret, sealer.clock) = (secret, clock);
        Ok(())
    }
}

fn random<const N: usize>() -> Result<[u8; N], NoFeed>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    generate(&SystemRandom::new()).map(|bytes| bytes.expose()).or(Err(NoFeed::NoRandomness))
}

/// Asks under the upstream URL's credentials if there are any, so that apps need not see the secret.
struct Keeper<'a> {
    feed: &'a FeedLink,
    housekeeping: Option<&'a Link>,
}

impl Keeper<'_> {
    /// The first sidecar's `proposal` becomes the fleet's.
    async fn secret(&self, proposal: &[u8]) -> Result<Vec<u8>, NoFeed> {
        const WHAT: &str = "the key nearside:geo:secret";
        let mut found = self.ask(&[b"GET", SECRET_KEY], WHAT).await?;
        if Frame(&found).is_null() {
            found = self.ask(&[b"SET", SECRET_KEY, proposal, b"NX", b"GET"], WHAT).await?;
        }
        Ok(Frame(&found).text().unwrap_or(proposal).to_vec())
    }

    async fn time(&self) -> Result<Reading, NoFeed> {
        let asked = Instant::now();
        let reply = self.ask(&[b"TIME"], "TIME").await?;
        let mut parts = Frame(&reply).items().filter_map(|part| parse_integer(part.text()?));
        let (seconds, micros) = parts.next().zip(parts.next()).ok_or(NoFeed::Refused("TIME"))?;
        Ok(Reading { time: (seconds * 1_000_000 + micros) as u64, asked, answered: Instant::now() })
    }

    async fn ask(&self, command: &[&[u8]], what: &'static str) -> Result<Bytes, NoFeed> {
        let (answer, answered) = oneshot::channel();
        match self.housekeeping.map_or_else(|| self.feed.sender(0), |link| link.sender(0)) {
            Ok(mut sender) => sender.send_aside(
                1,
                |out| write::command(out, command),
                move |replies| drop(answer.send(replies)),
            ),
            Err(Refusal::Failed(error)) => return Err(error.into()),
            Err(Refusal::UnprovenDb) => return Err(NoFeed::Refused("SELECT")),
        }
        let reply = answered.await.unwrap_or(Err(LinkError::Closed))?.swap_remove(0);
        if Frame(&reply).is_error() { Err(NoFeed::Refused(what)) } else { Ok(reply) }
    }
}

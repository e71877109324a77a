//! A read of keys that have an origin. Its client never gets the lease, so it can always wait.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::task::JoinHandle;

use super::{CacheRule, Holder, Reading, origin::Found, reread::OwnedRead, table::Handle};
use crate::{
    clock::Time,
    command::Probe,
    fill::Read,
    resp::{Frame, Protocol, write},
    topology::Redirect,
    upstream::{Link, ReplyReceiver, User},
};

pub struct ReadThrough {
    holder: Arc<Holder>,
    user: Arc<User>,
    read: OwnedRead,
    /// With their places among the arguments.
    keys: Vec<(usize, Bytes, Arc<CacheRule>)>,
    /// Its other cache keys, which take leases as usual but are not waited for.
    others: Option<Box<Reading>>,
}

impl ReadThrough {
    /// For a read that lacks the keys at `places`. `None` unless an origin could give one of them.
    pub fn new(
        holder: &Arc<Holder>,
        user: &Arc<User>,
        read: &Read<'_>,
        places: &[usize],
    ) -> Option<Self> {
        let leases = holder.leases();
        if !leases.has_origins || read.command.probe(&read.request) != Some(Probe::Value) {
            return None;
        }
        let with_origin = |&place: &usize| {
            let key = read.request.arg(place);
            let rule = leases.rule_for(key).filter(|rule| rule.origin.is_some())?;
            user.link().admission().note_read(key);
            leases.note_reads(read.tag.db(), key, 1);
            rule.learn_reading_rights(user.link());
            Some((place, Bytes::copy_from_slice(key), Arc::clone(rule)))
        };
        let keys: Vec<_> = places.iter().filter_map(with_origin).collect();
        (!keys.is_empty()).then(|| Self {
            holder: Arc::clone(holder),
            user: Arc::clone(user),
            read: OwnedRead::new(read),
            keys,
            others: Reading::new(holder, user, read, places).map(Reading::without_waiting),
        })
    }

    /// A task, so that the loads of a whole pipeline run side by side.
    pub fn spawn(self, reply: ReplyReceiver) -> impl Future<Output = Bytes> + Send + use<> {
        let task = tokio::spawn(async move {
            let reply = self.read.reply_from(reply).await;
            match Redirect::in_reply(&reply) {
                Some(_) => Err((Box::new(self), reply)),
                None => Ok(self.complete(reply).await),
            }
        });
        async {
            match task.await {
                Ok(Ok(reply)) => reply,
                // Only when its turn has come, or it could get ahead of a write.
                Ok(Err((through, redirect))) => through.complete(redirect).await,
                Err(error) => write::refusal(error),
            }
        }
    }

    /// A null from Redis shows that the user may read the key, and so may have the origin's value.
    async fn complete(mut self, reply: Bytes) -> Bytes {
        let mut reply = self.read.follow(self.holder.leases(), &self.user, reply).await;
        if let Some(others) = self.others.take() {
            reply = others.resolve(reply).await;
        }
        let (read, link, first) = (&self.read, self.user.link(), self.read.items(&reply));
        self.keys.retain(|(place, ..)| first.get(place - 1).is_some_and(|item| item.is_null()));
        if self.keys.is_empty() {
            return reply;
        }
        let keys = self.keys.iter().map(|(_, key, rule)| (&key[..], rule));
        let loads = Loads::start(&self.holder, Some(link), read.db(), keys);
        let window = |(place, _, rule): &(usize, Bytes, Arc<CacheRule>)| {
            Some((*place, rule.settings.stale?))
        };
        if let Some(windows) = self.keys.iter().map(window).collect::<Option<Vec<_>>>()
            && let Some(stale) = read.fetch_stale(link, &windows).await
        {
            self.keys.iter().for_each(|(.., rule)| rule.metrics.stale_served.increment(1));
            return stale;
        }
        let found = loads.finish().await;
        if found.iter().all(|found| matches!(found, Found::Nothing | Found::Absent)) {
            return reply;
        }
        // This also brings what was stored into L1.
        let again = read.fetch(self.holder.leases(), &self.user, link.l1.position() + 1).await;
        let again = if Frame(&again).is_error() { Vec::new() } else { read.items(&again) };
        let found: HashMap<_, _> =
            self.keys.iter().map(|(place, ..)| place - 1).zip(found).collect();
        read.assemble(first.len(), |index, out| match (found.get(&index), again.get(index)) {
            (Some(Found::Value(value)), _) => write::bulk(out, value),
            (Some(Found::InRedis), Some(stored)) => out.extend_from_slice(stored.0),
            _ => out.extend_from_slice(first[index].0),
        })
    }
}

/// Some keys' loads, under way.
pub(super) struct Loads {
    holder: Arc<Holder>,
    loads: Vec<(Handle, JoinHandle<Found>)>,
}

impl Loads {
    /// With no `link`, they go straight to the origin.
    pub fn start<'a>(
        holder: &Arc<Holder>,
        link: Option<&Arc<Link>>,
        db: u32,
        keys: impl Iterator<Item = (&'a [u8], &'a Arc<CacheRule>)>,
    ) -> Self {
        let (leases, table) = (holder.leases(), &holder.leases().table);
        let load = |(key, rule)| {
            let refill = table
                .enter(db, key, rule)
                .unwrap_or_else(|| table.detached(db, &Bytes::copy_from_slice(key), rule));
            (refill.clone(), leases.load_from_origin(refill, link.cloned()))
        };
        Self { holder: Arc::clone(holder), loads: keys.map(load).collect() }
    }

    /// A key that the origin failed to give counts as a miss given to the client, whose app may then fill it.
    pub async fn finish(self) -> Vec<Found> {
        let mut all = Vec::with_capacity(self.loads.len());
        for (refill, load) in self.loads {
            let found = load.await.unwrap_or(Found::Nothing);
            if found == Found::Nothing {
                self.holder.give_miss(&refill, false, None, Time::now());
            }
            all.push(found);
        }
        all
    }

    /// `reply` with each key's value, or a null, put in at its offset.
    pub async fn fill_in(self, reply: Vec<u8>, offsets: Vec<usize>, protocol: Protocol) -> Bytes {
        let (mut out, mut written) = (Vec::new(), 0);
        for (found, offset) in self.finish().await.into_iter().zip(offsets) {
            out.extend_from_slice(&reply[std::mem::replace(&mut written, offset)..offset]);
            match found {
                Found::Value(value) => write::bulk(&mut out, &value),
                _ => out.extend_from_slice(protocol.null()),
            }
        }
        out.extend_from_slice(&reply[written..]);
        out.into()
    }
}

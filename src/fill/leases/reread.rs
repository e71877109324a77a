//! What a waiting read does on its link: watch its keys, read again, and read a stale copy.

use std::{
    future::pending,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use tokio::{sync::oneshot, time::sleep};

use super::{Leases, names::Companion, redirects::MAX_REDIRECTS, table::Handle};
use crate::{
    cache::{KeyHash, Position, Saving, Tag},
    clock::Time,
    command::{Command, Reading},
    fill::{Loader, Read, Source},
    resp::{Frame, Protocol, RequestScanner, Shape, downgrade, write},
    topology::Redirect,
    upstream::{Link, LinkError, Profile, Refusal, ReplyReceiver, User},
};

/// A node tells nothing of a key that it has sent elsewhere, so that is looked at this often.
const LOOK_ELSEWHERE_EVERY: Duration = Duration::from_millis(25);

/// A [`Read`] that outlives the client's buffer.
pub struct OwnedRead {
    request: Bytes,
    command: &'static Command,
    pub reading: Reading,
    protocol: Protocol,
    tag: Tag,
    shape: Shape,
}

impl OwnedRead {
    pub fn new(read: &Read<'_>) -> Self {
        let Read { request, command, reading, protocol, tag } = *read;
        Self {
            request: Bytes::copy_from_slice(request.raw()),
            command,
            reading,
            protocol,
            tag,
            shape: read.shape(),
        }
    }

    pub fn db(&self) -> u32 {
        self.tag.db()
    }

    /// The part of the reply for each key.
    pub fn items<'a>(&self, reply: &'a [u8]) -> Vec<Frame<'a>> {
        if self.reading == Reading::PerKey {
            Frame(reply).items().collect()
        } else {
            vec![Frame(reply)]
        }
    }

    fn with<T>(&self, use_it: impl FnOnce(&Read<'_>) -> T) -> Option<T> {
        let Self { command, reading, protocol, tag, .. } = *self;
        RequestScanner::with_first(&self.request, |request| {
            use_it(&Read { request: *request, command, reading, protocol, tag })
        })
    }

    /// From L1, unless it is read key by key.
    pub fn cached(&self, link: &Link) -> Option<Bytes> {
        let now = Time::now();
        let look_up = |read: &Read<'_>| {
            link.l1.get(&read.slots().next()?.1, now, Saving::RoundTrip, |body, _| body.to_bytes())
        };
        let is_possible = self.reading != Reading::PerKey && link.is_trusted(now);
        is_possible.then(|| self.with(look_up))??
    }

    /// The reply in the client's protocol, as of `after` on the link or later. A crowd that wakes
    /// together shares one read.
    pub async fn fetch(&self, leases: &Leases, user: &User, after: Position) -> Bytes {
        let reply = self.fetch_here(&leases.loader, user, after).await;
        self.follow(leases, user, reply).await
    }

    /// `reply`, or if that is a redirect, the reply of the node that it leads to.
    pub async fn follow(&self, leases: &Leases, user: &User, mut reply: Bytes) -> Bytes {
        let mut from = user.link().node_id();
        for _ in 0..MAX_REDIRECTS {
            let Some(redirect) = Redirect::in_reply(&reply) else { break };
            let Some(last) = leases.topology.shard(from) else { break };
            let node = &leases.topology.follow(&redirect, last.node.dialer()).node;
            let user = node.user(user.credentials().cloned());
            let Ok(answer) = user.link().sender(self.db()).map(|mut sender| {
                if redirect.is_ask {
                    sender.send(&[b"ASKING"]);
                }
                sender.forward(&self.request)
            }) else {
                break;
            };
            (from, reply) = (node.id(), self.reply_from(answer).await);
        }
        reply
    }

    async fn fetch_here(&self, loader: &Loader, user: &User, after: Position) -> Bytes {
        let (link, mut may_join) = (user.link(), true);
        loop {
            let now = Time::now();
            let send = |read: &Read<'_>| match link.is_trusted(now) {
                true => {
                    let joined = may_join.then(|| loader.join(link, read, after)).flatten();
                    joined
                        .filter(|load| load.last >= after)
                        .map_or_else(|| loader.load(link, read, now), Ok)
                }
                false => Loader::forward(link, read),
            };
            let sent = self.with(send).unwrap_or(Err(Refusal::Failed(LinkError::Closed)));
            match sent.map(|answer| answer.source) {
                Ok(Source::Own(reply)) => return self.reply_from(reply).await,
                Ok(Source::Joined(loaded)) => match loaded.await {
                    Ok(loaded) if now < loaded.expires => {
                        return downgrade(loaded.reply, self.shape, self.protocol);
                    }
                    _ => may_join = false,
                },
                Err(Refusal::Failed(error)) => return error.reply(),
                Err(Refusal::UnprovenDb) => {
                    match user.prove_db(self.db(), &Profile::default()).await {
                        Ok(None) => {}
                        Ok(Some(refusal)) => return refusal,
                        Err(error) => return error.reply(),
                    }
                }
            }
        }
    }

    /// Redis's reply to this read, in the client's protocol.
    pub async fn reply_from(&self, reply: ReplyReceiver) -> Bytes {
        let reply = reply.await.unwrap_or(Err(LinkError::Closed));
        reply
            .map_or_else(|error| error.reply(), |reply| downgrade(reply, self.shape, self.protocol))
    }

    /// A reply of `count` parts, each of which `write_item` writes.
    pub fn assemble(&self, count: usize, mut write_item: impl FnMut(usize, &mut Vec<u8>)) -> Bytes {
        let mut reply = Vec::new();
        if self.reading == Reading::PerKey {
            write::header(&mut reply, b'*', count);
        }
        (0..count).for_each(|index| write_item(index, &mut reply));
        reply.into()
    }

    /// The reply with the keys at these places read from their stale copies, if each has expired
    /// within its window. A copy with longer to live belongs to a value that was deleted.
    pub async fn fetch_stale(&self, link: &Link, windows: &[(usize, Duration)]) -> Option<Bytes> {
        let commands = self.with(|read| {
            let mut args: Vec<_> =
                read.request.args_from(0).map(|arg| self.request.slice_ref(arg)).collect();
            let mut commands = Vec::new();
            for (place, _) in windows {
                args[*place] = Companion::Stale.of(&args[*place]);
                write::command(&mut commands, &[b"PTTL", &args[*place]]);
            }
            let read = write::encoded(&args.iter().map(|arg| &arg[..]).collect::<Vec<_>>());
            [&read[..], &commands].concat()
        })?;
        let (answer, answered) = oneshot::channel();
        let encode = |out: &mut Vec<u8>| out.extend_from_slice(&commands);
        link.sender(self.db())
            .ok()?
            .send_group(windows.len() + 1, encode, move |replies| drop(answer.send(replies)));
        let replies = answered.await.ok()?.ok()?;
        let (reply, ttls) = replies.split_first()?;
        let has_expired = |(ttl, (_, window)): (&Bytes, &(usize, Duration))| {
            Frame(ttl).integer().is_some_and(|left| (0..=window.as_millis() as i64).contains(&left))
        };
        let usable = !Frame(reply).is_error() && ttls.iter().zip(windows).all(has_expired);
        usable.then(|| downgrade(reply.clone(), self.shape, self.protocol))
    }
}

/// Wakes when one of some keys is written, or its lease ends early. Redis announces both, since a
/// holder that lets go touches the marker, so a fill that bypasses every sidecar wakes it too.
pub struct Watch {
    changes: Vec<Pin<Box<dyn Future<Output = ()> + Send>>>,
    /// From here on the link, every key is watched.
    pub position: Position,
}

impl Watch {
    pub fn set<'a>(link: &Link, refills: impl Iterator<Item = &'a Handle>) -> Self {
        let mut watch = Self { changes: Vec::new(), position: link.l1.position() + 1 };
        for refill in refills {
            watch.changes.push(Box::pin(Arc::clone(&refill.released).notified_owned()));
            // Redis tracks names whatever their db.
            let Ok(mut sender) = link.sender_in_any_db() else { continue };
            if link.is_in_cluster() {
                let reply = sender.forward(&write::encoded(&[b"PTTL", &refill.key]));
                watch.changes.push(Box::pin(async {
                    match reply.await.ok().and_then(|reply| Redirect::in_reply(&reply.ok()?)) {
                        Some(_) => sleep(LOOK_ELSEWHERE_EVERY).await,
                        None => pending().await,
                    }
                }));
            }
            let marker = (link.may_mark() == Some(true)).then(|| Companion::Marker.of(&refill.key));
            for name in [&refill.key].into_iter().chain(&marker) {
                let (mut change, position) = link.l1.watch(KeyHash::of(name), || {
                    sender.send(&[b"CLIENT", b"CACHING", b"YES"]);
                    sender.send(&[b"PTTL", name]);
                    sender.position()
                });
                watch.position = watch.position.max(position);
                watch.changes.push(Box::pin(async move { drop(change.changed().await) }));
            }
        }
        watch
    }

    pub fn poll_change(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let changed = self.changes.iter_mut().any(|change| change.as_mut().poll(cx).is_ready());
        if changed { Poll::Ready(()) } else { Poll::Pending }
    }
}

//! Sends a write inside its bracket, and gives the client the reply of the write alone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{Channel, Feed, METRICS, Patch, bracket::END, order::ReplySender, seal::Stamp};
use crate::{
    cache::KeyHash,
    resp::{Frame, Request, write},
    upstream::{LinkError, Refusal, Replies, ReplyReceiver, Sender},
};

const COMMANDS: usize = 5;
const ABORTED_BY: &str = "EXECABORT Transaction discarded because of: ";

/// A write to announce.
pub struct Announcement {
    pub db: u32,
    pub patch: Patch,
    /// Whether this feed listens to the key, so that the announcement will come back.
    pub comes_back: bool,
    /// Set if Redis does not let this user announce writes to the key.
    pub refused: Arc<AtomicBool>,
}

struct Sent {
    feed: Arc<Feed>,
    db: u32,
    key: KeyHash,
    request: Bytes,
    removes: bool,
    awaited: Option<Stamp>,
    refused: Arc<AtomicBool>,
}

impl Feed {
    /// If Redis refuses the bracket, the write is sent again alone. So until it is answered, its
    /// client must send nothing that has to follow it.
    pub fn announce(
        self: &Arc<Self>,
        sender: &mut Sender<'_>,
        request: &Request<'_>,
        Announcement { db, patch, comes_back, refused }: Announcement,
    ) -> Option<ReplyReceiver> {
        let (channel, removes) = (Channel::Announcements.name(db, request.arg(1)), patch.removes());
        // Under the link's lock, so that stamps reach Redis in order.
        let (stamp, sealed) = self.sealer.write().seal(&channel, patch)?;
        let sent = Sent {
            feed: Arc::clone(self),
            db,
            key: KeyHash::of(request.arg(1)),
            request: Bytes::copy_from_slice(request.raw()),
            removes,
            awaited: comes_back.then_some(stamp),
            refused,
        };
        self.shared.l1.void(sent.key);
        METRICS.geo_announcements.increment(1);
        let (client, reply) = oneshot::channel();
        let bracket = |out: &mut Vec<u8>| {
            write::command(out, &[b"MULTI"]);
            write::command(out, &[b"PUBLISH", &channel, &sealed]);
            out.extend_from_slice(request.raw());
            write::command(out, &[b"PUBLISH", &channel, END]);
            write::command(out, &[b"EXEC"]);
        };
        sender.send_aside(COMMANDS, bracket, move |replies| sent.on_replies(replies, client));
        Some(reply)
    }
}

impl Sent {
    fn on_replies(self, replies: Result<Replies, LinkError>, client: ReplySender) {
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => return self.answer(Err(error), client),
        };
        let [multi, begin, queued, _, exec] = &replies[..] else { return };
        if [multi, begin, exec].iter().any(|reply| lacks_rights(reply)) {
            self.refused.store(true, Relaxed);
        }
        if let Some(reply) = Frame(exec).items().nth(1) {
            let reply = exec.slice_ref(reply.0);
            return match self.awaited {
                Some(stamp) => self.feed.hold(stamp, reply, client),
                None => self.answer(Ok(reply), client),
            };
        }
        if Frame(multi).is_error() {
            // There was no transaction, so the write ran alone.
            return self.answer(Ok(queued.clone()), client);
        }
        let text = Frame(exec).lossy_text();
        let cause = match text.strip_prefix(ABORTED_BY) {
            _ if Frame(queued).is_error() => Some(queued.clone()),
            Some(cause) if !lacks_rights(exec) => Some(write::error(cause)),
            _ => None,
        };
        match cause {
            // A full Redis 7.0 refuses a whole transaction, but not a ZREM.
            Some(error) if !self.removes => self.answer(Ok(error), client),
            _ => self.send_alone(exec, client),
        }
    }

    fn answer(&self, reply: Result<Bytes, LinkError>, client: ReplySender) {
        self.feed.shared.count_delivery();
        drop(client.send(reply));
    }

    fn send_alone(self, aborted: &Bytes, client: ReplySender) {
        let link = &self.feed.shared;
        let mut sender = match link.sender(self.db) {
            Ok(sender) => sender,
            Err(Refusal::Failed(error)) => return self.answer(Err(error), client),
            Err(Refusal::UnprovenDb) => return self.answer(Ok(aborted.clone()), client),
        };
        link.void(self.key);
        sender.send_group(
            1,
            |out| out.extend_from_slice(&self.request),
            move |replies| drop(client.send(replies.map(|mut replies| replies.swap_remove(0)))),
        );
    }
}

fn lacks_rights(reply: &[u8]) -> bool {
    Frame(reply).is_error() && memchr::memmem::find(reply, b"NOPERM").is_some()
}

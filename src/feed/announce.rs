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
const SCRIPT: &[u8] = include_bytes!("bracket.lua");
/// Lua unpacks some 8,000 values at most.
const MAX_SCRIPT_ARGUMENTS: usize = 4096;
const ABORTED_BY: &str = "EXECABORT Transaction discarded because of: ";

/// A write to announce.
pub struct Announcement {
    pub db: u32,
    pub patch: Patch,
    /// Whether this feed listens to the key, so that the announcement will come back.
    pub comes_back: bool,
    pub standing: Arc<Standing>,
}

/// What Redis has made of one user's announcements for one key.
#[derive(Default)]
pub struct Standing {
    accepted: AtomicBool,
    refused: AtomicBool,
}

impl Standing {
    pub fn is_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }

    pub fn is_refused(&self) -> bool {
        self.refused.load(Relaxed)
    }
}

struct Sent {
    feed: Arc<Feed>,
    db: u32,
    key: KeyHash,
    request: Bytes,
    removes: bool,
    awaited: Option<Stamp>,
    standing: Arc<Standing>,
}

impl Feed {
    /// If Redis refuses the bracket, the write is sent again alone. So until it is answered, its
    /// client must send nothing that has to follow it.
    pub fn announce(
        self: &Arc<Self>,
        sender: &mut Sender<'_>,
        request: &Request<'_>,
        Announcement { db, patch, comes_back, standing }: Announcement,
    ) -> Option<ReplyReceiver> {
        if self.is_sharded && request.count() > MAX_SCRIPT_ARGUMENTS {
            return None;
        }
        let (channel, removes) =
            (Channel::Announcements.name(self, db, request.arg(1)), patch.removes());
        // Under the link's lock, so that stamps reach Redis in order.
        let (stamp, sealed) = self.sealer.write().seal(&channel, patch)?;
        let sent = Sent {
            feed: Arc::clone(self),
            db,
            key: KeyHash::of(request.arg(1)),
            request: Bytes::copy_from_slice(request.raw()),
            removes,
            awaited: comes_back.then_some(stamp),
            standing,
        };
        self.shared.l1.void(sent.key);
        METRICS.geo_announcements.increment(1);
        let (client, reply) = oneshot::channel();
        let bracket = |out: &mut Vec<u8>| {
            if self.is_sharded {
                let script = [b"EVAL", SCRIPT, b"1", request.arg(1), &channel, &sealed, END];
                return write::command(
                    out,
                    &script.into_iter().chain(request.args_from(0)).collect::<Vec<_>>(),
                );
            }
            write::command(out, &[b"MULTI"]);
            write::command(out, &[b"PUBLISH", &channel, &sealed]);
            out.extend_from_slice(request.raw());
            write::command(out, &[b"PUBLISH", &channel, END]);
            write::command(out, &[b"EXEC"]);
        };
        let count = if self.is_sharded { 1 } else { COMMANDS };
        sender.send_aside(count, bracket, move |replies| sent.on_replies(replies, client));
        Some(reply)
    }
}

impl Sent {
    fn on_replies(self, replies: Result<Replies, LinkError>, client: ReplySender) {
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => return self.answer(Err(error), client),
        };
        let Some(last) = replies.last() else { return };
        let (fate, is_refused) = match <&[Bytes; COMMANDS]>::try_from(&replies[..]) {
            Ok(replies @ [multi, begin, _, _, exec]) => (
                Fate::of(replies, self.removes),
                is_barred(multi) || is_barred(begin) || lacks_rights(exec),
            ),
            Err(_) => {
                let fate = Fate::of_script(last);
                let is_refused = fate == Fate::SendAlone;
                (fate, is_refused)
            }
        };
        if is_refused {
            self.standing.refused.store(true, Relaxed);
        }
        match fate {
            Fate::Ran(reply) => {
                self.standing.accepted.store(true, Relaxed);
                match self.awaited {
                    Some(stamp) => self.feed.hold(stamp, reply, client),
                    None => self.answer(Ok(reply), client),
                }
            }
            Fate::Settled(reply) => self.answer(Ok(reply), client),
            Fate::SendAlone => self.send_alone(last, client),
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

/// What became of the write in a bracket.
#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Ran(Bytes),
    /// The client gets this reply, and no announcement is to be awaited.
    Settled(Bytes),
    SendAlone,
}

impl Fate {
    /// Inside a script, Redis words a lack of rights differently, so that write is sent again too.
    fn of_script(reply: &Bytes) -> Self {
        match Frame(reply).items().next() {
            Some(inner) if !is_barred(inner.0) => Self::Ran(reply.slice_ref(inner.0)),
            None if Frame(reply).is_error() && !is_barred(reply) => Self::Settled(reply.clone()),
            _ => Self::SendAlone,
        }
    }

    fn of([multi, begin, queued, end, exec]: &[Bytes; COMMANDS], removes: bool) -> Self {
        if let Some(reply) = Frame(exec).items().nth(1) {
            return Self::Ran(exec.slice_ref(reply.0));
        }
        if Frame(multi).is_error() {
            // There was no transaction, so the write ran alone.
            return Self::Settled(queued.clone());
        }
        // A full Redis 7.0 refuses a whole transaction, but not a ZREM.
        if removes {
            return Self::SendAlone;
        }
        if Frame(queued).is_error() {
            return Self::Settled(queued.clone());
        }
        // A refusal that comes and goes, as at the edge of `maxmemory`, may spare the GEOADD behind
        // this one, which must not be overtaken. Redis refuses any GEOADD while it lasts.
        let passing = [begin, end].into_iter().find(|one| Frame(one).is_error() && !is_barred(one));
        match (passing, Frame(exec).lossy_text().strip_prefix(ABORTED_BY)) {
            (Some(error), _) => Self::Settled(error.clone()),
            (None, Some(cause)) if !lacks_rights(exec) => Self::Settled(write::error(cause)),
            _ => Self::SendAlone,
        }
    }
}

/// Whether a command is refused for good: by the ACL, or because the server does not offer it.
fn is_barred(reply: &[u8]) -> bool {
    reply.starts_with(b"-ERR") || lacks_rights(reply)
}

fn lacks_rights(reply: &[u8]) -> bool {
    Frame(reply).is_error() && memchr::memmem::find(reply, b"NOPERM").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_geoadd_is_sent_again_only_after_a_refusal_that_lasts() {
        let (full, barred) = ("-OOM command not allowed\r\n", "-NOPERM no channel\r\n");
        let fate = |begin: &'static str, end: &'static str, removes| {
            let aborted = "-EXECABORT Transaction discarded because of previous errors.\r\n";
            Fate::of(&["+OK\r\n", begin, "+QUEUED\r\n", end, aborted].map(Bytes::from), removes)
        };
        assert_eq!(fate("+QUEUED\r\n", full, false), Fate::Settled(full.into()));
        assert_eq!(fate(full, "+QUEUED\r\n", false), Fate::Settled(full.into()));
        assert_eq!(fate(full, full, true), Fate::SendAlone);
        assert_eq!(fate(barred, barred, false), Fate::SendAlone);
    }
}

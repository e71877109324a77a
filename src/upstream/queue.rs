//! Commands on their way to a shared link, and who waits for each reply.

use std::{collections::VecDeque, task::Waker};

use bytes::Bytes;
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::LinkError;
use crate::{cache::Position, clock::Time, resp::write};

pub type ReplyReceiver = oneshot::Receiver<Result<Bytes, LinkError>>;
pub type RunReceiver = oneshot::Receiver<Result<Replies, LinkError>>;
pub type Replies = SmallVec<[Bytes; 4]>;
type Continuation = Box<dyn FnOnce(Result<Replies, LinkError>) + Send>;

/// Why nothing can be queued.
#[derive(Debug)]
pub enum Refusal {
    Failed(LinkError),
    /// It is not the link's own db, and the link has yet to see Redis let this user select it.
    UnprovenDb,
}

pub(super) enum Pending {
    Reply(oneshot::Sender<Result<Bytes, LinkError>>),
    /// One client's consecutive commands, which share a channel and a wake-up.
    Run {
        count: usize,
        client: oneshot::Sender<Result<Replies, LinkError>>,
    },
    /// `aside` is for [`Sender::send_aside`].
    Group {
        count: usize,
        then: Continuation,
        aside: bool,
    },
    Discard,
    Select,
    /// A PING, to learn whether the server as a whole is refusing commands.
    StateCheck,
    Heartbeat {
        sent: Time,
    },
    Audit {
        sent: Time,
    },
}

impl Pending {
    pub fn complete(self, replies: Result<Replies, LinkError>) {
        match self {
            Self::Reply(client) => {
                drop(client.send(replies.map(|mut replies| replies.swap_remove(0))))
            }
            Self::Run { client, .. } => drop(client.send(replies)),
            Self::Group { then, .. } => then(replies),
            _ => {}
        }
    }
}

/// Released once the link has been read up to `position`.
pub(super) struct Waiter {
    pub position: Position,
    /// Set if it holds up another link's reply, which may only wait so long.
    pub impatient_since: Option<Time>,
    pub _release: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub bytes: Vec<u8>,
    pub pending: VecDeque<Pending>,
    pub waiters: VecDeque<Waiter>,
    /// The position of the last reply that is owed.
    pub end: Position,
    /// The db that the next command would run in.
    pub db: u32,
    pub proven_dbs: SmallVec<[u32; 4]>,
    /// Set between attempts to connect, when commands fail at once.
    pub outage: Option<LinkError>,
    pub driver: Option<Waker>,
}

impl Queue {
    /// How many wait on what has yet to be written.
    pub fn len(&self) -> usize {
        self.pending.len() + self.waiters.len()
    }

    pub fn push(&mut self, command: &[&[u8]], pending: Pending) {
        write::command(&mut self.bytes, command);
        self.expect(1, pending);
    }

    fn expect(&mut self, replies: usize, pending: Pending) {
        self.end += replies as Position;
        self.pending.push_back(pending);
    }
}

/// The end of one link's queue at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    queue: usize,
    end: Position,
}

/// The right to queue commands, which go out together and in order. Hold it briefly.
pub struct Sender<'a>(pub(super) MutexGuard<'a, Queue>);

impl Sender<'_> {
    /// The position of the reply to the last command queued.
    #[inline]
    pub fn position(&self) -> Position {
        self.0.end
    }

    #[inline]
    pub fn forward(&mut self, request: &[u8]) -> ReplyReceiver {
        let (sender, receiver) = oneshot::channel();
        self.0.bytes.extend_from_slice(request);
        self.0.expect(1, Pending::Reply(sender));
        receiver
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { queue: std::ptr::from_ref::<Queue>(&self.0).addr(), end: self.0.end }
    }

    /// Like [`Self::forward`], but later commands may join it.
    #[inline]
    pub fn start_run(&mut self, request: &[u8]) -> RunReceiver {
        let (client, receiver) = oneshot::channel();
        self.0.bytes.extend_from_slice(request);
        self.0.expect(1, Pending::Run { count: 1, client });
        receiver
    }

    /// Adds to the run that ends at `mark`, unless it has gone out or something has followed it.
    #[inline]
    pub fn extend_run(&mut self, mark: Mark, request: &[u8]) -> bool {
        let is_last = mark == self.mark();
        let queue = &mut *self.0;
        let (true, Some(Pending::Run { count, .. })) = (is_last, queue.pending.back_mut()) else {
            return false;
        };
        *count += 1;
        queue.end += 1;
        queue.bytes.extend_from_slice(request);
        true
    }

    /// Sends a command whose reply nobody needs.
    pub fn send(&mut self, command: &[&[u8]]) {
        self.0.push(command, Pending::Discard);
    }

    /// Likewise, encoded already.
    pub fn send_encoded(&mut self, command: &[u8]) {
        self.0.bytes.extend_from_slice(command);
        self.0.expect(1, Pending::Discard);
    }

    /// Sends the `count` commands that `encode` writes. The link's task calls `then` with their
    /// replies, so it runs even if the client that asked has gone.
    pub fn send_group(
        &mut self,
        count: usize,
        encode: impl FnOnce(&mut Vec<u8>),
        then: impl FnOnce(Result<Replies, LinkError>) + Send + 'static,
    ) {
        encode(&mut self.0.bytes);
        self.0.expect(count, Pending::Group { count, then: Box::new(then), aside: false });
    }

    /// Like [`Self::send_group`], for replies that need not keep their order with this user's
    /// tiles, or whose `then` sees to that itself.
    pub fn send_aside(
        &mut self,
        count: usize,
        encode: impl FnOnce(&mut Vec<u8>),
        then: impl FnOnce(Result<Replies, LinkError>) + Send + 'static,
    ) {
        encode(&mut self.0.bytes);
        self.0.expect(count, Pending::Group { count, then: Box::new(then), aside: true });
    }

    /// Resolves once every invalidation that Redis has sent until now has been applied, or L1 was
    /// flushed. The reply to any later command proves that; a PING goes out only if none follows.
    pub fn catch_up(&mut self) -> oneshot::Receiver<()> {
        self.wait(None)
    }

    pub(super) fn wait(&mut self, impatient_since: Option<Time>) -> oneshot::Receiver<()> {
        let (release, released) = oneshot::channel();
        let position = self.0.end + 1;
        self.0.waiters.push_back(Waiter { position, impatient_since, _release: release });
        released
    }
}

impl Drop for Sender<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.0.driver.take() {
            driver.wake();
        }
    }
}

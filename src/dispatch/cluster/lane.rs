//! One client's session with one node, fed with whole requests and read as whole replies.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};

use super::Lost;
use crate::{
    config::Credentials,
    dispatch::{Arrival, Input, Services, Turn, session::Session},
    fill::leases::Holder,
    resp::{Frame, FrameScanner, Output, write},
    upstream::{LinkError, Node, Profile},
};

/// Larger buffers are given back at rest, since a client may have a lane to every node.
const KEPT_BUFFER: usize = 1024;

/// What all the lanes of one client have in common.
pub struct Identity {
    pub services: Arc<Services>,
    pub holder: Option<Arc<Holder>>,
    pub arrival: Arrival,
    pub credentials: Option<Credentials>,
    pub profile: Profile,
}

enum Login {
    Done,
    /// With the requests that wait, which would run as the default user behind a refused AUTH.
    UnderWay(BytesMut),
    /// The node cannot be asked. Every request gets this reply.
    Failed(Bytes),
}

pub struct Lane {
    pub session: Session,
    /// For WAIT.
    pub has_written: bool,
    input: Input,
    output: Output,
    /// Whole frames, taken from `output`.
    frames: Bytes,
    owed: usize,
    login: Login,
    turn: Turn,
}

impl Lane {
    pub fn open(identity: &Identity, node: &Arc<Node>) -> Box<Self> {
        let mut lane = Self::unauthenticated(identity, node);
        lane.log_in(identity);
        lane
    }

    pub fn unauthenticated(identity: &Identity, node: &Arc<Node>) -> Box<Self> {
        let mut session = Session::new(Arc::clone(&identity.services), identity.arrival);
        (session.node, session.is_lane) = (Arc::clone(node), true);
        session.client.profile.clone_from(&identity.profile);
        let (has_written, input, output, frames, owed) = Default::default();
        let (login, turn) = (Login::Done, Turn::Waiting);
        let mut lane = Self { session, has_written, input, output, frames, owed, login, turn };
        lane.renew(identity);
        Box::new(lane)
    }

    /// Each node has users of its own, so each judges the client anew.
    pub fn log_in(&mut self, identity: &Identity) {
        self.session.client.user = None;
        if let Some(Credentials { user, password }) = &identity.credentials {
            self.input.buffer = BytesMut::from(write::encoded(&[b"AUTH", user, password]));
            self.login = Login::UnderWay(BytesMut::new());
        }
    }

    pub fn renew(&mut self, identity: &Identity) {
        self.session.take_on(Arc::clone(&identity.services), identity.holder.clone());
    }

    pub fn send(&mut self, requests: &[u8], replies: usize) {
        self.owed += replies;
        match &mut self.login {
            Login::Done => self.input.buffer.extend_from_slice(requests),
            Login::UnderWay(waiting) => waiting.extend_from_slice(requests),
            Login::Failed(_) => {}
        }
    }

    /// Tells a read that waits for a lease what stands behind it on other lanes.
    pub fn set_followed(&mut self, is_followed: bool, is_in_the_way: bool) {
        self.input.is_followed = Some(is_followed);
        self.session.pipeline.is_in_the_way |= is_in_the_way && !self.session.pipeline.is_empty();
    }

    /// The client has finished sending, and Redis decides what that means for a blocked command.
    pub fn finish_sending(&mut self) {
        self.input.ended |= matches!(self.login, Login::Done);
    }

    pub fn owes_replies(&self) -> bool {
        self.owed > 0
    }

    pub fn is_active(&self) -> bool {
        self.owes_replies() || self.session.conversation.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.turn == Turn::Close
    }

    fn is_revoked(&self) -> bool {
        self.session.client.user.as_ref().is_none_or(|user| user.link().is_revoked())
    }

    /// Whether a new lane should take its place.
    pub fn is_spent(&self) -> bool {
        !self.owes_replies() && (self.is_closed() || self.session.node.is_retired())
    }

    /// Whether all that it was sent has been answered, though the frames may be unread.
    pub fn is_quiet(&self) -> bool {
        matches!(self.login, Login::Done) && self.input.buffer.is_empty() && self.session.is_quiet()
    }

    /// The reason why the node could not be asked to let the client in.
    pub fn failure(&self) -> Option<&Bytes> {
        if let Login::Failed(reply) = &self.login { Some(reply) } else { None }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        if self.is_closed() {
            return;
        }
        self.turn = self.session.poll(cx, &mut self.input, &mut self.output);
        let Login::UnderWay(waiting) = &mut self.login else { return };
        if self.output.is_empty() {
            return;
        }
        let verdict = self.output.take();
        if !Frame(&verdict).is_error() {
            self.input.buffer = std::mem::take(waiting);
            self.login = Login::Done;
            return self.poll(cx);
        }
        self.turn = Turn::Close;
        match LinkError::Refused(verdict.clone()).is_denial() {
            true => (self.frames, self.login) = (verdict, Login::Done),
            false => self.login = Login::Failed(verdict),
        }
    }

    /// The next reply that is owed. The lane must have been polled.
    pub fn reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Lost>> {
        let reply = match self.failure().cloned().or_else(|| self.frame(cx)) {
            Some(reply) => reply,
            None if !self.is_closed() => return Poll::Pending,
            None if self.input.ended || self.is_revoked() => return Poll::Ready(Err(Lost)),
            None => LinkError::Closed.in_flight().reply(),
        };
        self.owed -= 1;
        if self.owed == 0 {
            self.shrink();
        }
        Poll::Ready(Ok(reply))
    }

    /// The next frame that has arrived, be it a reply or a message.
    pub fn frame(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        if self.frames.is_empty() {
            if self.output.is_empty() && self.turn == Turn::OutputFull {
                self.poll(cx);
            }
            self.frames = self.output.take();
        }
        let length = FrameScanner::default().scan(&self.frames).ok()??;
        Some(self.frames.split_to(length))
    }

    fn shrink(&mut self) {
        if self.input.buffer.is_empty() && self.input.buffer.try_reclaim(KEPT_BUFFER + 1) {
            self.input.buffer = BytesMut::new();
        }
        self.output.tail().shrink_to(KEPT_BUFFER);
    }
}

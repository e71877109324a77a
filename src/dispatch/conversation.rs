//! A client's exchange with Redis over a pinned link. Bytes pass untouched; the replies are only
//! counted and read, to know what state the connection is in and when the link is clean again.

use std::{collections::VecDeque, pin::Pin as StdPin, sync::Arc, task::Context, time::Duration};

use bytes::Bytes;
use tokio::time::{Sleep, sleep};

use super::{
    budget::restore_refusal,
    client::{Change, Client},
    pipeline::Collecting,
    route::Pin,
    subscriptions::{Notice, Subscriptions},
};
use crate::{
    cache::KeyHash,
    clock::Time,
    command::{Kind, lookup},
    fill::leases::Rewrite,
    resp::{Frame, Output, Protocol, Request, write},
    socket::yield_to_others,
    upstream::{Barrier, Label, LinkError, Node, PinnedLink, User, Wire},
};

/// Beyond these, further requests wait in the client's own buffer.
const MAX_UNSENT: usize = 1024 * 1024;
const MAX_AWAITED: usize = 16 * 1024;
/// Other clients get a turn after this much reading.
const READS_IN_A_ROW: usize = 3;
const MAX_HELD: usize = 64 * 1024;

const KEEP_ALIVE_AFTER: Duration = Duration::from_millis(500);

struct Awaited {
    kind: Kind,
    change: Option<Box<Change>>,
    /// For pub/sub: the confirmations still to come, or none if the command named no channel.
    confirmations: usize,
}

pub struct Conversation {
    link: PinnedLink,
    owner: Arc<User>,
    outage: StdPin<Box<dyn Future<Output = ()> + Send>>,
    awaited: VecDeque<Awaited>,
    awaited_multis: usize,
    in_multi: bool,
    watching: bool,
    subscriptions: Subscriptions,
    /// The client has seen or changed this very connection, so it keeps it.
    kept: bool,
    takes_writes: bool,
    /// Replies can no longer be counted. Everything goes through, for good.
    taken_over: bool,
    monitoring: bool,
    /// It is no longer the owner's.
    spent: bool,
    /// Redis was told that no more is coming.
    half_closed: bool,
    /// A command is under way whose effect Redis will not announce.
    unannounced: bool,
    /// Keys under way to be written. Redis announces nearly every write, but not BITFIELD's padding.
    written: Vec<KeyHash>,
    /// How many of the next replies are to the sidecar's own commands.
    hidden: usize,
    /// What was added to the transaction whose EXEC is answered after those.
    appendix: Option<Rewrite>,
    active_at: Time,
    /// While a reply is due: how much was unsent, and when to give up unless something moves.
    silence: Option<(usize, StdPin<Box<Sleep>>)>,
    /// Read, and waiting for the shared links to catch up.
    held: Vec<Bytes>,
    holds_replies: bool,
    barrier: Barrier,
}

impl Conversation {
    pub fn new(link: PinnedLink, owner: Arc<User>) -> Self {
        Self {
            // Job queues find their workers by name in CLIENT LIST.
            kept: !link.profile.labels[Label::Name as usize].is_empty(),
            link,
            outage: Box::pin(owner.outage()),
            owner,
            awaited: VecDeque::new(),
            awaited_multis: 0,
            in_multi: false,
            watching: false,
            subscriptions: Subscriptions::default(),

            takes_writes: false,
            taken_over: false,
            monitoring: false,
            spent: false,
            half_closed: false,
            unannounced: false,
            written: Vec::new(),
            hidden: 0,
            appendix: None,
            active_at: Time::now(),
            silence: None,
            held: Vec::new(),
            holds_replies: false,
            barrier: Barrier::default(),
        }
    }

    pub fn pin(&self) -> Pin {
        let subscribed = self.subscriptions.any();
        if self.taken_over || self.may_be_in_multi() {
            Pin::Captive
        } else if self.owes_replies() {
            Pin::Busy
        } else if subscribed && self.link.profile.protocol == Protocol::Resp2 {
            Pin::Captive
        } else if subscribed || self.takes_writes {
            Pin::ReadsOnly
        } else {
            Pin::Idle
        }
    }

    pub fn owes_replies(&self) -> bool {
        !self.awaited.is_empty() || self.holds_replies
    }

    /// A takeover or an exchange of the sidecar's own must wait until this is false.
    pub fn hides_replies(&self) -> bool {
        self.hidden > 0
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.any() && !self.taken_over
    }

    pub fn is_taken_over(&self) -> bool {
        self.taken_over
    }

    pub fn is_blocked(&self) -> bool {
        self.awaited.front().is_some_and(|front| matches!(front.kind, Kind::Blocking | Kind::Wait))
    }

    pub fn has_room(&self) -> bool {
        self.link.wire.output.len() < MAX_UNSENT && self.awaited.len() < MAX_AWAITED
    }

    /// Whether the client relies on this very link, once its requests so far have been answered.
    pub fn leaves_state(&self) -> bool {
        let (mut lasting, mut in_multi, mut watching) =
            (self.subscriptions.any(), self.in_multi, self.watching);
        for awaited in &self.awaited {
            match awaited.kind {
                Kind::Multi => in_multi = true,
                Kind::Watch => watching = true,
                Kind::Exec | Kind::Discard if in_multi => (in_multi, watching) = (false, false),
                kind => lasting |= awaited.change.is_some() || matches!(kind, Kind::Subscribe(_)),
            }
        }
        self.kept || self.taken_over || lasting || in_multi || watching
    }

    pub fn is_in_transaction(&self) -> bool {
        self.watching || self.may_be_in_multi()
    }

    fn may_be_in_multi(&self) -> bool {
        self.in_multi || self.awaited_multis > 0
    }

    /// Whether commands now go into a transaction whose end can be followed.
    pub fn is_queueing(&self) -> bool {
        let is_ending = self.awaited.iter().rev().find_map(|awaited| match awaited.kind {
            Kind::Multi => Some(false),
            Kind::Exec | Kind::Discard => Some(true),
            _ => None,
        });
        !self.taken_over && !is_ending.unwrap_or(!self.in_multi)
    }

    /// Under WATCH a write depends on what was read, so it is no fill, and a read takes no lease.
    pub fn may_fill(&self) -> bool {
        !self.watching && !self.taken_over
    }

    /// Queues the sidecar's own commands ahead of the EXEC that comes next, unseen by the client.
    pub fn append_to_transaction(&mut self, appendix: Rewrite) {
        for command in &appendix.commands {
            self.link.wire.output.push(command);
        }
        self.hidden += appendix.commands.len();
        self.appendix = Some(appendix);
    }

    /// Lets the next command, or the whole transaction that it begins, use a slot being imported.
    pub fn send_asking(&mut self) {
        if self.awaited.is_empty() && !self.in_multi {
            self.link.wire.queue(&[b"ASKING"]);
            self.hidden += 1;
        }
    }

    pub fn takes_writes(&self) -> bool {
        self.takes_writes
    }

    /// Makes this the link for all the client's writes.
    pub fn take_writes(&mut self) {
        (self.kept, self.takes_writes) = (true, true);
    }

    /// For an exchange of the sidecar's own, while no reply is owed.
    pub fn idle_wire(&mut self) -> &mut Wire {
        &mut self.link.wire
    }

    /// The client is active elsewhere, so Redis's `timeout` must not close this link for being idle.
    pub fn keep_alive(&mut self, cx: &mut Context<'_>, now: Time) {
        if self.owes_replies()
            || self.half_closed
            || self.taken_over
            || self.in_multi
            || self.subscriptions.any()
        {
            self.active_at = now;
        } else if now.since(self.active_at) >= KEEP_ALIVE_AFTER && self.leaves_state() {
            self.link.wire.queue(&[b"HELLO"]);
            let _ = self.link.wire.poll_flush(cx);
            (self.active_at, self.hidden) = (now, self.hidden + 1);
        }
    }

    pub fn owner(&self) -> &User {
        &self.owner
    }

    pub fn unsent(&mut self) -> &mut Output {
        &mut self.link.wire.output
    }

    /// Notes a request whose bytes the caller then adds to [`Self::unsent`].
    pub fn expect(&mut self, kind: Kind, request: &Request<'_>) {
        let change = Change::asked_by(kind, request);
        let irregular = matches!(kind, Kind::Subscribe(_) | Kind::Unsubscribe(_));
        // Inside MULTI, the outcome would be buried in the reply to EXEC.
        let deferred =
            self.may_be_in_multi() && (irregular || (change.is_some() && kind != Kind::Reset));
        self.taken_over |= deferred || matches!(kind, Kind::Takeover | Kind::Monitor);
        self.monitoring |= kind == Kind::Monitor;
        self.kept |= matches!(kind, Kind::Personal | Kind::Quit | Kind::Http);
        self.unannounced |= kind == Kind::Unannounced;
        if kind == Kind::Write && !self.taken_over {
            self.written.extend(lookup(request).keys.of(request).map(KeyHash::of));
        }
        self.spent |=
            change.as_ref().is_some_and(|change| change.reset || change.credentials.is_some());
        if self.taken_over {
            self.awaited.clear();
        } else {
            self.awaited_multis += usize::from(kind == Kind::Multi);
            self.awaited.push_back(Awaited { kind, change, confirmations: request.count() - 1 });
        }
    }

    /// The client has finished sending, and Redis decides what that means for a blocked command.
    pub fn finish_sending(&mut self, cx: &mut Context<'_>) {
        (self.kept, self.half_closed) = (true, true);
        let _ = self.link.wire.poll_shutdown(cx);
    }

    /// Writes what is queued, and passes on what Redis sends while the client has `room` for it.
    pub fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        turn: &mut Collecting<'_>,
        room: usize,
    ) -> Result<(), LinkError> {
        // A failed write is left for the read to find, since Redis may have said why it closed.
        let _ = self.link.wire.poll_flush(cx);
        let mut has_read_much = false;
        loop {
            if StdPin::new(&mut self.barrier).poll(cx).is_pending() {
                return Ok(());
            }
            self.held.iter().for_each(|bytes| turn.admission.note_reply(bytes, turn.now));
            self.held.drain(..).for_each(|bytes| turn.output.push_shared(&bytes));
            self.holds_replies = false;
            if turn.output.len() >= room {
                return Ok(());
            }
            if has_read_much {
                yield_to_others(cx);
                return Ok(());
            }
            let read = self.read(cx, turn.client, turn.node);
            if self.held.is_empty() {
                read?;
                let is_cut_off = self.outage.as_mut().poll(cx).is_ready();
                return if is_cut_off {
                    Err(LinkError::BreakerOpen)
                } else {
                    self.check_silence(cx)
                };
            }
            has_read_much = self.held.iter().map(Bytes::len).sum::<usize>() >= MAX_HELD;
            if !self.in_multi {
                self.written.drain(..).for_each(|key| self.owner.link().void(key));
            }
            if self.unannounced {
                turn.node.peers().forget_all();
                self.unannounced = !self.taken_over && (self.in_multi || !self.awaited.is_empty());
            }
            // A monitor would be shown the barrier's own PING, which would need a barrier.
            if !(self.monitoring && self.held.iter().all(|bytes| is_monitor_feed(bytes))) {
                self.barrier = turn.node.peers().barrier(None);
            }
        }
    }

    /// This link alone can go silent. Commands that may block, unknown ones among them, may wait.
    fn check_silence(&mut self, cx: &mut Context<'_>) -> Result<(), LinkError> {
        let may_block =
            |front: &Awaited| matches!(front.kind, Kind::Blocking | Kind::Wait | Kind::Personal);
        if self.awaited.front().is_none_or(may_block) {
            self.silence = None;
            return Ok(());
        }
        let (timeout, unsent) = (self.owner.timeout(), self.link.wire.output.len());
        self.silence.take_if(|(unsent_before, _)| unsent < *unsent_before);
        let (_, deadline) = self.silence.get_or_insert_with(|| (unsent, Box::pin(sleep(timeout))));
        if deadline.as_mut().poll(cx).is_ready() { Err(LinkError::Silent(timeout)) } else { Ok(()) }
    }

    fn read(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Client,
        node: &Node,
    ) -> Result<(), LinkError> {
        for _ in 0..READS_IN_A_ROW {
            if self.link.wire.poll_fill(cx)?.is_pending() {
                return Ok(());
            }
            self.silence = None;
            if self.taken_over {
                self.held.push(self.link.wire.take_bytes());
            }
            while let Some(mut frame) = self.link.wire.next_frame()? {
                if !Frame(&frame).is_push() {
                    if self.hidden > 0 {
                        self.hidden -= 1;
                        continue;
                    }
                    if let Some(appendix) = self.appendix.take() {
                        frame = appendix.trim(frame);
                    }
                }
                self.note(Frame(&frame), client, node);
                self.held.push(restore_refusal(frame));
            }
        }
        yield_to_others(cx);
        Ok(())
    }

    fn note(&mut self, frame: Frame<'_>, client: &mut Client, node: &Node) {
        let front = self.awaited.front_mut();
        let confirming = front
            .as_ref()
            .is_some_and(|front| matches!(front.kind, Kind::Subscribe(_) | Kind::Unsubscribe(_)));
        let in_resp2_mode = self.link.profile.protocol == Protocol::Resp2
            && (confirming || self.subscriptions.any());
        let notice =
            (frame.is_push() || in_resp2_mode).then(|| self.subscriptions.read(frame)).flatten();
        let completes = match (notice, front) {
            (Some(Notice::Confirmation(kind)), Some(front)) if front.kind == kind => {
                match (kind, front.confirmations) {
                    (Kind::Unsubscribe(channels), 0) => !self.subscriptions.has(channels),
                    _ => {
                        front.confirmations = front.confirmations.saturating_sub(1);
                        front.confirmations == 0
                    }
                }
            }
            (notice, _) => notice.is_none() && !frame.is_push(),
        };
        let Some(Awaited { kind, change, .. }) =
            completes.then(|| self.awaited.pop_front()).flatten()
        else {
            return;
        };
        self.holds_replies = true;
        self.awaited_multis -= usize::from(kind == Kind::Multi);
        let done = frame.0 == write::OK;
        match kind {
            Kind::Quit => self.awaited.clear(),
            Kind::Multi => self.in_multi |= done,
            Kind::Watch => self.watching |= done,
            Kind::Unwatch => self.watching &= !done,
            Kind::Discard if done => (self.in_multi, self.watching) = (false, false),
            Kind::Exec if self.in_multi => (self.in_multi, self.watching) = (false, false),
            Kind::Reset if !frame.is_error() => {
                (self.in_multi, self.watching, self.subscriptions) = Default::default()
            }
            _ => {}
        }
        if change.is_some_and(|change| client.apply(*change, frame.0, node)) {
            self.link.profile.clone_from(&client.profile);
        }
    }

    /// Whether the client is done with the link.
    pub fn is_over(&self) -> bool {
        !self.owes_replies() && !self.leaves_state() && self.held.is_empty() && self.hidden == 0
    }

    pub fn end(self, now: Time) {
        if !self.spent {
            self.owner.unpin(self.link, now);
        }
    }

    /// Tells the client of each command that the lost link leaves unanswered.
    pub fn fail(self, error: LinkError, output: &mut Output) {
        let reply = error.in_flight().reply();
        if !self.half_closed {
            self.awaited.iter().for_each(|_| output.push(&reply));
        }
    }
}

/// Lines such as `+1700000000.123456 [0 127.0.0.1:50000] "PING"`.
fn is_monitor_feed(bytes: &[u8]) -> bool {
    bytes.split_inclusive(|&byte| byte == b'\n').all(|line| matches!(line, [b'+', b'0'..=b'9', ..]))
}

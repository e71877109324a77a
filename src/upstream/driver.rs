//! The task behind a shared link: writes what is queued, hands out replies, applies invalidations.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Weak, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::{
    Barrier, Link, LinkError, METRICS, Replies, Wire,
    batching::Batching,
    error::is_passing_state,
    heartbeat::{self, Heartbeat},
    link::{Purpose, discard},
    queue::{Pending, Waiter},
};
use crate::{
    cache::{KeyHash, Position},
    clock::Time,
    resp::{Frame, MalformedReply, write},
    socket::yield_to_others,
};

/// After so many server-state errors in a row, a PING asks whether they are the server's own.
const STATE_ERRORS_TO_CHECK: u32 = 3;
/// How long another link's reply waits for this one, before this one flushes instead.
const BARRIER_PATIENCE: Duration = Duration::from_millis(500);
/// Buffers that one burst made larger than this are given back.
const KEPT_BUFFER: usize = 256 * 1024;

/// The push that stands for the reply to a feed link's SUBSCRIBE or UNSUBSCRIBE.
fn is_confirmation(push: Frame<'_>) -> bool {
    matches!(
        push.items().next().and_then(Frame::text),
        Some(b"subscribe" | b"ssubscribe" | b"unsubscribe")
    )
}

pub(super) struct Driver<'a> {
    link: &'a Link,
    wire: Wire,
    heartbeat: Heartbeat,
    in_flight: VecDeque<Pending>,
    waiters: VecDeque<Waiter>,
    /// The replies so far of the group at the front of `in_flight`.
    group: Replies,
    answered: Vec<(Pending, Replies)>,
    /// Answers that wait for other links to catch up. Loads wait too: a hit shows their reply.
    held: VecDeque<(Barrier, Vec<(Pending, Replies)>)>,
    silent_beats: u32,
    state_errors: u32,
    batching: Batching,
}

impl<'a> Driver<'a> {
    pub fn new(link: &'a Link, wire: Wire, heartbeat: Heartbeat) -> Self {
        METRICS.shared_links.increment(1);
        link.endpoint.health.links_up.fetch_add(1, Relaxed);
        discard(link.reserve.clear());
        let (in_flight, waiters, group, answered, held) = Default::default();
        Self {
            link,
            wire,
            heartbeat,
            in_flight,
            waiters,
            group,
            answered,
            held,
            silent_beats: 0,
            state_errors: 0,
            batching: Batching::default(),
        }
    }

    pub async fn serve(mut self) -> LinkError {
        let mut beats = interval_at(Instant::now() + heartbeat::PERIOD, heartbeat::PERIOD);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let health = &self.link.endpoint.health;
        let mut opened = pin!(health.until_open_is(true));

        let error = poll_fn(|cx| {
            let mut turn = || {
                if opened.as_mut().poll(cx).is_ready() {
                    return Err(LinkError::BreakerOpen);
                }
                while beats.poll_tick(cx).is_ready() {
                    self.on_beat()?;
                }
                self.exchange(cx)
            };
            turn().err().map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        METRICS.link_drops.increment(1);
        if error.shows_outage() {
            health.open(&error);
        }
        if self.link.endpoint.commons.keeps_reserves() {
            self.link.reserve.take_from(&self.link.l1, self.heartbeat.last_proof());
        }
        self.link.trusted_until.set(Time::default());
        self.link.flush();
        // With L1 empty nobody need wait for this link, and two dead ones must not wait for each other.
        self.waiters.clear();
        self.link.queue.lock().waiters.clear();
        let lost = error.clone().in_flight();
        // The commands of a run that Redis did answer keep their replies.
        if let Some(Pending::Run { count, .. }) = self.in_flight.front()
            && !self.group.is_empty()
        {
            self.group.resize(*count, lost.reply());
            self.answer_front();
        }
        self.release_answers();
        for (barrier, answers) in std::mem::take(&mut self.held) {
            barrier.await;
            answers.into_iter().for_each(|(pending, replies)| pending.complete(Ok(replies)));
        }
        self.in_flight.drain(..).for_each(|pending| pending.complete(Err(lost.clone())));
        error
    }

    fn on_beat(&mut self) -> Result<(), LinkError> {
        let (now, timeout) = (Time::now(), self.link.endpoint.commons.timeout());
        // Beats are counted, not timed, so a pause of this process is not blamed on Redis.
        if heartbeat::PERIOD * self.silent_beats >= timeout {
            return Err(LinkError::Silent(timeout));
        }
        self.silent_beats += 1;
        self.heartbeat.beat(self.link, now);
        self.waiters.append(&mut self.link.queue.lock().waiters);
        let overdue = |since| now.since(since) >= BARRIER_PATIENCE;
        if self.waiters.iter().any(|waiter| waiter.impatient_since.is_some_and(overdue)) {
            self.link.trusted_until.set(Time::default());
            self.link.flush();
            self.waiters.retain(|waiter| waiter.impatient_since.is_none());
        }
        if self.wire.output.is_empty() && self.wire.output.tail().capacity() > KEPT_BUFFER {
            *self.wire.output.tail() = Vec::new();
        }
        Ok(())
    }

    /// One round of reading and writing. It asks to be polled again if there may be more to read.
    fn exchange(&mut self, cx: &mut Context<'_>) -> Result<(), LinkError> {
        for reads in 0.. {
            if reads == 2 {
                yield_to_others(cx);
                break;
            }
            if self.wire.poll_fill(cx)?.is_pending() {
                break;
            }
            self.silent_beats = 0;
            while let Some(frame) = self.wire.next_frame()? {
                self.on_frame(frame)?;
            }
            let position = self.link.l1.position();
            while self.waiters.pop_front_if(|waiter| waiter.position <= position).is_some() {}
            self.release_answers();
        }
        while let Some((_, answers)) =
            self.held.pop_front_if(|(barrier, _)| Pin::new(barrier).poll(cx).is_ready())
        {
            answers.into_iter().for_each(|(pending, replies)| pending.complete(Ok(replies)));
        }
        let queued = self.link.queue.lock().len();
        if self.batching.waits_for_more(queued) {
            yield_to_others(cx);
            return Ok(());
        }
        // While the socket is full, new commands stay in the queue, known not to have been sent.
        if self.wire.poll_flush(cx)?.is_ready() {
            self.take_queue(cx);
            let _ = self.wire.poll_flush(cx)?;
        }
        Ok(())
    }

    fn take_queue(&mut self, cx: &Context<'_>) {
        let mut queue = self.link.queue.lock();
        self.waiters.append(&mut queue.waiters);
        if self.waiters.back().is_some_and(|waiter| waiter.position > queue.end) {
            queue.push(&[b"PING"], Pending::Discard);
        }
        std::mem::swap(&mut queue.bytes, self.wire.output.tail());
        self.in_flight.append(&mut queue.pending);
        queue.driver.get_or_insert_with(|| cx.waker().clone());
    }

    fn on_frame(&mut self, frame: Bytes) -> Result<(), LinkError> {
        if Frame(&frame).is_push() && !is_confirmation(Frame(&frame)) {
            self.on_push(frame);
            return Ok(());
        }
        self.link.l1.advance_to(self.link.l1.position() + 1);
        self.count_state_errors(Frame(&frame));
        match self.in_flight.front().ok_or(MalformedReply)? {
            Pending::Group { count, .. } if self.group.len() + 1 < *count => {
                // The gate's groups end with RESET, and may be a reply short.
                let ends = self.link.purpose == Purpose::Gate
                    && !self.group.is_empty()
                    && frame == write::RESET;
                self.group.push(frame);
                if ends {
                    self.link.l1.advance_to(
                        self.link.l1.position() + (count - self.group.len()) as Position,
                    );
                    self.answer_front();
                }
                return Ok(());
            }
            Pending::Run { count, .. } if self.group.len() + 1 < *count => {
                self.group.reserve_exact(count - self.group.len());
                self.group.push(frame);
                return Ok(());
            }
            Pending::Reply(_) | Pending::Run { .. } | Pending::Group { .. } => {
                self.group.push(frame);
                self.answer_front();
                return Ok(());
            }
            Pending::Select if Frame(&frame).is_error() => return Err(LinkError::Refused(frame)),
            Pending::StateCheck if is_passing_state(Frame(&frame)) => {
                return Err(LinkError::Refused(frame));
            }
            Pending::Select | Pending::StateCheck | Pending::Discard => {}
            Pending::Heartbeat { sent } => {
                self.link.endpoint.heard_at.set(*sent);
                self.heartbeat.on_beat(self.link, &frame, *sent);
            }
            Pending::Audit { sent } => self.heartbeat.on_audit(self.link, &frame, *sent),
        }
        self.in_flight.pop_front();
        Ok(())
    }

    /// A script can return any error that it likes, so clients' replies alone open no breaker.
    #[inline]
    fn count_state_errors(&mut self, reply: Frame<'_>) {
        if reply.is_error() && is_passing_state(reply) {
            self.state_errors += 1;
            if self.state_errors.is_multiple_of(STATE_ERRORS_TO_CHECK) {
                self.link.queue.lock().push(&[b"PING"], Pending::StateCheck);
            }
        } else if !matches!(self.in_flight.front(), Some(Pending::Heartbeat { .. })) {
            self.state_errors = 0;
        }
    }

    fn answer_front(&mut self) {
        let replies = std::mem::take(&mut self.group);
        self.answered.extend(self.in_flight.pop_front().map(|pending| (pending, replies)));
    }

    fn on_push(&mut self, push: Bytes) {
        let mut items = Frame(&push).items();
        match items.next().and_then(Frame::text) {
            Some(b"invalidate") => {}
            Some(b"message" | b"smessage") => return self.on_message(push),
            // The channel's slot has moved. No shared link asks for this.
            Some(b"sunsubscribe") => return self.link.flush(),
            _ => return,
        }
        match items.next() {
            Some(keys) if !keys.is_null() => {
                for key in keys.items().filter_map(Frame::text).map(KeyHash::of) {
                    self.link.l1.invalidate(key);
                    self.link.followers.follower.get().inspect(|one| one.on_invalidation(key));
                }
            }
            _ => {
                self.link.flush();
                self.link.l1.cap_tracked_names(0);
            }
        }
    }

    /// A message takes its place among the answers, so that it neither passes nor trails them.
    fn on_message(&mut self, push: Bytes) {
        let Some(subscriber) = self.link.subscriber() else { return };
        let then = Box::new(move |_| {
            let mut parts = Frame(&push).items().skip(1).filter_map(Frame::text);
            if let (Some(channel), Some(payload)) = (parts.next(), parts.next()) {
                subscriber.on_message(channel, payload);
            }
        });
        self.answered.push((Pending::Group { count: 0, then, aside: false }, Replies::new()));
    }

    fn release_answers(&mut self) {
        if self.answered.is_empty() {
            return;
        }
        let peers = &self.link.endpoint.commons.peers;
        let is_aside = |(pending, _): &_| matches!(pending, Pending::Group { aside: true, .. });
        let barrier = match (self.link.purpose, self.answered.iter().all(is_aside)) {
            (Purpose::Clients, false) => peers.barrier(Some(self.link)),
            (Purpose::Clients, true) => peers.barrier_beside(Some(self.link), false),
            (Purpose::Feed, false)
                if let Some(user) = self.link.followers.shared.get().and_then(Weak::upgrade) =>
            {
                peers.barrier_for_feed(&user)
            }
            _ => Barrier::default(),
        };
        if barrier.is_open() && self.held.is_empty() {
            self.answered.drain(..).for_each(|(pending, replies)| pending.complete(Ok(replies)));
        } else {
            self.held.push_back((barrier, std::mem::take(&mut self.answered)));
        }
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        METRICS.shared_links.decrement(1);
        self.link.endpoint.health.links_up.fetch_sub(1, Relaxed);
    }
}

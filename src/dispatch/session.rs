//! One client connection's requests, from the bytes that arrive to the bytes that leave.

use std::{
    pin::Pin as StdPin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;

use super::{
    Input, METRICS, Services,
    client::{Arrival, Change, Client},
    conversation::Conversation,
    geo::{GeoState, Progress},
    hits::Run,
    input::{Incoming, Offset},
    leasing::Leasing,
    pipeline::{Collecting, Pipeline},
    route::Pin,
    start::Start,
};
use crate::{
    clock::Time,
    config::Consistency,
    fill::leases::Holder,
    resp::{Output, RequestLimits, Scan, write},
    upstream::{LinkError, Node, User},
};

/// With this much unread, a client's requests stop being run. They are still read.
pub(super) const MAX_UNREAD: usize = 256 * 1024;

const BACKLOG_CHECK_EVERY: usize = 8;

/// Work for one request that runs alone.
pub(super) type Task = StdPin<Box<dyn Future<Output = Outcome> + Send>>;

pub(super) enum Outcome {
    Reply(Bytes),
    Changed(Box<Change>, Bytes),
    Close(Bytes),
    /// The sidecar could not put the request to Redis.
    Failed(LinkError),
    // The rest prepare for the request, which is then routed again.
    TryAgain,
    Prepared {
        is_refused: bool,
    },
    Vetted,
    Geo(Progress),
    Admitted(Arc<User>),
    Pinned(Box<Conversation>),
    /// With a refusal, that is the reply.
    Fenced(Box<Conversation>, Option<Bytes>),
}

/// Why [`Session::poll`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Poll again when woken, or when more has arrived.
    Waiting,
    /// Likewise, but keep the output: the rest of its batch is on its way.
    Gathering,
    /// Poll again once the output has been written.
    OutputFull,
    /// Write the output and close the connection.
    Close,
}

impl Turn {
    #[inline]
    pub(super) fn after(closing: bool, output: &Output) -> Self {
        match () {
            () if closing => Self::Close,
            () if output.len() >= MAX_UNREAD => Self::OutputFull,
            () => Self::Waiting,
        }
    }
}

pub struct Session {
    pub(super) services: Arc<Services>,
    pub(super) node: Arc<Node>,
    pub(super) client: Client,
    pub(super) pipeline: Pipeline,
    pub(super) conversation: Option<Box<Conversation>>,
    /// With the length of its request.
    task: Option<(Task, usize)>,
    /// Whether later requests depend on what that request does to the connection.
    pub(super) task_sets_state: bool,
    pub(super) searched_until: Offset,
    pub(super) vetted: Option<Offset>,
    pub(super) geo: GeoState,
    pub(super) wrote: bool,
    /// A WAIT vouches for the writes since then.
    pub(super) vouches_from: Time,
    /// Kept up only under a budget, for a pinned link whose replies are not read.
    pub(super) has_sent_multi: bool,
    pub(super) leasing: Option<Box<Leasing>>,
    /// It serves one node of a cluster for a router.
    pub(super) is_lane: bool,
    /// Its node is importing the slot, and runs a command only on a pinned link, behind ASKING.
    pub(super) is_asking: bool,
    closing: bool,
}

impl Session {
    pub fn new(services: Arc<Services>, arrival: Arrival) -> Self {
        let (pipeline, conversation, task, searched_until, vetted, wrote, closing) =
            Default::default();
        Self {
            task_sets_state: false,
            has_sent_multi: false,
            is_lane: false,
            vouches_from: Time::now(),
            is_asking: false,
            leasing: services.leases.clone().map(Holder::new).map(Leasing::new),
            node: Arc::clone(&services.topology.home().node),
            services,
            client: Client { arrival, ..Client::default() },
            pipeline,
            conversation,
            task,
            searched_until,
            vetted,
            geo: GeoState::default(),
            wrote,
            closing,
        }
    }

    /// Does all that can be done now. The clock is read and the hits are counted once a round.
    pub fn poll(&mut self, cx: &mut Context<'_>, input: &mut Input, output: &mut Output) -> Turn {
        let mut exhausted = false;
        self.pipeline.is_new |= self.pipeline.is_empty() && output.is_empty();
        while !self.closing {
            let now = Time::now();
            let has_new_link = self.collect(cx, input, output, now);
            let progress = |pipeline: &Pipeline, input: &Input| {
                (input.offset(), pipeline.room(), pipeline.is_in_the_way)
            };
            let started_at = progress(&self.pipeline, input);
            let had_task = self.task.is_some();
            exhausted = !had_task && !self.closing && self.start_requests(input, output, now);
            let awaits_more = !self.pipeline.is_empty() || self.conversation.is_some();
            let must_collect = has_new_link
                || (self.task.is_some() && !had_task)
                || (awaits_more && progress(&self.pipeline, input) != started_at);
            if !must_collect {
                self.conversation
                    .iter_mut()
                    .for_each(|conversation| conversation.keep_alive(cx, now));
                break;
            }
        }
        let limit = self.services.limits.unread_replies;
        if output.len() > limit && !self.closing {
            output.push(&write::refusal(format!(
                "over {limit} bytes of replies are unread (limits.unread_replies)"
            )));
            self.closing = true;
        }
        input.release(self.pipeline.kept_from(input));
        if self.pipeline.hits > 0 {
            METRICS.hits.increment(std::mem::take(&mut self.pipeline.hits));
        }
        if input.ended {
            self.wind_down(cx, exhausted);
        }
        match Turn::after(self.closing, output) {
            Turn::Waiting if self.pipeline.is_gathering() && self.conversation.is_none() => {
                Turn::Gathering
            }
            turn => turn,
        }
    }

    /// Requests that arrived before the client finished sending still run, as on Redis.
    fn wind_down(&mut self, cx: &mut Context<'_>, exhausted: bool) {
        match &mut self.conversation {
            Some(conversation) if conversation.owes_replies() || conversation.is_taken_over() => {
                if exhausted || conversation.is_blocked() {
                    conversation.finish_sending(cx);
                }
            }
            _ => self.closing |= exhausted && self.pipeline.is_empty() && self.task.is_none(),
        }
    }

    /// Tells whether it has a new pinned link, which wakes nobody until it has been polled.
    fn collect(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut Input,
        output: &mut Output,
        now: Time,
    ) -> bool {
        if let Some((task, length)) = &mut self.task
            && let Poll::Ready(outcome) = task.as_mut().poll(cx)
        {
            let length = *length;
            self.task = None;
            // A new pinned link is clean, and would be given back before its first request.
            let is_pinned = matches!(outcome, Outcome::Pinned(_));
            if let Some(reply) = self.settle(outcome, input.offset()) {
                output.push_shared(&reply);
                input.rewind(input.offset() + length as Offset);
            }
            if is_pinned {
                return true;
            }
        }
        let turn = &mut Collecting {
            client: &mut self.client,
            node: &self.node,
            admission: self.node.admission(),
            holder: self.leasing.as_ref().map(|leasing| &*leasing.holder),
            input,
            output,
            now,
        };
        if !self.pipeline.is_empty() {
            self.pipeline.collect(cx, turn);
        }
        let Some(conversation) = &mut self.conversation else { return false };
        let subscriber_limit = self.services.limits.subscriber_output;
        let room = if conversation.is_subscribed() { subscriber_limit } else { MAX_UNREAD };

        let exchanged = conversation.exchange(cx, turn, room);
        let overflowed = conversation.is_subscribed() && output.len() >= room;
        let ended = self
            .conversation
            .take_if(|conversation| exchanged.is_err() || overflowed || conversation.is_over());
        match (ended, exchanged) {
            (Some(conversation), Err(error)) => {
                self.closing |= conversation.leaves_state();
                conversation.fail(error, output);
            }
            (Some(_), _) if overflowed => {
                self.closing = true;
                output.push(&Self::unread_messages(subscriber_limit));
            }
            (Some(conversation), _) => conversation.end(now),
            (None, _) => {}
        }
        false
    }

    pub(super) fn unread_messages(limit: usize) -> Bytes {
        write::refusal(format!(
            "over {limit} bytes of messages are unread (limits.subscriber_output)"
        ))
    }

    /// Gives the reply, if the task has answered its request.
    fn settle(&mut self, outcome: Outcome, offset: Offset) -> Option<Bytes> {
        match outcome {
            Outcome::Reply(reply) => return Some(reply),
            Outcome::Changed(change, reply) => {
                self.client.apply(*change, &reply, &self.node);
                return Some(reply);
            }
            Outcome::Close(reply) => {
                self.closing = true;
                return Some(reply);
            }
            Outcome::Failed(error) => {
                // Commands behind a SELECT or a MULTI that never ran would run in the wrong state. And a
                // client whose credentials no longer open a link must connect anew.
                self.closing |= self.task_sets_state || error.is_denial();
                return Some(error.reply());
            }
            Outcome::TryAgain => {}
            Outcome::Prepared { is_refused } => self
                .leasing
                .iter_mut()
                .for_each(|leasing| leasing.prepared = Some((offset, is_refused))),
            Outcome::Vetted => self.vetted = Some(offset),
            Outcome::Geo(progress) => self.geo.advance(progress),
            Outcome::Admitted(user) => self.client.user = Some(user),
            Outcome::Pinned(conversation) => self.conversation = Some(conversation),
            Outcome::Fenced(conversation, refusal) => {
                self.conversation = Some(conversation);
                self.wrote = refusal.is_some();
                return refusal;
            }
        }
        None
    }

    /// Starts requests until one must wait. Tells whether no whole request is left.
    fn start_requests(&mut self, input: &mut Input, output: &mut Output, now: Time) -> bool {
        if self.needs_a_router() {
            return false;
        }
        while output.len() < MAX_UNREAD && self.pipeline.room() > 0 {
            let pin =
                self.conversation.as_ref().map_or(Pin::None, |conversation| conversation.pin());
            // Long pipelines leave the rest of the link's queue to other clients.
            if self.pipeline.len() % BACKLOG_CHECK_EVERY == BACKLOG_CHECK_EVERY - 1
                && self.client.user.as_ref().is_some_and(|user| user.link().is_backed_up())
            {
                return false;
            }
            let limits = self.request_limits(pin);
            if self.pipeline.is_empty() && !matches!(pin, Pin::Busy | Pin::Captive) {
                self.serve_hits(input, limits, output, now);
                if output.len() >= MAX_UNREAD {
                    return false;
                }
            }
            let (offset, bytes) = (input.offset(), &input.buffer[input.next..]);
            let (start, length) = match input.scanner.scan(bytes, limits) {
                Ok(Scan::Request(request)) => (
                    self.start(&Incoming { request, offset, bytes }, pin, output, now),
                    request.wire_len(),
                ),
                Ok(Scan::Blank(length)) => (Start::Took(length), length),
                Ok(Scan::Incomplete) => return true,
                Err(error) => (self.refuse(error, bytes), 0),
            };
            match start {
                Start::Took(length) => input.next += length,
                Start::HandOver => {
                    let request = input.take(length).freeze();
                    self.conversation
                        .iter_mut()
                        .for_each(|conversation| conversation.unsent().push_shared(&request));
                }
                Start::Task(_) | Start::Close(_) | Start::Later if !self.is_quiet() => {
                    self.pipeline.is_in_the_way = true;
                    return false;
                }
                Start::Later => return false,
                Start::Task(task) => {
                    self.task = Some((task, length));
                    return false;
                }
                Start::Close(reply) => {
                    output.push(&reply);
                    self.closing = true;
                    return false;
                }
            }
        }
        false
    }

    #[inline]
    fn serve_hits(
        &mut self,
        input: &mut Input,
        limits: RequestLimits,
        output: &mut Output,
        now: Time,
    ) {
        let Some(link) =
            self.client.user.as_ref().map(|user| user.link()).filter(|link| link.is_trusted(now))
        else {
            return;
        };
        let mut bytes = &input.buffer[input.next..];
        if self.services.consistency == Consistency::Strict {
            bytes = &bytes[..self.pipeline.caught_up_until.saturating_sub(input.offset()) as usize];
        }
        let run = Run { profile: &self.client.profile, limits, output_limit: MAX_UNREAD, now };
        let (hits, length) = run.serve(|_| Some(link), bytes, &mut input.scanner, output);
        if let Some(leasing) = self.leasing.as_ref().filter(|_| hits > 0) {
            leasing.holder.leases().note_hits(self.client.profile.db, bytes, hits);
        }
        self.pipeline.hits += hits;
        input.next += length;
    }

    /// Moves on to new settings, unless something is under way that began under the old ones.
    #[cold]
    pub(super) fn renew(&mut self, services: Arc<Services>) {
        let holds_a_lease = |leasing: &Leasing| leasing.holder.holds_a_lease(Time::now());
        if self.is_idle() && !self.leasing.as_deref().is_some_and(holds_a_lease) {
            let holder = services.leases.clone().map(Holder::new);
            self.take_on(services, holder);
        }
    }

    pub(super) fn take_on(&mut self, services: Arc<Services>, holder: Option<Arc<Holder>>) {
        (self.services, self.leasing) = (services, holder.map(Leasing::new));
    }

    /// Whether its client has been let into a cluster. Then it starts no further request.
    #[inline]
    pub(super) fn needs_a_router(&self) -> bool {
        self.services.topology.is_cluster()
            && !self.is_lane
            && self.client.user.is_some()
            && self.conversation.is_none()
            && !self.closing
    }

    /// A client that has yet to be let into a cluster can ask any node that works.
    #[inline]
    pub(super) fn avoid_dead_node(&mut self) {
        if self.client.user.is_none() && self.services.topology.is_cluster() && self.is_idle() {
            self.node = Arc::clone(&self.services.topology.home().node);
        }
    }

    pub(super) fn arrival(&self) -> Arrival {
        self.client.arrival
    }

    pub(super) fn is_idle(&self) -> bool {
        let is_midway = |conversation: &Conversation| conversation.is_in_transaction();
        self.is_quiet()
            && self.task.is_none()
            && !self.conversation.as_deref().is_some_and(is_midway)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.conversation.as_ref().is_some_and(|conversation| conversation.is_blocked())
    }

    /// Whether every earlier request has been answered.
    pub(super) fn is_quiet(&self) -> bool {
        self.pipeline.is_empty()
            && !self.conversation.as_ref().is_some_and(|conversation| conversation.owes_replies())
    }

    #[inline]
    pub(super) fn request_limits(&self, pin: Pin) -> RequestLimits {
        let authenticated = self.client.user.is_some() || pin == Pin::Captive;
        RequestLimits { argument_size: self.services.limits.argument_size, authenticated }
    }
}

//! One client connection's requests, from the bytes that arrive to the bytes that leave.

use std::{
    pin::Pin as StdPin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;

use super::{
    Input, METRICS, Services,
    access::{self, Stranger},
    client::{Change, Client},
    conversation::Conversation,
    forward::{asks_for_our_info, forward, forward_transaction, shareable_transaction},
    geo::{GeoRequest, GeoState, Progress},
    hits::Run,
    input::{Incoming, Offset},
    leasing::Leasing,
    pinning,
    pipeline::{Collecting, Pipeline, info_reply},
    reads::Reader,
    route::{MAX_SHARED_REQUEST, Pin, Route, State, route},
};
use crate::{
    clock::Time,
    command::{Command, Kind, lookup},
    config::Consistency,
    fill::Read,
    resp::{Output, ProtocolError, RequestLimits, RequestScanner, Scan, write},
    upstream::{Gate, LinkError, Refusal, User},
};

/// With this much unread, a client's requests stop being run. They are still read.
const MAX_UNREAD: usize = 256 * 1024;

/// Work for one request that runs alone.
pub(super) type Task = StdPin<Box<dyn Future<Output = Outcome> + Send>>;

pub(super) enum Outcome {
    Reply(Bytes),
    Changed(Box<Change>, Bytes),
    Close(Bytes),
    // The rest prepare for the request, which is then routed again.
    TryAgain,
    Prepared,
    Vetted,
    Geo(Progress),
    Admitted(Arc<User>),
    Pinned(Box<Conversation>),
    /// With a refusal, that is the reply.
    Fenced(Box<Conversation>, Option<Bytes>),
}

impl Outcome {
    /// A client whose credentials no longer open a link must connect anew.
    pub fn failed(error: &LinkError) -> Self {
        if error.is_denial() { Self::Close(error.reply()) } else { Self::Reply(error.reply()) }
    }
}

/// Why [`Session::poll`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Poll again when woken, or when more has arrived.
    Waiting,
    /// Poll again once the output has been written.
    OutputFull,
    /// Write the output and close the connection.
    Close,
}

/// What came of trying to start a request.
pub(super) enum Start {
    /// It took so many of the client's bytes.
    Took(usize),
    /// Earlier requests must finish first.
    Later,
    Task(Task),
    /// The pinned link expects it, and it is too large to copy.
    HandOver,
    Close(Bytes),
}

pub struct Session {
    pub(super) services: Arc<Services>,
    pub(super) client: Client,
    pub(super) pipeline: Pipeline,
    pub(super) conversation: Option<Box<Conversation>>,
    /// With the length of its request.
    task: Option<(Task, usize)>,
    searched_until: Offset,
    vetted: Option<Offset>,
    geo: GeoState,
    pub(super) wrote: bool,
    pub(super) leasing: Option<Box<Leasing>>,
    closing: bool,
}

impl Session {
    pub fn new(services: Arc<Services>) -> Self {
        let (client, pipeline, conversation, task, searched_until, vetted, wrote, closing) =
            Default::default();
        Self {
            leasing: services.leases.as_ref().map(Leasing::new),
            services,
            client,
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
        while !self.closing {
            let now = Time::now();
            self.collect(cx, input, output, now);
            let started_at = (input.offset(), self.pipeline.room());
            let had_task = self.task.is_some();
            exhausted = !had_task && !self.closing && self.start_requests(input, output, now);
            let awaits_more = !self.pipeline.is_empty() || self.conversation.is_some();
            let must_collect = (self.task.is_some() && !had_task)
                || (awaits_more && (input.offset(), self.pipeline.room()) != started_at);
            if !must_collect {
                break;
            }
        }
        input.release(self.pipeline.tentative_from().unwrap_or(input.offset()));
        if self.pipeline.hits > 0 {
            METRICS.hits.increment(std::mem::take(&mut self.pipeline.hits));
        }
        if input.ended {
            self.wind_down(cx, exhausted);
        }
        match () {
            () if self.closing => Turn::Close,
            () if output.len() >= MAX_UNREAD => Turn::OutputFull,
            () => Turn::Waiting,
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

    fn collect(&mut self, cx: &mut Context<'_>, input: &mut Input, output: &mut Output, now: Time) {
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
                return;
            }
        }
        let turn = &mut Collecting {
            client: &mut self.client,
            node: &self.services.node,
            holder: self.leasing.as_ref().map(|leasing| &*leasing.holder),
            input,
            output,
            now,
        };
        if !self.pipeline.is_empty() {
            self.pipeline.collect(cx, turn);
        }
        let Some(conversation) = &mut self.conversation else { return };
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
                let text = format!(
                    "over {subscriber_limit} bytes of messages are unread (limits.subscriber_output)"
                );
                output.push(&write::refusal(text));
            }
            (Some(conversation), _) => conversation.end(now),
            (None, _) => {}
        }
    }

    /// Gives the reply, if the task has answered its request.
    fn settle(&mut self, outcome: Outcome, offset: Offset) -> Option<Bytes> {
        match outcome {
            Outcome::Reply(reply) => return Some(reply),
            Outcome::Changed(change, reply) => {
                self.client.apply(*change, &reply, &self.services.node);
                return Some(reply);
            }
            Outcome::Close(reply) => {
                self.closing = true;
                return Some(reply);
            }
            Outcome::TryAgain => {}
            Outcome::Prepared => {
                self.leasing.iter_mut().for_each(|leasing| leasing.prepared = Some(offset))
            }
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
        while output.len() < MAX_UNREAD && self.pipeline.room() > 0 {
            let pin =
                self.conversation.as_ref().map_or(Pin::None, |conversation| conversation.pin());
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
                Err(error) => (self.refuse(error), 0),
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
        let run = Run {
            l1: &link.l1,
            profile: &self.client.profile,
            limits,
            output_limit: MAX_UNREAD,
            now,
        };
        let (hits, length) = run.serve(bytes, &mut input.scanner, output);
        self.pipeline.hits += hits;
        input.next += length;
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

    #[cold]
    fn refuse(&self, error: ProtocolError) -> Start {
        let reply = write::error(&format!("ERR Protocol error: {error}"));
        if error.is_for_want_of_auth() {
            return Start::Task(access::admit(&self.services, Stranger::IsClosedWith(reply)));
        }
        METRICS.protocol_errors.increment(self.is_quiet().into());
        Start::Close(reply)
    }

    #[inline]
    fn start(
        &mut self,
        incoming: &Incoming<'_>,
        pin: Pin,
        output: &mut Output,
        now: Time,
    ) -> Start {
        let request = &incoming.request;
        let command = lookup(request);
        let kind = command.kind_of(request);
        let wrote_elsewhere =
            self.wrote && !self.conversation.as_ref().is_some_and(|one| one.takes_writes());
        let route = route(
            kind,
            request.raw().len(),
            State {
                admitted: self.client.user.is_some(),
                pin,
                wrote_elsewhere,
                vetted: self.vetted == Some(incoming.offset),
            },
        );
        if self.leasing.is_some()
            && !matches!(route, Route::Read(_))
            && let Some(start) = self.start_cache_write(route, kind, pin, incoming, output)
        {
            return start;
        }
        if (command.geo.is_some() || self.geo.has_announced())
            && let Some(start) = self.start_geo(command, route, incoming, output, now)
        {
            return start;
        }
        let (protocol, db) = (self.client.profile.protocol, self.client.profile.db);
        let mut length = request.wire_len();
        let sent = match (route, &self.client.user) {
            (Route::Read(reading), Some(user))
                if let Some(read) = Read::new(*request, command, reading, protocol, db) =>
            {
                let (pipeline, searched_until) = (&mut self.pipeline, &mut self.searched_until);
                let may_fill = self.conversation.as_ref().is_none_or(|one| one.may_fill());
                let holder =
                    self.leasing.as_ref().filter(|_| may_fill).map(|leasing| &leasing.holder);
                Reader {
                    holder,
                    services: &self.services,
                    link: user.link(),
                    pipeline,
                    searched_until,
                    now,
                }
                .serve(&read, incoming, output)
            }
            _ if self.pipeline.tentative_from().is_some() => return Start::Later,
            (Route::Read(_) | Route::Forward, Some(user)) => {
                self.wrote |= kind.writes();
                forward(user.link(), db, (command, kind), request, &mut self.pipeline)
            }
            (Route::Transaction, Some(user))
                if let Some(block) = shareable_transaction(incoming, self.request_limits(pin)) =>
            {
                (self.wrote, length) = (true, block);
                forward_transaction(user.link(), db, &incoming.bytes[..block], &mut self.pipeline)
            }
            _ => return self.start_rare(route, kind, incoming, output),
        };
        match sent {
            Ok(()) => Start::Took(length),
            Err(refusal) => {
                self.on_refusal(refusal, kind, &incoming.bytes[..length], incoming, output)
            }
        }
    }

    #[inline(never)]
    fn start_geo(
        &mut self,
        command: &'static Command,
        route: Route,
        incoming: &Incoming<'_>,
        output: &mut Output,
        now: Time,
    ) -> Option<Start> {
        let Self { services, client, pipeline, geo: state, .. } = self;
        let (link, profile) = (client.user.as_ref()?.link(), &client.profile);
        let start = GeoRequest { services, link, profile, pipeline, state, incoming, command, now }
            .start(route, output);
        self.wrote |= self.geo.has_announced();
        start
    }

    /// Answers each of the `refused` requests. A transaction fails whole, or its end could run alone.
    #[cold]
    pub(super) fn on_refusal(
        &mut self,
        refusal: Refusal,
        kind: Kind,
        refused: &[u8],
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Start {
        let Some(user) = &self.client.user else { return Start::Later };
        let reply = match refusal {
            Refusal::UnprovenDb => return Start::Task(access::prove_db(user, &self.client, None)),
            Refusal::Failed(_) if user.link().is_revoked() => return Start::Close(Bytes::new()),
            Refusal::Failed(_) if asks_for_our_info(kind, &incoming.request) => {
                info_reply(&[], self.client.profile.protocol)
            }
            Refusal::Failed(error) => error.reply(),
        };
        RequestScanner::for_each(refused, RequestLimits::NONE, |_, _| {
            self.pipeline.reply(reply.clone(), output);
            true
        });
        Start::Took(refused.len())
    }

    /// Everything that is not a read or a command for the shared link.
    #[inline(never)]
    fn start_rare(
        &mut self,
        route: Route,
        kind: Kind,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Start {
        let request = &incoming.request;
        if !self.pipeline.is_empty() || (route != Route::Pinned && !self.is_quiet()) {
            return Start::Later;
        }
        let change = (route != Route::Pinned).then(|| Change::asked_by(kind, request)).flatten();

        let mut answer = |client: &mut Client, change: Box<Change>, reply: &[u8]| {
            client.apply(*change, reply, &self.services.node);
            output.push(reply);
            Start::Took(request.wire_len())
        };
        match (route, change, &self.client.user) {
            (Route::Quit, ..) => Start::Close(Bytes::from_static(write::OK)),
            (Route::HangUp, ..) => Start::Close(Bytes::new()),
            (Route::Reset, Some(change), _) if request.count() == 1 => {
                answer(&mut self.client, change, write::RESET)
            }
            (Route::Gate, change, _) if Gate::can_ask(request) => {
                let (change, repeats) = (change.unwrap_or_default(), self.conversation.is_some());
                Start::Task(access::log_in(&self.services, &self.client, request, change, repeats))
            }
            (Route::Gate, ..) => {
                output.push(&write::refusal(
                    "AUTH and HELLO take at most 10 arguments, of 16 KiB each",
                ));
                Start::Took(request.wire_len())
            }
            (Route::Select, Some(change), Some(user)) if let Some(db) = change.db => {
                match user.link().is_db_proven(db) {
                    true => answer(&mut self.client, change, write::OK),
                    false => Start::Task(access::prove_db(user, &self.client, Some(change))),
                }
            }
            (Route::Fence, ..) if let Some(conversation) = self.conversation.take() => {
                Start::Task(pinning::fence(conversation))
            }
            _ if let Some(conversation) = &mut self.conversation
                && route != Route::Admit =>
            {
                if !conversation.has_room() {
                    return Start::Later;
                }
                self.wrote |= !matches!(
                    kind,
                    Kind::Read(_)
                        | Kind::Query
                        | Kind::Wait
                        | Kind::Subscribe(_)
                        | Kind::Unsubscribe(_)
                );
                METRICS.forwarded.increment(1);
                conversation.expect(kind, request);
                if request.wire_len() > MAX_SHARED_REQUEST {
                    return Start::HandOver;
                }
                conversation.unsent().push(request.raw());
                Start::Took(request.wire_len())
            }
            (.., Some(user)) => Start::Task(pinning::pin(user, &self.client.profile)),
            (.., None) => Start::Task(access::admit(
                &self.services,
                Stranger::Asks(Bytes::copy_from_slice(request.raw())),
            )),
        }
    }
}

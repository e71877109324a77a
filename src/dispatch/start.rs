//! Starts one request on the route that it needs.

use bytes::Bytes;

use super::{
    METRICS,
    access::{self, Stranger},
    client::{Change, Client},
    forward::{asks_for_our_info, forward, forward_transaction, shareable_transaction},
    geo::GeoRequest,
    input::Incoming,
    pinning,
    pipeline::info_reply,
    reads::Reader,
    route::{MAX_SHARED_REQUEST, Pin, Route, State, route},
    session::{Session, Task},
};
use crate::{
    clock::Time,
    command::{Command, Kind, lookup},
    fill::Read,
    resp::{Output, ProtocolError, RequestLimits, RequestScanner, write},
    upstream::{Gate, LinkError, Refusal},
};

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

impl Session {
    #[cold]
    pub(super) fn refuse(&mut self, error: ProtocolError, bytes: &[u8]) -> Start {
        // Nothing tells when its earlier requests are done, so Redis gives the error after them.
        if let Some(conversation) = self.conversation.as_mut().filter(|one| one.is_taken_over()) {
            conversation.unsent().push(bytes);
            return Start::Took(bytes.len());
        }
        let reply = error.reply();
        if error.is_for_want_of_auth() {
            return Start::Task(self.admit(Stranger::IsClosedWith(reply)));
        }
        METRICS.protocol_errors.increment(self.is_quiet().into());
        Start::Close(reply)
    }

    #[inline]
    pub(super) fn start(
        &mut self,
        incoming: &Incoming<'_>,
        pin: Pin,
        output: &mut Output,
        now: Time,
    ) -> Start {
        let request = &incoming.request;
        let command = lookup(request);
        let kind = command.kind_of(request);
        self.task_sets_state = kind.sets_state();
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
                asking: self.is_asking,
            },
        );
        if !self.node.health().is_closed()
            && let Some(start) = self.start_in_outage(route, kind, incoming, output, now)
        {
            return start;
        }
        // Ahead of leases, which send fills themselves. GEO writes are never fills.
        if self.geo.holds_up(command, request) && command.geo.is_none() && !self.pipeline.is_empty()
        {
            return Start::Later;
        }
        if !matches!(route, Route::Read(_))
            && self.node.admission().has_budget()
            && let Some(start) = self.start_over_budget(route, kind, pin, incoming, output)
        {
            return start;
        }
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
                    user,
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
                info_reply(&[], "", self.client.profile.protocol)
            }
            // A client with commands under way is only slowed down.
            Refusal::Failed(LinkError::Congested(_)) if !self.pipeline.is_empty() => {
                return Start::Later;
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
    pub(super) fn start_rare(
        &mut self,
        route: Route,
        kind: Kind,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Start {
        let request = &incoming.request;
        let is_hiding =
            kind != Kind::Exec && self.conversation.as_ref().is_some_and(|one| one.hides_replies());
        if !self.pipeline.is_empty() || is_hiding || (route != Route::Pinned && !self.is_quiet()) {
            return Start::Later;
        }
        let change = (route != Route::Pinned).then(|| Change::asked_by(kind, request)).flatten();

        let mut answer = |client: &mut Client, change: Box<Change>, reply: &[u8]| {
            client.apply(*change, reply, &self.node);
            output.push(reply);
            Start::Took(request.wire_len())
        };
        match (route, change, &self.client.user) {
            (Route::Quit, ..) => Start::Close(Bytes::from_static(write::OK)),
            (Route::HangUp, ..) => Start::Close(Bytes::new()),
            (Route::Reset, Some(change), _)
                if request.count() == 1 && self.node.gate.has_reset() =>
            {
                answer(&mut self.client, change, write::RESET)
            }
            (Route::Gate, change, _) if Gate::can_ask(request) => {
                Start::Task(self.log_in(request, change.unwrap_or_default()))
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
            // A restart or a failover would have closed this connection, whose writes may be gone.
            (Route::Fence, _, Some(user))
                if kind == Kind::Wait
                    && self.conversation.is_some()
                    && let Some(lost_at) = user.link().lost_since(self.vouches_from) =>
            {
                self.vouches_from = Time(lost_at.0 + 1);
                output.push(&write::refusal(
                    "cannot wait for earlier writes, since the connection that carried them was lost",
                ));
                Start::Took(request.wire_len())
            }
            (Route::Fence, ..) if let Some(conversation) = self.conversation.take() => {
                Start::Task(pinning::fence(conversation, kind == Kind::Wait))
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
                if self.is_asking {
                    conversation.send_asking();
                }
                conversation.expect(kind, request);
                if request.wire_len() > MAX_SHARED_REQUEST {
                    return Start::HandOver;
                }
                conversation.unsent().push(request.raw());
                Start::Took(request.wire_len())
            }
            (.., Some(user)) => Start::Task(pinning::pin(user, &self.client.profile)),
            (.., None) => {
                Start::Task(self.admit(Stranger::Asks(Bytes::copy_from_slice(request.raw()))))
            }
        }
    }
}

//! Requests while the breaker is not closed. Open, nothing is sent and nothing waits.

use std::time::Duration;

use bytes::Bytes;

use super::{
    access::own_greeting,
    client::Change,
    fills::{fill_length, writes_of},
    forward::shareable_transaction,
    input::Incoming,
    pipeline::info_reply,
    route::{Pin, Route},
    session::{Outcome, Session},
    start::Start,
};
use crate::{
    breaker::State,
    clock::Time,
    command::{Kind, lookup},
    fill::{
        Read,
        leases::{Absent, AbsentReply, Unanswered},
    },
    resp::{Output, Request, RequestLimits, RequestScanner, write},
    upstream::LinkError,
};

/// How long a request that the ramp holds back waits before it asks again.
const RAMP_PAUSE: Duration = Duration::from_millis(20);

impl Session {
    /// `None` lets the request take its usual route.
    #[cold]
    pub(super) fn start_in_outage(
        &mut self,
        route: Route,
        kind: Kind,
        incoming: &Incoming<'_>,
        output: &mut Output,
        now: Time,
    ) -> Option<Start> {
        let health = self.node.health();
        if matches!(route, Route::Quit | Route::HangUp | Route::Reset) || health.admit(now) {
            return None;
        }
        if health.state() != State::Open {
            return Some(Start::Task(Box::pin(async {
                tokio::time::sleep(RAMP_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
                Outcome::TryAgain
            })));
        }
        // What was under way is failing at this moment.
        if self.pipeline.tentative_from().is_some() || self.conversation.is_some() {
            return Some(Start::Later);
        }
        let (length, reply) = self.answer_in_outage(kind, incoming, now);
        Some(match reply {
            Ok(AbsentReply::Loading(reply)) => {
                self.pipeline.push_loading(reply, 0);
                Start::Took(length)
            }
            Ok(AbsentReply::Ready(reply)) => {
                self.pipeline.reply(reply, output);
                Start::Took(length)
            }
            // What follows must not run, after Redis is back, as if this had succeeded.
            Err(error) if kind.sets_state() && length == incoming.request.wire_len() => {
                Start::Close(error)
            }
            Err(error) => {
                RequestScanner::for_each(&incoming.bytes[..length], RequestLimits::NONE, |_, _| {
                    self.pipeline.reply(error.clone(), output);
                    true
                });
                Start::Took(length)
            }
        })
    }

    /// How many bytes of requests are answered, and with what. An error goes to each of them.
    fn answer_in_outage(
        &mut self,
        kind: Kind,
        incoming: &Incoming<'_>,
        now: Time,
    ) -> (usize, Result<AbsentReply, Bytes>) {
        let (request, node) = (&incoming.request, &self.node);
        let (single, refusal) = (request.wire_len(), || LinkError::BreakerOpen.reply());
        let change = Change::asked_by(kind, request);
        let credentials = change.as_ref().and_then(|change| change.credentials.clone());
        let user = match (&credentials, &self.client.user) {
            (None, Some(user)) => Some(user.clone()),
            (None, None) if self.is_guarded() => None,
            (Some(_), None) if self.is_guarded() && !node.gate.needs_password() => None,
            (Some(given), _) if self.is_guarded() && !node.gate.is_real_password(given) => None,
            _ => node.known_user(&credentials),
        };
        let Some(user) = user else {
            let text = "Redis is unavailable, and had not accepted these credentials before";
            return (single, Err(write::refusal(text)));
        };
        let user = node.in_db(user, self.client.profile.db);
        self.client.user = Some(user.clone());
        let profile = &self.client.profile;
        let absent = self.leasing.as_ref().map(|leasing| Absent {
            holder: &leasing.holder,
            node,
            user: &user,
            profile,
            now,
        });
        let reply = match (kind, change) {
            (Kind::Hello, Some(change)) if change.protocol.is_some() || request.count() == 1 => {
                self.client.apply(*change, write::OK, node);
                Some(own_greeting(&node.greeting(), self.client.profile.protocol))
            }
            (Kind::Auth | Kind::Label | Kind::Select, Some(change))
                if kind != Kind::Select || change.db.is_some() =>
            {
                self.client.apply(*change, write::OK, node);
                Some(Bytes::from_static(write::OK))
            }
            // Pools drop a connection that fails their health check, and its misses with it.
            (Kind::Query, _)
                if absent.is_some()
                    && let Some(reply) = echo(request) =>
            {
                Some(reply)
            }
            // Some clients are not ready until INFO has answered.
            (Kind::Info, _) => Some(info_reply(&[], "", profile.protocol)),
            (Kind::Read(reading), _) => {
                let read =
                    Read::new(*request, lookup(request), reading, profile.protocol, profile.db);
                let reply = absent.zip(read).and_then(|(absent, read)| absent.read(&read));
                return (single, reply.ok_or_else(refusal));
            }
            _ => {
                let limits = self.request_limits(Pin::None);
                let length = match kind {
                    Kind::Multi => shareable_transaction(incoming, limits).unwrap_or(single),
                    _ => fill_length(incoming, limits),
                };
                let requests = &incoming.bytes[..length];
                let answered = absent.map(|absent| {
                    absent.write(writes_of(absent.holder.leases(), requests), requests)
                });
                return (
                    length,
                    match answered {
                        Some(Ok(replies)) => Ok(AbsentReply::Ready(replies.into())),
                        Some(Err(Unanswered::TooManyDeferred)) => Err(write::refusal(
                            "Redis is unavailable, and no more fills can be remembered (limits.deferred_deletes)",
                        )),
                        _ => Err(refusal()),
                    },
                );
            }
        };
        (single, reply.map(AbsentReply::Ready).ok_or_else(refusal))
    }
}

/// The reply to PING or ECHO.
fn echo(request: &Request<'_>) -> Option<Bytes> {
    match (lookup(request).name, request.count()) {
        ("ping", 1) => Some(Bytes::from_static(b"+PONG\r\n")),
        ("ping" | "echo", 2) => {
            let mut reply = Vec::new();
            write::bulk(&mut reply, request.arg(1));
            Some(reply.into())
        }
        _ => None,
    }
}

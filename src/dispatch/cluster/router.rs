//! One client connection's requests in a cluster, from the bytes that arrive to the bytes that leave.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;

use super::{
    Lost,
    flight::{Errand, Flight},
    job::Job,
    lanes::Lanes,
    parcel::Parcel,
    pubsub::Subscriber,
};
use crate::{
    clock::Time,
    command::{Kind, Spread, lookup},
    config::{Consistency, Credentials},
    dispatch::{
        Input, METRICS, Services, Turn,
        forward::shareable_transaction,
        hits::Run,
        input::Incoming,
        session::{MAX_UNREAD, Session},
    },
    resp::{Output, RequestLimits, Scan},
    upstream::Profile,
};

/// Has the lanes for as long as it runs.
type Task = Pin<Box<dyn Future<Output = (Box<Lanes>, Result<Bytes, Lost>)> + Send>>;

pub struct Router {
    pub services: Arc<Services>,

    /// `None` while a task has them.
    lanes: Option<Box<Lanes>>,
    /// With whether it may wait for as long as it likes.
    task: Option<(Task, bool)>,
    /// Taken from the lanes while they follow redirects, which a blocked command may do for long.
    subscriber: Option<Box<Subscriber>>,
    flight: Flight,
    stop: Stop,
    closing: bool,
}

/// Why no further request has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    NoneLeft,
    /// The next must wait for those under way.
    InTheWay,
    Full,
    /// The next is RESET, QUIT or the like, which needs no node.
    Leaving,
}

enum Plan {
    /// With the number of the client's bytes that it takes.
    Errand(Errand, usize),
    Job,
    Leave,
}

impl Router {
    pub fn succeeding(session: &Session) -> Box<Self> {
        Box::new(Self {
            services: Arc::clone(&session.services),

            lanes: Some(Lanes::succeeding(session)),
            task: None,
            subscriber: None,
            flight: Flight::default(),
            stop: Stop::NoneLeft,
            closing: false,
        })
    }

    /// Set if the next request ends all that the client has open, and is a session's to answer.
    pub fn leaves_with(&self) -> Option<&Profile> {
        let lanes = self.lanes.as_ref().filter(|_| self.stop == Stop::Leaving && !self.closing)?;
        Some(&lanes.identity.profile)
    }

    /// `None` while a task has the lanes.
    pub fn login(&self) -> Option<(&Option<Credentials>, &Profile)> {
        self.lanes.as_ref().map(|lanes| (&lanes.identity.credentials, &lanes.identity.profile))
    }

    #[cold]
    pub fn renew(&mut self, services: Arc<Services>) {
        if self.is_idle()
            && let Some(lanes) = &mut self.lanes
        {
            lanes.renew(services);
            self.services = Arc::clone(&lanes.identity.services);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.flight.is_empty()
            && self
                .lanes
                .as_ref()
                .is_some_and(|lanes| lanes.transacting_on().is_none() && lanes.postponed.is_empty())
    }

    pub fn is_blocked(&self) -> bool {
        self.flight.is_blocked() || matches!(self.task, Some((_, true)))
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, input: &mut Input, output: &mut Output) -> Turn {
        self.closing = self.closing || self.work(cx, input, output).is_err();
        input.release(input.offset());
        let is_done = self.stop == Stop::NoneLeft && self.flight.is_empty() && self.task.is_none();
        self.closing |= input.ended && (is_done || matches!(self.task, Some((_, true))));
        Turn::after(self.closing, output)
    }

    fn work(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut Input,
        output: &mut Output,
    ) -> Result<(), Lost> {
        loop {
            if let Some((task, _)) = &mut self.task {
                let Poll::Ready((mut lanes, reply)) = task.as_mut().poll(cx) else {
                    return pass_on_messages(cx, &mut self.subscriber, &self.services, output);
                };
                lanes.subscriber = lanes.subscriber.or(self.subscriber.take());
                (self.task, self.lanes) = (None, Some(lanes));
                output.push_shared(&reply?);
            }
            let _ = self.collect(cx, input, output)?;
            if self.task.is_some() {
                continue;
            }
            let before = (self.flight.len(), self.stop);
            self.stop = self.start_requests(input, output)?;
            let must_collect = self.task.is_some()
                || (!self.flight.is_empty() && before != (self.flight.len(), self.stop));
            if !must_collect {
                return Ok(());
            }
        }
    }

    /// Writes out the messages that have arrived, and the replies whose turn has come.
    fn collect(
        &mut self,
        cx: &mut Context<'_>,
        input: &Input,
        output: &mut Output,
    ) -> Poll<Result<(), Lost>> {
        let lanes = self.lanes.as_mut().ok_or(Lost)?;
        let is_followed = input.has_more() || self.flight.len() > 1;
        let is_abandoned = input.ended && self.flight.is_blocked();
        lanes.poll(cx, |lane| {
            lane.set_followed(is_followed, self.stop == Stop::InTheWay);
            if is_abandoned && lane.owes_replies() {
                lane.finish_sending();
            }
        })?;
        pass_on_messages(cx, &mut lanes.subscriber, &self.services, output)?;
        while output.len() < MAX_UNREAD
            && let Some(errand) = self.flight.front()
        {
            for parcel in &mut errand.parcels {
                ready!(lanes.receive(cx, parcel))?;
            }
            if errand.has_bounced() {
                let (may_block, errands) = (errand.may_block, self.flight.take());
                let mut lanes = self.lanes.take().ok_or(Lost)?;
                self.subscriber = lanes.subscriber.take();
                let task = async move {
                    let replies = lanes.recover(errands).await;
                    (lanes, replies)
                };
                self.task = Some((Box::pin(task), may_block));
                return Poll::Pending;
            }
            self.flight.pop().inspect(|errand| errand.answer(output));
        }
        Poll::Ready(Ok(()))
    }

    fn start_requests(&mut self, input: &mut Input, output: &mut Output) -> Result<Stop, Lost> {
        let lanes = self.lanes.as_mut().ok_or(Lost)?;
        let argument_size = self.services.limits.argument_size;
        let limits = RequestLimits { argument_size, authenticated: true };
        let parallel_writes = self.services.settings.cluster.parallel_writes;
        let is_captive = lanes.transaction.is_some() || lanes.is_captive();
        if !lanes.postponed.is_empty() {
            // One at a time, since each may bounce again.
            if self.flight.is_empty()
                && output.len() < MAX_UNREAD
                && let Some(mut errand) = lanes.postponed.pop_front()
            {
                lanes.address(&mut errand);
                errand.parcels.iter_mut().try_for_each(|parcel| lanes.send(parcel))?;
                self.flight.push(errand, parallel_writes);
            }
            return Ok(Stop::InTheWay);
        }
        loop {
            if self.flight.is_empty() && !is_captive && output.len() < MAX_UNREAD {
                serve_hits(lanes, input, limits, output);
            }
            if output.len() >= MAX_UNREAD {
                return Ok(Stop::Full);
            }
            if self.flight.is_full() {
                return Ok(Stop::InTheWay);
            }
            let (offset, bytes) = (input.offset(), &input.buffer[input.next..]);
            let request = match input.scanner.scan(bytes, limits) {
                Ok(Scan::Request(request)) => request,
                Ok(Scan::Blank(length)) => {
                    input.next += length;
                    continue;
                }
                Ok(Scan::Incomplete) => return Ok(Stop::NoneLeft),
                Err(_) if !self.flight.is_empty() => return Ok(Stop::InTheWay),
                Err(error) => {
                    METRICS.protocol_errors.increment(1);
                    output.push(&error.reply());
                    return Err(Lost);
                }
            };
            match plan(lanes, &Incoming { request, offset, bytes }, limits, is_captive) {
                Plan::Errand(mut errand, length) => {
                    lanes.address(&mut errand);
                    if !self.flight.admits(&errand, parallel_writes) {
                        return Ok(Stop::InTheWay);
                    }
                    errand.parcels.iter_mut().try_for_each(|parcel| lanes.send(parcel))?;
                    self.flight.push(errand, parallel_writes);
                    input.next += length;
                }
                _ if !self.flight.is_empty() => return Ok(Stop::InTheWay),
                Plan::Leave => return Ok(Stop::Leaving),
                Plan::Job => {
                    let job = Job::new(lookup(&request), &request);
                    input.next += request.wire_len();
                    let (mut lanes, may_block) =
                        (self.lanes.take().ok_or(Lost)?, job.kind == Kind::Wait);
                    let task = async move {
                        let reply = lanes.run(job).await;
                        (lanes, reply)
                    };
                    self.task = Some((Box::pin(task), may_block));
                    return Ok(Stop::InTheWay);
                }
            }
        }
    }
}

#[inline]
fn pass_on_messages(
    cx: &mut Context<'_>,
    subscriber: &mut Option<Box<Subscriber>>,
    services: &Services,
    output: &mut Output,
) -> Result<(), Lost> {
    let Some(subscriber) = subscriber else { return Ok(()) };
    let limit = services.limits.subscriber_output;
    subscriber.poll(cx, &services.topology, output, limit)?;
    if output.len() >= limit {
        output.push(&Session::unread_messages(limit));
        return Err(Lost);
    }
    Ok(())
}

fn plan(lanes: &Lanes, incoming: &Incoming<'_>, limits: RequestLimits, is_captive: bool) -> Plan {
    use Kind::*;
    let request = &incoming.request;
    let command = lookup(request);
    let errand = match (command.kind_of(request), command.spread(request)) {
        (Quit | Http, _) => return Plan::Leave,
        (Reset, _) if request.count() == 1 => return Plan::Leave,
        _ if is_captive => return Plan::Job,
        (Multi, _) if lanes.watch.is_none() => {
            let block = shareable_transaction(incoming, limits).map(|end| &incoming.bytes[..end]);
            let whole = |block| Some(Plan::Errand(Errand::transaction(block)?, <[u8]>::len(block)));
            return block.and_then(whole).unwrap_or(Plan::Job);
        }
        (Multi | Watch | Unwatch | Wait | Subscribe(_) | Unsubscribe(_), _) => return Plan::Job,
        (Auth | Hello | Select | Label, _) => return Plan::Job,
        (kind, Spread::One) => Errand::whole(Parcel::of(command, request), kind),
        (kind, Spread::Slot(slot)) => {
            Errand::whole(Parcel { slot: Some(slot), ..Parcel::of(command, request) }, kind)
        }
        (_, Spread::Split { width, merge }) => Errand::split(command, request, width, merge),
        _ => return Plan::Job,
    };
    Plan::Errand(errand, request.wire_len())
}

/// In strict mode a hit must wait for its own link, which its lane sees to.
#[inline]
fn serve_hits(lanes: &Lanes, input: &mut Input, limits: RequestLimits, output: &mut Output) {
    let (identity, bytes) = (&lanes.identity, &input.buffer[input.next..]);
    if bytes.is_empty() || identity.services.consistency == Consistency::Strict {
        return;
    }
    let run =
        Run { profile: &identity.profile, limits, output_limit: MAX_UNREAD, now: Time::now() };
    let (hits, length) =
        run.serve(|key| lanes.link_of(key, run.now), bytes, &mut input.scanner, output);
    if hits > 0 {
        METRICS.hits.increment(hits);
        if let Some(holder) = &identity.holder {
            holder.leases().note_hits(identity.profile.db, bytes, hits);
        }
    }
    input.next += length;
}

//! One client's requests that are under way on the shared link, answered in order.

use std::{
    collections::VecDeque,
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    client::{Change, Client},
    input::{Input, Offset},
    repeatable::Repeatable,
    tentative::Tentative,
};
use crate::{
    admission::Admission,
    cache::Position,
    clock::Time,
    fill::{
        Atlas,
        leases::{Holder, Reading},
    },
    insight,
    resp::{Frame, Output, Protocol, Shape, downgrade, downgrade_into, write},
    telemetry,
    upstream::{LinkError, Mark, Node, ReplyReceiver, RunReceiver, Sender},
};

/// The shared link cannot stop reading for one client, so the replies that a client has on their
/// way are limited instead: to about this many bytes, judging by the sizes of its last ones.
const WINDOW_BYTES: usize = 2 * 1024 * 1024;
const FIRST_WINDOW: usize = 32;
const MAX_WINDOW: usize = 512;
const PATIENT_WINDOW: usize = 16 * 1024;
/// The most requests in one step. None of them is answered before the last.
const MAX_RUN: usize = 32;
/// With this much unread, the replies to a client's last reads are dropped, and fetched again when
/// it has caught up. The first few reads are exempt, which spares short pipelines the bookkeeping.
const MAX_COLLECTED: usize = 2 * WINDOW_BYTES;
const NEVER_REPEATED: usize = 16;
const KEPT_STEPS: usize = 32;

pub enum Step {
    Ready(Bytes),
    /// Holds up what follows until the link has caught up.
    CatchUp(oneshot::Receiver<()>),
    Forward(ReplyReceiver, Finish),
    /// So many commands in a row, with replies of one shape.
    Run(RunReceiver, Shape, usize),
    Tentative(Box<Tentative>),
    /// A read of cache keys, whose reply leases may change or hold up.
    Leased(Box<Leased>),
    Waiting(Pin<Box<dyn Future<Output = Bytes> + Send>>, Followers),
}

pub struct Leased {
    read: Step,
    reply: Output,
    reading: Box<Reading>,
}

/// What becomes of the requests behind a step that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followers {
    /// They run, and so end the wait.
    Release,
    /// They run while it goes on, however many they are: one may be the fill.
    RunAhead,
    /// They end the wait, but its read has yet to be sent.
    StayBehind,
}

/// What to do with Redis's reply before the client gets it.
pub enum Finish {
    Verbatim,
    Convert(Shape),
    /// Each item follows the rules of its own command.
    Exec(Vec<Shape>),
    Apply(Box<Change>),
    AddInfoSection,
}

pub struct Pipeline {
    steps: VecDeque<Step>,
    /// How many requests share a step with an earlier one.
    riders: usize,
    /// Where the last run ends on its link.
    run_end: Mark,
    repeatable: Repeatable,
    window: usize,
    /// How many steps are tentative, and the earliest request that may have to run again.
    tentative: usize,
    tentative_from: Offset,
    /// How many steps let their followers run ahead, and whether one keeps them behind.
    patient: usize,
    blocked: bool,
    /// Where on the link the last step stands.
    pub frontier: Position,
    /// Reads before this offset must each be sent, and nothing is tentative.
    pub exact_until: Offset,
    /// In strict mode: reads before this offset had arrived when the link was told to catch up.
    pub caught_up_until: Offset,
    /// A request cannot start until every step has finished, so even patient ones stop waiting.
    pub is_in_the_way: bool,
    /// No step has finished since the client last had all its replies.
    pub is_new: bool,
    pub hits: u64,
}

impl Default for Pipeline {
    fn default() -> Self {
        let (steps, tentative, tentative_from, frontier, exact_until, caught_up_until, hits) =
            Default::default();
        Self {
            steps,
            riders: 0,
            repeatable: Repeatable::default(),
            run_end: Mark::default(),
            is_new: false,
            window: FIRST_WINDOW,
            patient: 0,
            blocked: false,
            is_in_the_way: false,
            tentative,
            tentative_from,
            frontier,
            exact_until,
            caught_up_until,
            hits,
        }
    }
}

impl Pipeline {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.steps.len() + self.riders
    }

    /// How many more requests it takes for now.
    #[inline]
    pub fn room(&self) -> usize {
        let window = match (self.blocked, self.patient) {
            (false, 0) => self.window,
            (false, _) => PATIENT_WINDOW,
            (true, _) => 0,
        };
        window.saturating_sub(self.len())
    }

    /// A tentative read behind a step that keeps waiting would hold up the fill behind it.
    pub fn allows_tentative(&self) -> bool {
        self.patient == 0
    }

    /// Puts the last step, a read, under its keys' leases.
    pub fn lease_last(&mut self, reading: Box<Reading>) {
        self.patient += usize::from(reading.keeps_waiting());
        let leased =
            self.steps.pop_back().map(|read| Leased { read, reply: Output::default(), reading });
        self.steps.extend(leased.map(|leased| Step::Leased(Box::new(leased))));
    }

    /// Adds a read that waits for an origin, and lets the requests behind it run.
    pub fn push_loading(
        &mut self,
        reply: Pin<Box<dyn Future<Output = Bytes> + Send>>,
        position: Position,
    ) {
        self.patient += 1;
        self.push(Step::Waiting(reply, Followers::RunAhead), position);
    }

    /// Adds a read that is sent only when its turn has come and it has the lock.
    pub fn push_locked(&mut self, reading: Box<Reading>) {
        let followers =
            if reading.keeps_waiting() { Followers::RunAhead } else { Followers::StayBehind };
        self.patient += usize::from(followers == Followers::RunAhead);
        self.blocked = followers == Followers::StayBehind;
        self.steps.push_back(Step::Waiting(Box::pin(reading.read_under_lock()), followers));
    }

    /// How many steps and requests it has.
    #[inline]
    pub fn extent(&self) -> (usize, usize) {
        (self.steps.len(), self.len())
    }

    /// Notes that the request just started, when its extent was `before`, does nothing but read.
    #[inline]
    pub fn may_repeat(&mut self, request: Range<Offset>, (steps, requests): (usize, usize)) {
        if requests >= NEVER_REPEATED || !self.repeatable.is_empty() {
            self.repeatable.add(request, steps..self.steps.len());
        }
    }

    /// The offset from which the client's bytes must be kept.
    #[inline]
    pub fn kept_from(&mut self, input: &Input) -> Offset {
        let repeatable = self.repeatable.first(self.steps.len(), input.offset());
        let kept_from = repeatable.map_or(input.offset(), |(_, offset)| offset);
        self.tentative_from().map_or(kept_from, |from| from.min(kept_from))
    }

    /// The earliest request that may turn out stale.
    pub fn tentative_from(&self) -> Option<Offset> {
        (self.tentative > 0).then_some(self.tentative_from)
    }

    /// Adds a step whose answer is true at `position`.
    pub fn push(&mut self, step: Step, position: Position) {
        if let Step::Tentative(read) = &step {
            if self.tentative == 0 {
                self.tentative_from = read.offset;
            }
            self.tentative += 1;
        }
        self.frontier = self.frontier.max(position);
        self.steps.push_back(step);
    }

    /// Sends a command whose reply needs nothing but conversion.
    #[inline]
    pub fn forward(&mut self, sender: &mut Sender<'_>, request: &[u8], shape: Shape) {
        match self.steps.back_mut() {
            // A small window means large replies, which should not wait for each other.
            Some(Step::Run(_, its_shape, count @ ..MAX_RUN))
                if *its_shape == shape
                    && self.window >= FIRST_WINDOW
                    && sender.extend_run(self.run_end, request) =>
            {
                *count += 1;
                self.riders += 1;
            }
            _ => self.steps.push_back(Step::Run(sender.start_run(request), shape, 1)),
        }
        self.run_end = sender.mark();
        self.frontier = self.frontier.max(sender.position());
    }

    pub fn ends_with_a_run(&self) -> bool {
        matches!(self.steps.back(), Some(Step::Run(..)))
    }

    /// Adds a whole hit. Hits in a row share a step, and stand or fall together.
    pub fn push_hit(&mut self, hit: Tentative) {
        let position = hit.to;
        match self.steps.back_mut() {
            Some(Step::Tentative(last)) if last.missing.is_none() && last.requests < MAX_RUN => {
                last.absorb(hit);
                self.riders += 1;
                self.frontier = self.frontier.max(position);
            }
            _ => self.push(Step::Tentative(Box::new(hit)), position),
        }
    }

    /// Whether the replies so far should wait for those of the requests that came with them, as
    /// they would on Redis. A second write to the client costs as much as ten reads from Redis.
    pub fn is_gathering(&self) -> bool {
        use Step::*;
        self.is_new
            && matches!(self.steps.front(), Some(Forward(..) | Run(..) | Tentative(_) | CatchUp(_)))
    }

    /// Gives a reply that is known already its place in the order.
    pub fn reply(&mut self, reply: Bytes, output: &mut Output) {
        if self.is_empty() {
            output.push_shared(&reply)
        } else {
            self.steps.push_back(Step::Ready(reply))
        }
    }

    /// Writes out the replies whose turn has come.
    pub fn collect(&mut self, cx: &mut Context<'_>, turn: &mut Collecting<'_>) {
        loop {
            let has_followers = self.steps.len() > 1;
            let Some(step) = self.steps.front_mut() else { break };
            if let (Step::Waiting(_, followers), Some(holder)) = (&*step, turn.holder) {
                holder.set_followed(match followers {
                    Followers::RunAhead => self.is_in_the_way,
                    _ => turn.input.is_followed.unwrap_or(has_followers || turn.input.has_more()),
                });
            }
            let written = turn.output.len();
            let Poll::Ready(stands) = step.poll(cx, turn) else { return };
            let requests = step.requests();
            (self.riders, self.is_new) = (self.riders + 1 - requests, false);
            let mut finished = self.steps.pop_front();
            if let Some(Step::Leased(leased)) = finished {
                let Leased { read, reply, reading } = *leased;
                let followers =
                    if reading.keeps_waiting() { Followers::RunAhead } else { Followers::Release };
                self.steps.push_front(Step::Waiting(
                    Box::pin(reading.resolve(reply.into_bytes())),
                    followers,
                ));
                finished = Some(read);
            }
            match finished {
                Some(Step::Tentative(read)) if !stands => {
                    return self.run_again(read.offset, turn.input);
                }
                Some(Step::Tentative(read)) => {
                    self.hits += read.hits;
                    self.tentative -= 1;
                    self.tentative_from = read.offset;
                }
                Some(Step::Waiting(_, Followers::RunAhead)) => self.patient -= 1,
                Some(Step::Waiting(_, Followers::StayBehind)) => self.blocked = false,
                _ => {}
            }
            let fitting = WINDOW_BYTES * requests / (turn.output.len() - written).max(1);
            self.window = (self.window + 3 * requests).min(fitting).clamp(2, MAX_WINDOW);
            self.repeatable.advance();
            if turn.output.len() > MAX_COLLECTED
                && let Some((kept, offset)) =
                    self.repeatable.first(self.steps.len(), turn.input.offset())
            {
                self.take_back(kept, offset, turn.input);
            }
        }
        (self.frontier, self.is_in_the_way) = (0, false);
        self.steps.shrink_to(KEPT_STEPS);
        self.repeatable = Repeatable::default();
    }

    /// The reads after a stale one run again too, or they could be older than it.
    fn run_again(&mut self, offset: Offset, input: &mut Input) {
        self.exact_until = input.offset();
        self.take_back(0, offset, input);
        (self.tentative, self.frontier, self.patient, self.blocked) = Default::default();
    }

    /// Drops all but the first `kept` steps. The requests from `offset` on will start again.
    #[cold]
    fn take_back(&mut self, kept: usize, offset: Offset, input: &mut Input) {
        for step in self.steps.drain(kept..) {
            self.riders -= step.requests() - 1;
            self.tentative -= usize::from(matches!(step, Step::Tentative(_)));
        }
        self.repeatable = Repeatable::default();
        self.caught_up_until = 0;
        input.rewind(offset);
    }
}

/// What finishing a step can touch.
pub struct Collecting<'a> {
    pub client: &'a mut Client,
    pub node: &'a Node,
    pub admission: &'a Admission,
    pub holder: Option<&'a Holder>,
    pub input: &'a mut Input,
    pub output: &'a mut Output,
    pub now: Time,
}

impl Collecting<'_> {
    #[inline]
    fn convert(&mut self, reply: Bytes, shape: Shape) {
        self.admission.note_reply(&reply, self.now);
        self.output.push_shared(&downgrade(reply, shape, self.client.profile.protocol));
    }
}

impl Step {
    fn requests(&self) -> usize {
        match self {
            Self::Run(.., count) => *count,
            Self::Tentative(read) => read.requests,
            _ => 1,
        }
    }

    /// Writes the reply and gives `true`, or gives `false` for a tentative read that is stale.
    fn poll(&mut self, cx: &mut Context<'_>, turn: &mut Collecting<'_>) -> Poll<bool> {
        match self {
            Self::Ready(reply) => turn.output.push_shared(reply),
            Self::CatchUp(caught_up) => drop(ready!(Pin::new(caught_up).poll(cx))),
            Self::Forward(reply, finish) => finish.write(ready!(poll_reply(reply, cx)), turn),
            Self::Run(replies, shape, count) => match ready!(poll_reply(replies, cx)) {
                Ok(replies) => replies.into_iter().for_each(|reply| turn.convert(reply, *shape)),
                Err(error) => turn.output.push(&error.reply().repeat(*count)),
            },
            Self::Tentative(read) => return read.poll(cx, turn),
            Self::Leased(leased) => {
                std::mem::swap(turn.output, &mut leased.reply);
                let stands = leased.read.poll(cx, turn);
                std::mem::swap(turn.output, &mut leased.reply);
                return stands;
            }
            Self::Waiting(reply, _) => turn.output.push_shared(&ready!(reply.as_mut().poll(cx))),
        }
        Poll::Ready(true)
    }
}

pub fn poll_reply<T>(
    reply: &mut oneshot::Receiver<Result<T, LinkError>>,
    cx: &mut Context<'_>,
) -> Poll<Result<T, LinkError>> {
    Pin::new(reply)
        .poll(cx)
        .map(|reply| reply.unwrap_or_else(|_| Err(LinkError::Closed.in_flight())))
}

impl Finish {
    fn write(&mut self, reply: Result<Bytes, LinkError>, turn: &mut Collecting<'_>) {
        reply.iter().for_each(|reply| turn.admission.note_reply(reply, turn.now));
        let (output, protocol) = (&mut *turn.output, turn.client.profile.protocol);
        match (self, reply) {
            (Self::Verbatim, Ok(replies)) => output.push_shared(&replies),
            (Self::Convert(shape), Ok(reply)) => {
                output.push_shared(&downgrade(reply, *shape, protocol))
            }
            (Self::Exec(shapes), Ok(reply))
                if protocol == Protocol::Resp2 && Frame(&reply).kind() == b'*' =>
            {
                write::header(output.tail(), b'*', Frame(&reply).items().len());
                for (item, shape) in Frame(&reply).items().zip(shapes) {
                    downgrade_into(output.tail(), item, *shape);
                }
            }
            (Self::Exec(_), Ok(reply)) => {
                output.push_shared(&downgrade(reply, Shape::NullArray, protocol))
            }
            (Self::Apply(change), Ok(reply)) => {
                turn.client.apply(std::mem::take(change), &reply, turn.node);
                output.push(&reply);
            }
            (Self::AddInfoSection, Ok(reply)) if Frame(&reply).is_error() => output.push(&reply),
            // The figures matter most when Redis cannot be reached.
            (Self::AddInfoSection, reply) => {
                let own = turn.client.user.as_ref().map(|user| {
                    let is_remote = turn.client.arrival.is_remote;
                    let cells =
                        (!is_remote).then(|| Atlas::most_searched_cells(user.link(), turn.now));
                    cells.unwrap_or_default() + &insight::info_lines(user.link().user(), is_remote)
                });
                let (reply, own) = (reply.unwrap_or_default(), own.unwrap_or_default());
                output.push(&info_reply(&reply, &own, protocol))
            }
            (_, Err(error)) => output.push(&error.reply()),
        }
    }
}

/// Redis's sections, if it gave any, and the sidecar's after them, ending with the user's own lines.
pub fn info_reply(redis_reply: &[u8], own_lines: &str, protocol: Protocol) -> Bytes {
    let sections = Frame(redis_reply).lossy_text();
    let gap = if sections.is_empty() { "" } else { "\r\n" };
    let text = format!("txt:{sections}{gap}{}{own_lines}", telemetry::info_section());
    downgrade(format!("={}\r\n{text}\r\n", text.len()).into(), Shape::Plain, protocol)
}

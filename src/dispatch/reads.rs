//! Serves a read: from L1, by joining a load, or by loading it.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    METRICS, Services,
    assembly::Assembly,
    input::{Incoming, Offset},
    pipeline::{Finish, Pipeline, Step},
    tentative::{Missing, Tentative},
};
use crate::{
    cache::{Body, Saving},
    clock::Time,
    command::{Kind, Probe, Reading, lookup},
    config::Consistency,
    fill::{
        Answer, Loader, Read, Source,
        leases::{self, Holder, ReadThrough},
    },
    resp::{Output, Request, RequestLimits, RequestScanner, write},
    upstream::{Link, Refusal, User},
};

/// A reply that would expire while it waits its turn is better loaded at once.
const USUAL_WAIT: Duration = Duration::from_millis(50);

/// One read's surroundings.
pub struct Reader<'a> {
    pub services: &'a Services,
    pub user: &'a Arc<User>,
    pub link: &'a Arc<Link>,
    /// Set if its misses on cache keys take leases.
    pub holder: Option<&'a Arc<Holder>>,
    pub pipeline: &'a mut Pipeline,
    /// How far the client's bytes have been searched for writes.
    pub searched_until: &'a mut Offset,
    pub now: Time,
}

impl Reader<'_> {
    /// In strict mode a hit counts only after a reply to something sent since the read arrived.
    #[inline]
    fn must_catch_up(&self, incoming: &Incoming<'_>) -> bool {
        self.services.consistency == Consistency::Strict
            && incoming.offset + incoming.request.wire_len() as Offset
                > self.pipeline.caught_up_until
    }

    pub fn serve(
        &mut self,
        read: &Read<'_>,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Result<(), Refusal> {
        let keys = || read.command.keys.of(&read.request);
        self.holder.take_if(|holder| keys().all(|key| holder.leases().rule_for(key).is_none()));
        let before = self.pipeline.extent();
        self.start(read, incoming, output)?;
        if self.holder.is_none() {
            let end = incoming.offset + read.request.wire_len() as Offset;
            self.pipeline.may_repeat(incoming.offset..end, before);
        }
        Ok(())
    }

    #[inline]
    fn start(
        &mut self,
        read: &Read<'_>,
        incoming: &Incoming<'_>,
        output: &mut Output,
    ) -> Result<(), Refusal> {
        // Between a forwarded command and a write, L1 could neither answer nor gain by loading.
        if self.holder.is_none() && self.pipeline.ends_with_a_run() && self.must_be_exact(incoming)
        {
            return self.forward(read);
        }
        if let Some(holder) = self.holder
            && read.command.probe(&read.request).is_none_or(|probe| probe == Probe::Existence)
        {
            holder.leases().note_presence_asked(read, self.now);
        }
        let combines_keys = read.reading == Reading::PerKey && read.request.count() > 2;
        if !self.link.is_trusted(self.now)
            || (combines_keys && !self.link.may_combine_keys(self.now))
        {
            let places: Vec<_> = read.slots().map(|(place, _)| place).collect();
            return self.miss(read, &places, |reader| reader.forward(read));
        }
        if self.must_catch_up(incoming) {
            let key = read.command.routing_key(&read.request).unwrap_or_default();
            let (confirmed, position) = self.link.confirm(key).map_err(Refusal::Failed)?;
            self.pipeline.push(Step::CatchUp(confirmed), position);
            self.pipeline.caught_up_until = incoming.confirmed_until(self.link);
        }
        let (found, missed) = self.look_up(read, incoming.offset);
        if missed.is_empty()
            && self.pipeline.is_empty()
            && self.link.l1.unchanged(&found.keys, found.from, found.to)
        {
            found.found.write(output, std::iter::empty());
            self.pipeline.hits += found.hits;
            return Ok(());
        }
        self.miss(read, &missed, |reader| reader.queue(read, incoming, found, &missed))
    }

    /// Has `queue` add the read's step, under the leases of any cache keys at `missed`.
    fn miss(
        &mut self,
        read: &Read<'_>,
        missed: &[usize],
        queue: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(through) =
            self.holder.and_then(|holder| ReadThrough::new(holder, self.user, read, missed))
        {
            return self.read_through(read, through, missed.len());
        }
        match self.holder.and_then(|holder| leases::Reading::new(holder, self.user, read, missed)) {
            None => queue(self)?,
            Some(reading) if reading.locks_the_read() => {
                drop(self.link.sender(read.tag.db())?);
                METRICS.misses.increment(1);
                self.pipeline.push_locked(reading);
            }
            Some(mut reading) => {
                queue(self)?;
                // Of a connection's patient reads, the first must get the lease: the rest queue behind it.
                if self.pipeline.allows_tentative() {
                    reading.claim_with_the_read(self.now);
                }
                self.pipeline.lease_last(reading);
            }
        }
        Ok(())
    }

    fn read_through(
        &mut self,
        read: &Read<'_>,
        through: ReadThrough,
        keys: usize,
    ) -> Result<(), Refusal> {
        let answer = match self.link.is_trusted(self.now) {
            true => self.services.loader.load(self.link, read, self.now)?,
            false => Loader::forward(self.link, read)?,
        };
        count_miss(&answer, keys);
        if let Source::Own(reply) = answer.source {
            self.pipeline.push_loading(Box::pin(through.spawn(reply)), answer.last);
        }
        Ok(())
    }

    /// Adds the step for a read that cannot be answered at once.
    fn queue(
        &mut self,
        read: &Read<'_>,
        incoming: &Incoming<'_>,
        mut found: Tentative,
        missed: &[usize],
    ) -> Result<(), Refusal> {
        let (is_hit, itemised) = (missed.is_empty(), found.hits > 0);
        if self.must_be_exact(incoming) {
            return if is_hit { self.forward(read) } else { self.load(read) };
        }
        if is_hit && self.holder.is_none() {
            self.pipeline.push_hit(found);
            return Ok(());
        }
        if !is_hit {
            let answer = match itemised {
                true => self.fetch_only(read, missed)?,
                false if let Some(answer) = self.join(read) => answer,
                false => return self.load(read),
            };
            count_miss(&answer, missed.len());
            found.to = found.to.max(answer.last);
            if matches!(answer.source, Source::Joined(_)) && answer.last < found.to {
                found.keys.extend(read.slots().map(|(_, slot)| slot.hash));
                found.from = found.from.min(answer.first);
            }
            found.missing = Some(Missing { source: answer.source, shape: read.shape(), itemised });
        }
        let position = found.to;
        self.pipeline.push(Step::Tentative(Box::new(found)), position);
        Ok(())
    }

    /// What L1 has of the reply, and the places of the keys that it lacks.
    fn look_up(&self, read: &Read<'_>, offset: Offset) -> (Tentative, SmallVec<[usize; 8]>) {
        let l1 = &self.link.l1;
        let per_key = read.reading == Reading::PerKey;
        let from = l1.position();
        let (turn, saving) = match self.pipeline.is_empty() {
            true => (self.now, Saving::RoundTrip),
            false => (self.now + USUAL_WAIT, Saving::Command),
        };
        let found =
            if per_key { Assembly::array(read.request.count() - 1) } else { Assembly::default() };
        let mut tentative = Tentative {
            offset,
            found,
            missing: None,
            keys: SmallVec::new(),
            from,
            to: 0,
            expires: Time::NEVER,
            hits: 0,
            requests: 1,
        };
        let mut missed = SmallVec::new();
        let mut slots = read.slots();
        // The notes first: a load that lands meanwhile must not make them vouch for an old reply.
        while let Some((place, slot)) = &if per_key { slots.next() } else { slots.next_back() } {
            let take = |body: Body<'_>, expires: Time| {
                tentative.found.push(body);
                tentative.expires = tentative.expires.min(expires);
            };
            if l1.get(slot, turn, saving, take).is_some() {
                tentative.keys.push(slot.hash);
            } else if per_key {
                tentative.found.push_gap();
                missed.push(*place);
            } else {
                (tentative.keys, tentative.expires) = (SmallVec::new(), Time::NEVER);
                missed.push(*place);
                break;
            }
        }
        tentative.hits =
            if per_key { tentative.keys.len() as u64 } else { u64::from(missed.is_empty()) };
        tentative.to = self.pipeline.frontier.max(l1.position());
        (tentative, missed)
    }

    /// A tentative read may have to run again, so no write may be sent behind it. Rather than
    /// make a write that has arrived wait a round trip, the reads ahead of it are sent too.
    fn must_be_exact(&mut self, incoming: &Incoming<'_>) -> bool {
        if incoming.offset >= *self.searched_until {
            let (pipeline, searched_until) = (&mut *self.pipeline, &mut *self.searched_until);
            let mut room = pipeline.room();
            RequestScanner::for_each(incoming.bytes, RequestLimits::NONE, |request, end| {
                *searched_until = incoming.offset + end as Offset;
                if !matches!(lookup(request).kind_of(request), Kind::Read(_)) {
                    pipeline.exact_until = pipeline.exact_until.max(*searched_until);
                }
                room = room.saturating_sub(1);
                room > 0
            });
        }
        incoming.offset < self.pipeline.exact_until || !self.pipeline.allows_tentative()
    }

    fn join(&self, read: &Read<'_>) -> Option<Answer> {
        self.services.loader.join(self.link, read, self.pipeline.frontier)
    }

    fn fetch(&self, read: &Read<'_>) -> Result<Answer, Refusal> {
        self.join(read).map_or_else(|| self.services.loader.load(self.link, read, self.now), Ok)
    }

    /// Fetches the same read for the keys at `places` alone.
    fn fetch_only(&self, read: &Read<'_>, places: &[usize]) -> Result<Answer, Refusal> {
        let args: Vec<_> = [0].iter().chain(places).map(|&place| read.request.arg(place)).collect();
        let fetch = |request: &Request<'_>| self.fetch(&Read { request: *request, ..*read });
        RequestScanner::with_first(&write::encoded(&args), fetch)
            .unwrap_or_else(|| self.fetch(read))
    }

    /// Sends the read for this client, as a load if that is likely to pay.
    fn load(&mut self, read: &Read<'_>) -> Result<(), Refusal> {
        let Some(plan) = self.services.loader.plan(self.link, read, self.now) else {
            return self.forward(read);
        };
        let answer = self.services.loader.carry_out(plan, self.link, read, self.now)?;
        self.push_own(read, answer);
        Ok(())
    }

    fn forward(&mut self, read: &Read<'_>) -> Result<(), Refusal> {
        // A lease wraps the read's step, so that must be its own.
        if self.holder.is_some() {
            return Loader::forward(self.link, read).map(|answer| self.push_own(read, answer));
        }
        let mut sender = self.link.sender(read.tag.db())?;
        self.pipeline.forward(&mut sender, read.request.raw(), read.shape());
        METRICS.misses.increment(read.counts_as() as u64);
        Ok(())
    }

    fn push_own(&mut self, read: &Read<'_>, answer: Answer) {
        count_miss(&answer, read.counts_as());
        if let Source::Own(reply) = answer.source {
            self.pipeline.push(Step::Forward(reply, Finish::Convert(read.shape())), answer.last);
        }
    }
}

fn count_miss(answer: &Answer, keys: usize) {
    match answer.source {
        Source::Own(_) => METRICS.misses.increment(keys as u64),
        Source::Joined(_) => METRICS.coalesced.increment(keys as u64),
    }
}

//! Reads a missed reply from Redis, once for all who want it, and commits it to L1.
//!
//! For each key worth it the link carries `CLIENT CACHING YES` and `PTTL`, then the read. PTTL is
//! what Redis tracks, so a write anywhere after it is announced, whatever the read's own flags.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{Read, field_ttls::FieldTtls};
use crate::{
    cache::{Fetched, Interest, KeyHash, Loaded, Position, Slot, Ticket},
    clock::Time,
    command::Reading,
    config::{Rule, Rules},
    resp::{Frame, Protocol, Shape, downgrade, write},
    upstream::{Link, LinkError, Refusal, Replies, ReplyReceiver},
};

/// Lifetimes are shortened by up to this share, so that entries loaded together expire apart.
const TTL_SPREAD: f64 = 0.2;
/// While its slot is moving, a missing key is created on the other node, and nobody announces that.
const MISSING_IN_CLUSTER: Duration = Duration::from_millis(900);
/// The TTL of a key or field that does not exist.
pub(super) const MISSING: i64 = -2;
pub const TRACK_NEXT: &[u8] = b"*3\r\n$6\r\nCLIENT\r\n$7\r\nCACHING\r\n$3\r\nYES\r\n";

/// Where a missed read's reply will come from, in RESP3.
#[derive(Debug)]
pub enum Source {
    Own(ReplyReceiver),
    Joined(oneshot::Receiver<Loaded>),
}

#[derive(Debug)]
pub struct Answer {
    pub source: Source,
    /// The reply is true at the last of these, and its keys are watched from the first.
    pub first: Position,
    pub last: Position,
}

pub struct Loader {
    pub rules: Rules,
    pub l1_ttl: Duration,
    pub is_strict: bool,
}

struct Key {
    hash: KeyHash,
    name: Range<usize>,
    interest: Interest,
    l1_ttl: Duration,
    /// For a cache key: how long before it expires it may be refreshed.
    longest_lead: Option<Duration>,
    is_served_in_outages: bool,
}

/// What a load is to ask about each of its keys.
pub struct Plan(SmallVec<[Key; 1]>);

pub(super) struct Load {
    pub link: Arc<Link>,
    pub ticket: Arc<Ticket>,
    keys: SmallVec<[Key; 1]>,
    arguments_len: usize,
    per_key: bool,
    is_strict: bool,
    shape: Shape,
    protocol: Protocol,
    sent: Time,
}

impl Loader {
    /// Joins a load in flight, for a reader whose earlier commands reach to `frontier`.
    pub fn join(&self, link: &Link, read: &Read<'_>, frontier: Position) -> Option<Answer> {
        let (_, slot) = read.slots().next()?;
        let (loaded, positions) = link.l1.join(&slot, read.request.raw(), frontier)?;
        Some(Answer {
            source: Source::Joined(loaded),
            first: *positions.start(),
            last: *positions.end(),
        })
    }

    /// Sends the read, as a load if that is likely to pay.
    pub fn load(&self, link: &Arc<Link>, read: &Read<'_>, now: Time) -> Result<Answer, Refusal> {
        match self.plan(link, read, now) {
            Some(plan) => self.carry_out(plan, link, read, now),
            None => Self::forward(link, read),
        }
    }

    pub fn carry_out(
        &self,
        Plan(keys): Plan,
        link: &Arc<Link>,
        read: &Read<'_>,
        now: Time,
    ) -> Result<Answer, Refusal> {
        let (raw, db) = (read.request.raw(), read.tag.db());
        let least = keys.iter().map(|key| key.interest).min().unwrap_or(Interest::None);
        let field_ttls = FieldTtls::needed_by(read, link);
        let probes: usize = keys.iter().map(|key| key.interest as usize).sum();
        let count = probes + field_ttls.probes() + 1;
        let interests: SmallVec<[_; 4]> =
            keys.iter().map(|key| (key.interest, &raw[key.name.clone()])).collect();
        let encode = |out: &mut Vec<u8>| {
            for &(interest, name) in interests.iter().filter(|key| key.0 > Interest::None) {
                if interest == Interest::Keep {
                    out.extend_from_slice(TRACK_NEXT);
                }
                write::command(out, &[b"PTTL", name]);
            }
            field_ttls.write_probe(out, read);
            out.extend_from_slice(raw);
        };
        let request = Bytes::copy_from_slice(raw);

        let mut sender = link.sender(db)?;
        let (first, last) = (sender.position() + 1, sender.position() + count as Position);
        let ticket = Ticket::new(
            read.tag,
            request,
            first..=last,
            least == Interest::Keep,
            least > Interest::None,
        );
        link.l1.issue(&ticket, keys.iter().map(|key| key.hash));
        let load = Load {
            link: Arc::clone(link),
            ticket,
            keys,
            arguments_len: read.arguments().len(),
            per_key: read.reading == Reading::PerKey,
            is_strict: self.is_strict,
            shape: read.shape(),
            protocol: read.protocol,
            sent: now,
        };
        let (reader, reply) = oneshot::channel();
        sender
            .send_group(count, encode, move |replies| load.on_replies(replies, field_ttls, reader));
        Ok(Answer { source: Source::Own(reply), first, last })
    }

    pub fn forward(link: &Link, read: &Read<'_>) -> Result<Answer, Refusal> {
        let mut sender = link.sender(read.tag.db())?;
        let source = Source::Own(sender.forward(read.request.raw()));
        Ok(Answer { source, first: sender.position(), last: sender.position() })
    }

    /// Counts the miss. `None` if the read is best just forwarded.
    pub fn plan(&self, link: &Link, read: &Read<'_>, now: Time) -> Option<Plan> {
        let plan_key = |(place, slot): (usize, Slot<'_>)| {
            let rule = self.rules.find(slot.key).map(|(_, rule)| rule);
            let allowed = rule.is_none_or(|rule| rule.l1);
            let may_track = || link.admission().may_track(slot.key, now);
            Key {
                hash: slot.hash,
                name: read.request.range(place),
                interest: if allowed {
                    link.l1.interest(&slot, now, may_track)
                } else {
                    Interest::None
                },
                l1_ttl: rule.and_then(|rule| rule.l1_ttl).unwrap_or(self.l1_ttl),
                longest_lead: rule.and_then(Rule::longest_lead),
                is_served_in_outages: rule
                    .and_then(|rule| rule.cache.as_ref()?.stale_if_error)
                    .is_some(),
            }
        };
        let mut keys: SmallVec<[Key; 1]> = read.slots().map(plan_key).collect();
        if read.reading != Reading::PerKey {
            let least = keys.iter().map(|key| key.interest).min().unwrap_or(Interest::None);
            keys.iter_mut().for_each(|key| key.interest = least);
        }
        keys.iter().any(|key| key.interest > Interest::None).then_some(Plan(keys))
    }
}

/// When each key expires in Redis; `None` where that is not known.
pub(super) type Expiries = SmallVec<[Option<Time>; 1]>;

impl Load {
    fn on_replies(
        mut self,
        replies: Result<Replies, LinkError>,
        field_ttls: FieldTtls,
        reader: oneshot::Sender<Result<Bytes, LinkError>>,
    ) {
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                self.abandon(Loaded { reply: error.reply(), expires: Time::NEVER });
                return drop(reader.send(Err(error)));
            }
        };
        let Some((reply, probes)) = replies.split_last() else { return };
        let mut probes = probes.iter().map(|probe| Frame(probe));
        let mut expiries = Expiries::new();
        for index in 0..self.keys.len() {
            let (mut ttl, mut granted) = (None, true);
            for probe in probes.by_ref().take(self.keys[index].interest as usize) {
                granted &= self.is_granted(probe, reply);
                ttl = Some(probe);
            }
            expiries.push(ttl.filter(|_| granted).and_then(|ttl| expiry(ttl, self.sent)));
            if ttl.and_then(Frame::integer) == Some(MISSING) {
                let (key, is_in_cluster) = (&mut self.keys[index], self.link.is_in_cluster());
                // Each miss on a cache key must be seen, to be given a lease or made to wait.
                if key.longest_lead.is_some() || (is_in_cluster && self.is_strict) {
                    key.interest = Interest::Share;
                } else if is_in_cluster {
                    key.l1_ttl = key.l1_ttl.min(MISSING_IN_CLUSTER);
                }
            }
        }
        // L1 first: the reader's next request must find the reply there.
        field_ttls.finish(self, probes.next(), reply, expiries);
        drop(reader.send(Ok(reply.clone())));
    }

    pub(super) fn is_granted(&self, probe: Frame<'_>, reply: &[u8]) -> bool {
        let refused = !Frame(reply).is_error()
            && (probe.is_error_starting("NOPERM") || probe.is_error_starting("ERR unknown"));
        if refused && self.link.is_first_to_lack("PTTL") {
            tracing::warn!(
                user = %self.link.user_name(),
                "reads are forwarded, since tracking a key needs CLIENT CACHING and PTTL, and HPTTL for a hash"
            );
        }
        !probe.is_error()
    }

    pub(super) fn sent(&self) -> Time {
        self.sent
    }

    pub(super) fn first_key(&self) -> &[u8] {
        self.keys.first().map_or(&[], |key| &self.ticket.request[key.name.clone()])
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.ticket.tracked || self.ticket.has_company()
    }

    pub(super) fn commit(&self, reply: &Bytes, expiries: &Expiries) {
        let soonest = expiries.iter().copied().min().flatten();
        let mut items = Frame(reply).items();
        let is_value =
            if self.per_key { items.len() == self.keys.len() } else { !Frame(reply).is_error() };
        let mut body_of = |index: usize, key: &Key| {
            let (body, expires) = match self.per_key {
                true => (reply.slice_ref(items.next()?.0), expiries[index]?),
                false => (reply.clone(), soonest?),
            };
            let fits = self.link.l1.can_hold(key.name.len() + self.arguments_len + body.len());
            let body = if self.per_key || index == 0 { body } else { Bytes::new() };
            let l1_expiry = self.sent + key.l1_ttl.mul_f64(1.0 - fastrand::f64() * TTL_SPREAD);
            let lead = key.longest_lead.unwrap_or_default().min(expires.since(self.sent) / 3);
            let deadline = key.is_served_in_outages.then_some(expires);
            let expires = Time(expires.0 - lead.as_millis() as u64);
            let early = !lead.is_zero() && expires <= l1_expiry;
            (is_value && fits && key.interest == Interest::Keep).then(|| {
                (
                    downgrade(body, self.shape, self.protocol),
                    expires.min(l1_expiry),
                    early,
                    deadline,
                )
            })
        };
        let bodies: SmallVec<[_; 1]> =
            self.keys.iter().enumerate().map(|(index, key)| body_of(index, key)).collect();
        // Notes without their reply could vouch for an older one.
        let spoiled = !self.per_key && bodies.iter().any(Option::is_none);
        let fetched = self.keys.iter().zip(&bodies).map(|(key, body)| match body {
            &Some((ref body, expires, early, deadline)) if !spoiled => {
                Fetched::Reply { body, expires, early, deadline }
            }
            // An error says nothing about the key's other reads.
            _ if key.interest == Interest::Keep && is_value => Fetched::Unfit,
            _ => Fetched::Nothing,
        });
        let loaded = Loaded { reply: reply.clone(), expires: soonest.unwrap_or_default() };
        self.link.l1.commit(&self.ticket, self.slots().zip(fetched), &loaded, self.sent);
    }

    pub(super) fn abandon(&self, loaded: Loaded) {
        self.link.l1.commit(
            &self.ticket,
            self.slots().map(|slot| (slot, Fetched::Nothing)),
            &loaded,
            self.sent,
        );
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        let request = &self.ticket.request;
        let arguments = &request[request.len() - self.arguments_len..];
        let tag = self.ticket.tag;
        self.keys.iter().map(move |key| Slot {
            hash: key.hash,
            key: &request[key.name.clone()],
            tag,
            arguments,
        })
    }
}

/// Reads a TTL in milliseconds. It counts from when it was asked for, so transit never extends it.
/// A key or field that has none, or is missing, stays so until a write, which is announced.
pub(super) fn expiry(ttl: Frame<'_>, asked: Time) -> Option<Time> {
    Some(
        u64::try_from(ttl.integer()?)
            .map_or(Time::NEVER, |left| asked + Duration::from_millis(left)),
    )
}

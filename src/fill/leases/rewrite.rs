//! Turns commands that hold fills into what is sent, and Redis's replies into the client's.
//!
//! A fill goes out unchanged, so Redis judges its form and its rights. A script behind it in the
//! same transaction deletes it again if its marker is gone, before anyone can have read it.
//! A fill that is known to be void is not sent: its key is deleted, and it is answered here.

use bytes::Bytes;
use foldhash::HashMap;

use super::{
    Plan,
    redirects::is_turned_away,
    scripts::{self, Check},
    writing::Fill,
};
use crate::{
    clock::Time,
    command::{Kind, Store, lookup},
    resp::{Frame, Protocol, Request, RequestLimits, RequestScanner, Shape, downgrade, write},
    upstream::LinkError,
};

/// A fill's TTL is shortened by up to this share, so that keys written together expire apart.
pub(super) const TTL_SPREAD: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Framing {
    None,
    OwnTransaction,
    ClientTransaction,
}

enum Op {
    /// The client's, with the fill that it belongs to, and what it is told if that is not kept.
    Sent {
        shape: Shape,
        fill: Option<(usize, Option<Bytes>)>,
    },
    /// The client's, answered here.
    Skipped {
        fill: usize,
        reply: Bytes,
    },
    /// The sidecar's own, for this fill.
    Prepare(usize),
    Delete(usize),
    Check(usize),
}

/// The replies to a run of commands that are not sent, as if each had been stored.
pub(super) struct StandIns {
    protocol: Protocol,
    items: usize,
}

impl StandIns {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, items: 0 }
    }

    pub fn reply_to(&mut self, store: Store) -> Bytes {
        let reply = store.reply_if_dropped(self.items, self.protocol);
        self.items += if let Store::Items(pushed) = store { pushed } else { 0 };
        reply.into()
    }
}

pub struct Rewrite {
    pub(super) plan: Plan,
    protocol: Protocol,
    framing: Framing,
    ops: Vec<Op>,
    /// What to send.
    pub commands: Vec<Bytes>,
}

impl Rewrite {
    /// `requests` are the parts of one fill, or a whole transaction.
    pub fn new(plan: Plan, requests: &[u8], protocol: Protocol) -> Self {
        let mut rewrite =
            Self { plan, protocol, framing: Framing::None, ops: Vec::new(), commands: Vec::new() };
        (0..rewrite.plan.fills.len()).for_each(|fill| rewrite.prepare(fill));
        let places = rewrite
            .plan
            .fills
            .iter()
            .enumerate()
            .map(|(place, fill)| (fill.written.key.clone(), place))
            .collect();
        let mut was_sent = vec![false; rewrite.plan.fills.len()];
        let mut stand_ins = StandIns::new(protocol);
        RequestScanner::for_each(requests, RequestLimits::NONE, |request, _| {
            match lookup(request).kind {
                Kind::Multi | Kind::Exec => rewrite.framing = Framing::ClientTransaction,
                _ => rewrite.pass_on(request, &places, &mut was_sent, &mut stand_ins),
            }
            true
        });
        // What is sent may be deleted again, and nobody must read it in between.
        let needs_transaction = rewrite.plan.checks
            && (rewrite.plan.fills.iter().zip(&was_sent)).any(|(fill, sent)| {
                *sent && (fill.verdict.dropped || fill.verdict.generation.is_some())
            });
        was_sent
            .into_iter()
            .enumerate()
            .filter(|(_, sent)| *sent)
            .for_each(|(fill, _)| rewrite.follow_up(fill));
        if rewrite.framing == Framing::None && needs_transaction {
            rewrite.framing = Framing::OwnTransaction;
        }
        if rewrite.framing != Framing::None {
            rewrite.commands.insert(0, write::encoded(&[b"MULTI"]));
            rewrite.commands.push(write::encoded(&[b"EXEC"]));
        }
        rewrite
    }

    /// For a transaction whose commands Redis has queued already: what to queue ahead of EXEC.
    pub fn appendix(mut plan: Plan, protocol: Protocol) -> Self {
        for fill in &mut plan.fills {
            // It is too late to remove the live value first.
            fill.verdict.dropped |= fill.verdict.replaces && fill.adds_to_a_value();
        }
        let mut rewrite = Self {
            plan,
            protocol,
            framing: Framing::ClientTransaction,
            ops: Vec::new(),
            commands: Vec::new(),
        };
        (0..rewrite.plan.fills.len()).for_each(|fill| rewrite.follow_up(fill));
        rewrite
    }

    pub(super) fn is_transaction(&self) -> bool {
        self.framing != Framing::None
    }

    fn push(&mut self, op: Op, command: Bytes) {
        self.ops.push(op);
        self.commands.push(command);
    }

    fn prepare(&mut self, place: usize) {
        let fill = &self.plan.fills[place];
        let Fill { written, verdict, .. } = fill;
        let delete = write::encoded(&[b"DEL", &written.key]);
        // Two clients' fills of one list would add up, with no check to see it.
        let may_add_up = written.items > 0 && self.plan.checks && verdict.generation.is_none();
        match (&verdict.overwritable, &verdict.generation) {
            // No older value may survive it, since it may have been an update.
            _ if verdict.dropped
                && written.store.is_some()
                && written.value_if_absent.is_none() =>
            {
                self.push(Op::Delete(place), delete)
            }
            _ if verdict.dropped => {}
            _ if fill.adds_to_a_value() && (verdict.replaces || may_add_up) => {
                self.push(Op::Prepare(place), delete)
            }
            // An eviction, or a fill dropped in another sidecar, deletes the key and not its marker.
            (_, Some(_)) if verdict.continues && written.store.is_some() && self.plan.checks => {
                self.push(Op::Prepare(place), scripts::void_if_gone(&written.key))
            }
            (Some(digest), Some(generation))
                if written.value_if_absent.is_some() && self.plan.checks =>
            {
                self.push(Op::Prepare(place), scripts::make_room(&written.key, generation, digest));
            }
            _ => {}
        }
    }

    fn pass_on(
        &mut self,
        request: &Request<'_>,
        places: &HashMap<Bytes, usize>,
        was_sent: &mut [bool],
        stand_ins: &mut StandIns,
    ) {
        let command = lookup(request);
        let store = command.store(request);
        let fills: Vec<_> =
            command.keys.of(request).map(|key| store.and(places.get(key).copied())).collect();
        let is_dropped =
            |fill: &Option<usize>| fill.is_some_and(|fill| self.plan.fills[fill].verdict.dropped);
        let first = fills.iter().flatten().next().copied();
        // A TTL is always sent, since it may belong to a value that someone else wrote.
        let dropped = fills.iter().all(is_dropped);
        if let (Some(store), Some(fill), true) =
            (store, first, dropped && store != Some(Store::Ttl))
        {
            self.ops.push(Op::Skipped { fill, reply: stand_ins.reply_to(store) });
            return;
        }
        fills.iter().flatten().for_each(|&fill| was_sent[fill] |= !dropped);
        let not_set = store
            .filter(|store| matches!(store, Store::StringIfAbsent { .. } | Store::Ttl))
            .map(|store| stand_ins.reply_to(store));
        let op =
            Op::Sent { shape: command.shape_of(request), fill: first.map(|fill| (fill, not_set)) };
        self.push(op, Bytes::copy_from_slice(request.raw()));
    }

    fn follow_up(&mut self, place: usize) {
        let fill @ Fill { written, verdict, .. } = &self.plan.fills[place];
        let only_value = written.value_if_absent.as_deref();
        let generation = match &verdict.generation {
            _ if verdict.dropped && !(only_value.is_some() && self.plan.checks) => {
                return self.push(Op::Delete(place), write::encoded(&[b"DEL", &written.key]));
            }
            _ if verdict.dropped => "void",
            Some(generation) if self.plan.checks => generation,
            _ => return,
        };
        let check = Check {
            generation,
            ttl_cut: if written.sets_ttl { fastrand::f64() * TTL_SPREAD } else { 0.0 },
            longest_ttl: verdict.is_contested.then_some(written.rule.settings.lease),
            stale: written.rule.settings.stale,
            voids_others: verdict.voids_holder,
            items: if fill.adds_to_a_value() { written.items } else { 0 },
            only_value,
        };
        self.push(Op::Check(place), scripts::check(&written.key, &check));
    }

    /// The client's replies, from Redis's to [`Self::commands`].
    pub fn answer(self, replies: Result<&[Bytes], &LinkError>) -> Bytes {
        let failure = replies.err().map(LinkError::reply);
        let replies: Vec<_> = match replies {
            Ok(replies) => replies.iter().map(|reply| Frame(reply)).collect(),
            Err(_) => {
                failure.iter().map(|reply| Frame(reply)).cycle().take(self.commands.len()).collect()
            }
        };
        let mut out = Vec::new();
        let (Some([multi, queued @ .., exec]), true) =
            (Some(&replies[..]), self.framing != Framing::None)
        else {
            self.write_results(&mut out, &replies);
            return out.into();
        };
        let results = match exec.kind() {
            // The commands then ran one by one, or the link failed.
            _ if multi.is_error() => queued.to_vec(),
            b'*' => exec.items().collect(),
            _ => {
                let cause = queued.iter().find(|reply| reply.is_error()).unwrap_or(exec);
                queued.iter().map(|reply| if reply.is_error() { *reply } else { *cause }).collect()
            }
        };
        if self.framing == Framing::OwnTransaction {
            self.write_results(&mut out, &results);
            return out.into();
        }
        let mut executed = Vec::new();
        let count = self.write_results(&mut executed, &results);
        out.extend_from_slice(multi.0);
        if multi.is_error() {
            out.extend_from_slice(&executed);
        } else {
            for (op, reply) in self.with_replies(queued) {
                match op {
                    Op::Sent { .. } | Op::Skipped { .. } => {
                        out.extend_from_slice(reply.map_or(write::QUEUED, |reply| reply.0))
                    }
                    _ => {}
                }
            }
        }
        if exec.kind() == b'*' {
            write::header(&mut out, b'*', count);
            out.extend_from_slice(&executed);
        } else {
            out.extend_from_slice(exec.0);
        }
        out.into()
    }

    /// The reply to EXEC without the results of an [`Self::appendix`].
    pub fn trim(self, exec: Bytes) -> Bytes {
        let items: Vec<_> = Frame(&exec).items().collect();
        let Some(own) =
            items.len().checked_sub(self.ops.len()).filter(|_| Frame(&exec).kind() == b'*')
        else {
            self.plan.settle(std::iter::repeat(None));
            // The redirect may have been the reply to a command that was being queued.
            if self.plan.leases.topology.is_cluster() {
                self.plan.expect_again();
            }
            return exec;
        };
        self.write_results(&mut Vec::new(), &items[own..]);
        let mut out = Vec::new();
        write::header(&mut out, b'*', own);
        items[..own].iter().for_each(|item| out.extend_from_slice(item.0));
        out.into()
    }

    fn with_replies<'a>(
        &'a self,
        replies: &'a [Frame<'a>],
    ) -> impl Iterator<Item = (&'a Op, Option<Frame<'a>>)> {
        let mut replies = replies.iter().copied();
        self.ops.iter().map(move |op| {
            (op, if matches!(op, Op::Skipped { .. }) { None } else { replies.next() })
        })
    }

    /// Settles the fills, writes a reply for each of the client's commands, and gives their number.
    fn write_results(&self, out: &mut Vec<u8>, results: &[Frame<'_>]) -> usize {
        let mut outcomes: Vec<Result<bool, Frame<'_>>> =
            self.plan.fills.iter().map(|fill| Ok(!fill.verdict.dropped)).collect();
        for (op, result) in self.with_replies(results) {
            match (op, result) {
                (
                    Op::Sent { fill: Some((fill, _)), .. }
                    | Op::Prepare(fill)
                    | Op::Delete(fill)
                    | Op::Check(fill),
                    Some(error),
                ) if error.is_error() => {
                    outcomes[*fill] = Err(error);
                }
                (Op::Check(fill), Some(kept)) if kept.integer() == Some(0) => {
                    outcomes[*fill] = Ok(false)
                }
                _ => {}
            }
        }
        self.plan.settle(outcomes.iter().map(|outcome| outcome.ok()));
        if outcomes.iter().any(|outcome| outcome.is_err_and(|error| is_turned_away(error.0))) {
            self.plan.expect_again();
        }
        let admission = self.plan.charge.admission();
        results.iter().for_each(|result| admission.note_reply(result.0, Time::now()));
        self.plan.check_afterwards();
        let mut count = 0;
        for (op, result) in self.with_replies(results) {
            match (op, result) {
                (Op::Skipped { fill, reply }, _) => {
                    out.extend_from_slice(outcomes[*fill].err().map_or(&reply[..], |error| error.0))
                }
                (Op::Sent { fill: Some((fill, Some(not_set))), .. }, _)
                    if outcomes[*fill] == Ok(false) =>
                {
                    out.extend_from_slice(not_set)
                }
                (Op::Sent { shape, .. }, Some(result)) => out.extend_from_slice(&downgrade(
                    Bytes::copy_from_slice(result.0),
                    *shape,
                    self.protocol,
                )),
                _ => continue,
            }
            count += 1;
        }
        count
    }
}

impl Fill {
    /// Whether its first command would add to whatever the key holds.
    fn adds_to_a_value(&self) -> bool {
        self.written.store.is_some_and(Store::is_partial)
            && !self.written.cleared
            && !self.verdict.continues
    }
}

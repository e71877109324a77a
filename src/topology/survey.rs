//! Keeps the slot map in step with the cluster, which announces no change of owner.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{Findings, SILENT_SHARD, Shard, Topology, view::View};
use crate::{
    breaker::State,
    clock::Time,
    config::{Address, Credentials},
    resp::Frame,
    telemetry::Throttle,
    upstream::{KeySlot, LinkError, SLOTS, Wire},
};

/// One node is asked each time. A change shows within a second even if one of them is silent.
const PERIOD: Duration = Duration::from_millis(300);
/// While a node is down, and its replica may be elected at any moment.
const TROUBLED_PERIOD: Duration = Duration::from_millis(100);
/// A storm of redirects brings the next question forward, but no further than this.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// Each refusal is an entry in the ACL log.
const REFUSED_PERIOD: Duration = Duration::from_secs(30);
/// If nobody has shown the highest epoch for this long, the cluster has been built anew.
const EPOCH_MEMORY: Duration = Duration::from_secs(10);

const IDLE_SHARD: Duration = Duration::from_secs(30);

struct Answer {
    address: Address,
    credentials: Option<Credentials>,
    asked_at: Time,
    outcome: Result<(Wire, View), LinkError>,
}

struct Survey<'a> {
    topology: &'a Topology,
    /// `None` while a question is under way.
    wires: HashMap<Address, Option<Wire>>,
    questions: JoinSet<Answer>,
    turn: usize,
    last: Arc<View>,
    /// When the question was put that gave that view.
    last_asked_at: Time,
    /// Those whom Redis has refused the question, and until when they are not tried again.
    refused: Vec<(Option<Credentials>, Time)>,
    refusal_log: Throttle,
}

impl Topology {
    /// Does nothing until a server has shown that it is part of a cluster.
    pub(super) async fn survey(&self) {
        self.slots().doubted().await;
        let mut survey = Survey::new(self);
        loop {
            survey.ask_next();
            let (asked, is_troubled) = (Instant::now(), self.shards().iter().any(is_down));
            let mut next = asked + if is_troubled { TROUBLED_PERIOD } else { PERIOD };
            loop {
                tokio::select! {
                    () = sleep_until(next) => break,
                    () = self.slots().doubted() => next = asked + LEAST_PAUSE,
                    Some(Ok(answer)) = survey.questions.join_next() => survey.on_answer(answer),
                }
            }
            self.retire_unneeded(Time::now());
        }
    }

    fn adopt(&self, view: &View) {
        let mut owners = vec![None; SLOTS];
        for (range, address) in &view.ranges {
            let owner = Some(self.shard_at(address.clone()).node.id());
            let range = usize::from(*range.start())..=usize::from(*range.end());
            owners.get_mut(range).unwrap_or_default().fill(owner);
        }
        // A slot that is between owners, or a node that has just joined, changes nothing.
        self.assign((0..).zip(owners).filter(|(_, owner)| owner.is_some()));
    }

    /// A demoted primary is kept while it answers, since it still serves its subscribers.
    fn retire_unneeded(&self, now: Time) {
        let mut shards = self.shards.write();
        if shards.iter().all(|shard| shard.first_slot().is_none()) {
            return;
        }
        let is_unneeded = |shard: &mut Arc<Shard>| {
            let (node, needed_at) = (&shard.node, shard.needed_at.get());
            let is_silent = now.since(node.heard_at().max(needed_at)) > SILENT_SHARD;
            let is_idle = now.since(needed_at) > IDLE_SHARD && !node.has_pinned_links();
            shard.first_slot().is_none() && !node.owes_deletes() && (is_silent || is_idle)
        };
        for shard in shards.extract_if(.., is_unneeded) {
            tracing::info!(node = %shard.node.dialer().address(), "a node owns no slots, and its links are closed");
            shard.retire();
        }
    }
}

fn is_down(shard: &Arc<Shard>) -> bool {
    shard.node.health().state() == State::Open
}

impl<'a> Survey<'a> {
    fn new(topology: &'a Topology) -> Self {
        let (wires, questions, turn, last, last_asked_at, refused, refusal_log) =
            Default::default();
        Self { topology, wires, questions, turn, last, last_asked_at, refused, refusal_log }
    }

    /// Primaries that work take turns. While none answers, so do the replicas and the first address.
    fn ask_next(&mut self) {
        let (topology, now) = (self.topology, Time::now());
        let shards = topology.shards();
        self.refused.retain(|(_, until)| now < *until);
        let mut logins = shards.iter().flat_map(|shard| shard.node.known_logins()).peekable();
        let is_nobody_known = logins.peek().is_none();
        let is_unrefused =
            |login: &Option<Credentials>| self.refused.iter().all(|(one, _)| one != login);
        let Some(credentials) = logins.chain(is_nobody_known.then_some(None)).find(is_unrefused)
        else {
            topology.findings.send_replace(Findings::Refused);
            return self.forget_dead_owners(&shards);
        };
        let working = shards.iter().filter(|shard| !is_down(shard));
        let mut addresses: Vec<_> = working.map(|shard| shard.node.dialer().address()).collect();
        if addresses.is_empty() || now.since(self.last_asked_at) > 2 * PERIOD {
            addresses.extend(self.last.replicas.iter().cloned().chain([topology.seed.address()]));
        }
        self.wires.retain(|address, wire| wire.is_none() || addresses.contains(address));
        addresses.retain(|address| self.wires.get(address).is_none_or(Option::is_some));
        self.turn += 1;
        let Some(address) =
            self.turn.checked_rem(addresses.len()).map(|at| addresses.swap_remove(at))
        else {
            return;
        };
        let kept = self.wires.insert(address.clone(), None).flatten();
        let (dialer, patience) =
            (topology.seed.sibling(address.clone()), topology.commons.timeout());

        self.questions.spawn(async move {
            let asking = async {
                let mut wire = match kept {
                    Some(wire) => wire,
                    None => Wire::log_in(&dialer, credentials.as_ref()).await?,
                };
                let view = View::ask(&mut wire, &address).await?;
                Ok((wire, view))
            };
            let outcome =
                timeout(patience, asking).await.unwrap_or(Err(LinkError::Silent(patience)));
            Answer { address, credentials, asked_at: now, outcome }
        });
    }

    fn on_answer(&mut self, Answer { address, credentials, asked_at, outcome }: Answer) {
        self.wires.remove(&address);
        match outcome {
            Ok((wire, view)) => {
                self.wires.insert(address, Some(wire));
                self.consider(view, asked_at);
            }
            Err(LinkError::Refused(cause)) if is_barred(Frame(&cause)) => {
                self.refused.push((credentials, asked_at + REFUSED_PERIOD));
                if self.refusal_log.allows_once() {
                    tracing::warn!(
                        cause = %Frame(&cause).lossy_text(),
                        "slots are learnt from redirects alone, since Redis refuses CLUSTER SLOTS"
                    );
                }
            }
            // The node's own links tell of its outage.
            Err(_) => {}
        }
    }

    fn consider(&mut self, view: View, asked_at: Time) {
        let is_outvoted =
            view.epoch < self.last.epoch && asked_at.since(self.last_asked_at) < EPOCH_MEMORY;
        let corrected_at = self.topology.corrected_at.get();
        if is_outvoted || asked_at < self.last_asked_at.max(corrected_at) || view.ranges.is_empty()
        {
            return;
        }
        if view.ranges != self.last.ranges || corrected_at >= self.last_asked_at {
            self.topology.adopt(&view);
        }
        (self.last, self.last_asked_at) = (Arc::new(view), asked_at);
        self.topology.findings.send_replace(Findings::View(Arc::clone(&self.last), asked_at));
    }

    /// With no view to be had, only a redirect from a live node can name a dead one's successor.
    fn forget_dead_owners(&self, shards: &[Arc<Shard>]) {
        for shard in shards.iter().filter(|shard| is_down(shard) && !shard.node.owes_deletes()) {
            let slots: Vec<KeySlot> = self.topology.slots().slots_of(shard.node.id()).collect();
            self.topology.assign(slots.into_iter().map(|slot| (slot, None)));
        }
    }
}

fn is_barred(reply: Frame<'_>) -> bool {
    reply.is_error_starting("NOPERM") || reply.is_error_starting("ERR unknown")
}

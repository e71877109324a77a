//! Takes each of the sidecar's own commands to the node that has its key, after MOVED and ASK.

use std::sync::Arc;

use bytes::Bytes;
use redis::{Cmd, FromRedisValue, Pipeline, Script, ToRedisArgs, Value};
use tokio::task::JoinSet;

use super::{ControlError, Pool};
use crate::{
    breaker::State,
    topology::{Redirect, Shard, Topology},
    upstream::{KeySlot, slot_of},
};

/// MOVED, then ASK, then a script to load, with some to spare. Nodes that disagree would go on for ever.
const MAX_ROUNDS: usize = 6;
/// Redis serves nobody else during a command, and this many names take it under 1 ms.
const NAMES_PER_UNLINK: usize = 1024;

type Reply = Result<Value, ControlError>;

/// A command that is safe to repeat, on keys of one slot.
pub struct Call {
    slot: KeySlot,
    command: Cmd,
    script: Option<&'static Script>,
}

impl Call {
    /// The command `name`, with `key` as its first argument.
    pub fn new(name: &str, key: impl AsRef<[u8]>) -> Self {
        Self::beside(key.as_ref(), redis::cmd(name)).arg(key.as_ref())
    }

    /// Any command, for the node that has `key`.
    pub fn beside(key: &[u8], command: Cmd) -> Self {
        Self { slot: slot_of(key), command, script: None }
    }

    pub fn script(script: &'static Script, keys: &[&[u8]]) -> Self {
        let call = Self::beside(keys.first().copied().unwrap_or_default(), redis::cmd("EVALSHA"));
        Self { script: Some(script), ..call.arg(script.get_hash()).arg(keys.len()).arg(keys) }
    }

    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.command.arg(arg);
        self
    }

    fn unlink<'a>(names: impl IntoIterator<Item = &'a Bytes>) -> Option<Self> {
        let mut names = names.into_iter();
        let first = Self::new("UNLINK", names.next()?);
        Some(names.fold(first, |call, name| call.arg(&name[..])))
    }
}

impl ControlError {
    /// Whether the call's keys are on two nodes, or may be, since their slot is being moved.
    pub fn is_split(&self) -> bool {
        matches!(self, Self::Refused(cause) if cause.starts_with("TRYAGAIN"))
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(cause) if cause.starts_with("NOPERM"))
    }
}

#[derive(Clone)]
pub enum Router {
    Upstream(Arc<Topology>),
    /// A server that stands alone, such as a lock node.
    Server(Arc<Pool>),
}

/// One try of the call at `index`.
struct Leg {
    index: usize,
    shard: Option<Arc<Shard>>,
    is_asking: bool,
    loads_script: bool,
}

impl Router {
    pub async fn ask<T: FromRedisValue>(&self, call: Call) -> Result<T, ControlError> {
        self.ask_in(0, call).await
    }

    pub async fn ask_in<T: FromRedisValue>(&self, db: u32, call: Call) -> Result<T, ControlError> {
        self.ask_all(db, &[call]).await.swap_remove(0)
    }

    /// An answer for each call. Nodes are asked side by side, and one that fails spoils only its own.
    pub async fn ask_all<T: FromRedisValue>(
        &self,
        db: u32,
        calls: &[Call],
    ) -> Vec<Result<T, ControlError>> {
        let first_leg = |(index, call): (usize, &Call)| Leg {
            index,
            shard: self.topology().map(|topology| topology.shard_of_slot(call.slot)),
            is_asking: false,
            loads_script: false,
        };
        let mut legs: Vec<_> = calls.iter().enumerate().map(first_leg).collect();
        let mut replies = vec![Err(ControlError::Unanswered(String::new())); calls.len()];
        for _ in 0..MAX_ROUNDS {
            for (leg, reply) in self.round(db, calls, std::mem::take(&mut legs)).await {
                let index = leg.index;
                if let Err(ControlError::Refused(cause)) = &reply {
                    legs.extend(self.next_leg(leg, cause));
                }
                replies[index] = reply;
            }
        }
        let unreadable = |_| ControlError::Refused("its reply has an unknown form".into());
        let read = |reply: Reply| T::from_redis_value(reply?).map_err(unreadable);
        replies.into_iter().map(read).collect()
    }

    /// Deletes each group of names, which share a slot. A group goes in one command, or where its
    /// slot is being moved, its last name goes after the others. An error spoils only its own groups.
    pub async fn unlink(&self, db: u32, groups: &[Vec<Bytes>]) -> Vec<Result<(), ControlError>> {
        let at_once = match self.topology().is_some_and(|topology| topology.is_cluster()) {
            true => 1,
            false => NAMES_PER_UNLINK.div_ceil(groups.first().map_or(1, Vec::len)),
        };
        let call = |groups: &[Vec<Bytes>]| Call::unlink(groups.iter().flatten());
        let calls: Vec<_> = groups.chunks(at_once).filter_map(call).collect();
        let mut outcomes = Vec::with_capacity(groups.len());
        for (groups, mut outcome) in groups.chunks(at_once).zip(self.ask_all(db, &calls).await) {
            if outcome.as_ref().is_err_and(ControlError::is_split) {
                outcome = self.unlink_singly(db, groups.iter().flatten()).await;
            } else if groups.len() > 1 && outcome.as_ref().is_err_and(ControlError::is_forbidden) {
                // One forbidden name has Redis refuse the whole command.
                let calls: Vec<_> = groups.chunks(1).filter_map(call).collect();
                outcomes.extend(self.ask_all(db, &calls).await);
                continue;
            }
            outcomes.extend(std::iter::repeat_n(outcome, groups.len()));
        }
        outcomes
    }

    async fn unlink_singly(
        &self,
        db: u32,
        names: impl Iterator<Item = &Bytes>,
    ) -> Result<(), ControlError> {
        for name in names {
            self.ask_in::<()>(db, Call::new("UNLINK", name)).await?;
        }
        Ok(())
    }

    fn topology(&self) -> Option<&Arc<Topology>> {
        match self {
            Self::Upstream(topology) => Some(topology),
            Self::Server(_) => None,
        }
    }

    /// No script of the sidecar's returns an error of its own making, so a redirect is Redis's.
    fn next_leg(&self, leg: Leg, error: &str) -> Option<Leg> {
        if error.starts_with("NOSCRIPT") {
            return (!leg.loads_script).then_some(Leg { loads_script: true, ..leg });
        }
        let redirect = Redirect::parse(error)?;
        let shard = self.topology()?.follow(&redirect, leg.shard?.node.dialer());
        Some(Leg {
            index: leg.index,
            shard: Some(shard),
            is_asking: redirect.is_ask,
            loads_script: false,
        })
    }

    async fn round(&self, db: u32, calls: &[Call], mut legs: Vec<Leg>) -> Vec<(Leg, Reply)> {
        let node_of = |leg: &Leg| leg.shard.as_ref().map(|shard| shard.node.id());
        let mut trips = Vec::new();
        while let Some(first) = legs.first() {
            let (node, pool) = (node_of(first), self.pool_for(first));
            let legs = legs.extract_if(.., |leg| node_of(leg) == node).collect();
            trips.push(Trip::new(db, calls, legs).make(pool));
        }
        // Most rounds go to one node, and need no task.
        let last = trips.pop();
        let others: JoinSet<_> = trips.into_iter().collect();
        let Some(last) = last else { return Vec::new() };
        let mut replies = last.await;
        replies.extend(others.join_all().await.into_iter().flatten());
        replies
    }

    /// A cluster's dead node is not waited for, since other nodes' answers would wait with it.
    fn pool_for(&self, leg: &Leg) -> Result<Arc<Pool>, ControlError> {
        let is_dead = |topology: &Topology, shard: &Shard| {
            topology.is_cluster() && shard.node.health().state() == State::Open
        };
        match (self, &leg.shard) {
            (Self::Server(pool), _) => Ok(Arc::clone(pool)),
            (Self::Upstream(topology), Some(shard)) if !is_dead(topology, shard) => {
                Ok(Arc::clone(&shard.control))
            }
            _ => Err(ControlError::Unanswered("the node's breaker is open".into())),
        }
    }
}

/// The legs that go to one node together.
struct Trip {
    db: u32,
    commands: Pipeline,
    /// Each with the place of its reply.
    legs: Vec<(Leg, usize)>,
}

impl Trip {
    fn new(db: u32, calls: &[Call], legs: Vec<Leg>) -> Self {
        let mut commands = redis::pipe();
        if db != 0 {
            commands.cmd("SELECT").arg(db);
        }
        let add = |leg: Leg| {
            let call = &calls[leg.index];
            if let Some(script) = call.script.filter(|_| leg.loads_script) {
                commands.load_script(script);
            }
            if leg.is_asking {
                commands.cmd("ASKING");
            }
            (leg, commands.add_command(call.command.clone()).len() - 1)
        };
        let legs = legs.into_iter().map(add).collect();
        // The pool's connection is shared, and must be left in db 0.
        if db != 0 {
            commands.cmd("SELECT").arg(0);
        }
        Self { db, commands, legs }
    }

    async fn make(self, pool: Result<Arc<Pool>, ControlError>) -> Vec<(Leg, Reply)> {
        let asking = async {
            let pool = pool?;
            if self.db != 0 {
                // Behind a refused SELECT, the commands would run in db 0.
                let mut trial = redis::pipe();
                trial.cmd("SELECT").arg(self.db).cmd("SELECT").arg(0);
                pool.replies(&trial)
                    .await?
                    .into_iter()
                    .try_for_each(|it| accepted(it).map(drop))?;
            }
            pool.replies(&self.commands).await
        };
        let mut replies: Result<Vec<Value>, ControlError> = asking.await;
        let mut take = |place: usize| match &mut replies {
            Ok(replies) => accepted(replies.get_mut(place).map(std::mem::take).unwrap_or_default()),
            Err(error) => Err(error.clone()),
        };
        self.legs.into_iter().map(|(leg, place)| (leg, take(place))).collect()
    }
}

fn accepted(reply: Value) -> Reply {
    match reply {
        Value::ServerError(error) => {
            let details = error.details().unwrap_or_default();
            Err(ControlError::Refused(format!("{} {details}", error.code())))
        }
        value => Ok(value),
    }
}

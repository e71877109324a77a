//! RedLock: a lock is held while a majority of independent servers hold its random token.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use redis::Script;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{Call, ControlError, Router};
use crate::clock::Time;

/// Once a majority has answered without agreeing, the rest get only this long.
const STRAGGLERS: Duration = Duration::from_millis(10);
const SPLIT_VOTE_TRIES: u32 = 4;
const SPLIT_VOTE_PAUSE: Duration = Duration::from_millis(10);

static ACQUIRE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
         return {redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])}",
    )
});
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0",
    )
});

/// 128 bits from the operating system, so that no two attempts anywhere share a token.
pub fn new_token() -> String {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    format!(
        "{:032x}",
        random.map_or_else(|_| fastrand::u128(..), |bytes| u128::from_ne_bytes(bytes.expose()))
    )
}

/// One server's answer: whose token it holds, and for how many more milliseconds.
pub type Ballot = (String, i64);

#[derive(Debug)]
pub enum Election {
    Won(Lock),
    /// Someone else has it, until about then.
    Lost {
        until: Time,
    },
    /// Fewer than a majority answered.
    Failed(ControlError),
}

/// Released when dropped.
#[derive(Debug)]
pub struct Lock {
    pub valid_until: Time,
    /// Dropping these tells each server's task to release.
    holds: Vec<oneshot::Sender<()>>,
    /// Each task reports here when it has.
    released: mpsc::Receiver<()>,
    majority: usize,
}

impl Lock {
    /// Returns once others can win it.
    pub async fn release(mut self) {
        self.holds.clear();
        for _ in 0..self.majority {
            self.released.recv().await;
        }
    }
}

pub struct RedLock {
    servers: Vec<Router>,
}

impl RedLock {
    pub fn new(servers: Vec<Router>) -> Self {
        Self { servers }
    }

    pub async fn acquire(&self, name: &Bytes, ttl: Duration) -> Election {
        let ask = |server: Router, token: String| {
            let call = Call::script(&ACQUIRE, &[name]).arg(token).arg(ttl.as_millis() as u64);
            async move { server.ask(call).await }
        };
        for round in 1..SPLIT_VOTE_TRIES {
            match self.elect(name, ttl, ask).await {
                Some(election) => return election,
                None => sleep((SPLIT_VOTE_PAUSE * round).mul_f64(fastrand::f64())).await,
            }
        }
        let last_round = self.elect(name, ttl, ask).await;
        last_round
            .unwrap_or(Election::Lost { until: Time::now() + SPLIT_VOTE_PAUSE * SPLIT_VOTE_TRIES })
    }

    /// One vote, in which `ask` offers a server the token. `None` if no token has a majority.
    pub async fn elect<F>(
        &self,
        name: &Bytes,
        ttl: Duration,
        ask: impl Fn(Router, String) -> F,
    ) -> Option<Election>
    where
        F: Future<Output = Result<Ballot, ControlError>> + Send + 'static,
    {
        let (token, started, servers) = (new_token(), Time::now(), self.servers.len());
        let (vote, mut votes) = mpsc::channel(servers);
        let (report, released) = mpsc::channel(servers);
        let start = |server: &Router| {
            let (hold, held) = oneshot::channel();
            let (server, name, token) = (server.clone(), name.clone(), token.clone());
            let (asking, vote, report) =
                (ask(server.clone(), token.clone()), vote.clone(), report.clone());
            // It outlives the election, so that a server that answers late is released too.
            tokio::spawn(async move {
                let ballot = asking.await;
                let may_hold = ballot.as_ref().map_or_else(
                    |error| matches!(error, ControlError::Unanswered(_)),
                    |(holder, _)| *holder == token,
                );
                let _ = vote.send(ballot).await;
                if may_hold && tokio::time::timeout(ttl, held).await.is_ok() {
                    let _ = server.ask::<()>(Call::script(&RELEASE, &[&name]).arg(token)).await;
                    let _ = report.send(()).await;
                }
            });
            hold
        };
        let holds = self.servers.iter().map(start).collect();
        let mut tally = Tally::new(servers);
        let mut deadline = None;
        while !tally.is_decided() {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, votes.recv()).await.ok().flatten(),
                None => votes.recv().await,
            };
            let Some(ballot) = next else { break };
            tally.count(ballot);
            if tally.ballots.len() >= tally.majority {
                deadline.get_or_insert_with(|| Instant::now() + STRAGGLERS);
            }
        }
        // Clocks run at slightly different rates, and Redis's counts whole milliseconds.
        let valid_until = started + ttl.saturating_sub(ttl / 100 + Duration::from_millis(2));
        let now = Time::now();
        match tally.winner() {
            Some((holder, _)) if *holder == token => {
                (now < valid_until).then_some(Election::Won(Lock {
                    valid_until,
                    holds,
                    released,
                    majority: tally.majority,
                }))
            }
            Some((_, left)) => Some(Election::Lost {
                until: now + u64::try_from(*left).map_or(ttl, Duration::from_millis),
            }),
            None if tally.ballots.len() < tally.majority => {
                tally.failures.pop().map(Election::Failed)
            }
            None => None,
        }
    }
}

struct Tally {
    servers: usize,
    majority: usize,
    ballots: Vec<Ballot>,
    failures: Vec<ControlError>,
}

impl Tally {
    fn new(servers: usize) -> Self {
        Self { servers, majority: servers / 2 + 1, ballots: Vec::new(), failures: Vec::new() }
    }

    fn count(&mut self, ballot: Result<Ballot, ControlError>) {
        match ballot {
            Ok(ballot) => self.ballots.push(ballot),
            Err(error) => self.failures.push(error),
        }
    }

    fn winner(&self) -> Option<&Ballot> {
        let votes_for =
            |token: &String| self.ballots.iter().filter(|(holder, _)| holder == token).count();
        self.ballots.iter().find(|(holder, _)| votes_for(holder) >= self.majority)
    }

    fn is_decided(&self) -> bool {
        let answers = self.ballots.len() + self.failures.len();
        self.winner().is_some()
            || answers == self.servers
            || self.servers - self.failures.len() < self.majority
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(votes: &str) -> Tally {
        let mut tally = Tally::new(5);
        for vote in votes.chars() {
            tally.count(if vote == '-' {
                Err(ControlError::Unanswered(String::new()))
            } else {
                Ok((vote.into(), 1))
            });
        }
        tally
    }

    #[test]
    fn a_majority_decides_without_the_rest() {
        assert!(
            tally("aaa").is_decided()
                && tally("abaa").winner().is_some_and(|(holder, _)| holder == "a")
        );
        assert!(!tally("aa--").is_decided() && !tally("aab").is_decided());
    }

    #[test]
    fn a_split_vote_or_a_dead_majority_has_no_winner() {
        for votes in ["aabbc", "aa--b", "a---"] {
            assert!(tally(votes).is_decided() && tally(votes).winner().is_none(), "{votes}");
        }
    }
}

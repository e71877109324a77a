//! Hits and shared loads that wait their turn in a pipeline.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{
    assembly::Assembly,
    input::Offset,
    pipeline::{Collecting, poll_reply},
};
use crate::{
    cache::{KeyHash, Loaded, Position},
    clock::Time,
    fill::Source,
    resp::{Frame, Shape, downgrade},
    upstream::User,
};

/// A read served, in part at least, by something other than a read of its own. It is checked when
/// its turn comes, and run again if it has gone stale. Only reads may follow it, so that is safe.
pub struct Tentative {
    pub offset: Offset,
    pub found: Assembly,
    pub missing: Option<Missing>,
    /// These keys must not have changed between `from` and `to`.
    pub keys: SmallVec<[KeyHash; 8]>,
    pub from: Position,
    pub to: Position,
    pub expires: Time,
    pub hits: u64,
    pub requests: usize,
}

pub struct Missing {
    pub source: Source,
    pub shape: Shape,
    /// Its items fill the gaps. Otherwise it is the whole reply.
    pub itemised: bool,
}

impl Tentative {
    pub fn absorb(&mut self, next: Self) {
        self.found.append(next.found);
        self.keys.extend_from_slice(&next.keys);
        (self.from, self.to) = (self.from.min(next.from), self.to.max(next.to));
        self.expires = self.expires.min(next.expires);
        self.hits += next.hits;
        self.requests += next.requests;
    }

    /// Writes the reply and gives `true`, unless it is stale.
    pub fn poll(&mut self, cx: &mut Context<'_>, turn: &mut Collecting<'_>) -> Poll<bool> {
        let loaded = match self.missing.as_mut().map(|missing| &mut missing.source) {
            None => Loaded { reply: Bytes::new(), expires: Time::NEVER },
            Some(Source::Own(reply)) => {
                let reply = ready!(poll_reply(reply, cx)).unwrap_or_else(|error| error.reply());
                Loaded { reply, expires: Time::NEVER }
            }
            Some(Source::Joined(loaded)) => match ready!(Pin::new(loaded).poll(cx)) {
                Ok(loaded) => loaded,
                Err(_) => return Poll::Ready(false),
            },
        };
        let Loaded { reply, expires } = loaded;
        let unchanged = |user: &Arc<User>| user.link().l1.unchanged(&self.keys, self.from, self.to);
        if turn.now >= expires.min(self.expires)
            || !turn.client.user.as_ref().is_some_and(unchanged)
        {
            return Poll::Ready(false);
        }
        let protocol = turn.client.profile.protocol;
        match &self.missing {
            Some(Missing { shape, itemised, .. }) if !itemised || Frame(&reply).is_error() => {
                turn.output.push_shared(&downgrade(reply, *shape, protocol));
            }
            _ => {
                let convert =
                    |item: Frame<'_>| downgrade(reply.slice_ref(item.0), Shape::Plain, protocol);
                self.found.write(turn.output, Frame(&reply).items().map(convert));
            }
        }
        Poll::Ready(true)
    }
}

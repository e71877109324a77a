//! Follows a connection's subscriptions, to tell Redis's replies from its messages.

use crate::{
    command::{Channels, Kind},
    resp::Frame,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Message,
    /// One channel's confirmation, for a command of this kind.
    Confirmation(Kind),
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    /// By [`Channels`].
    counts: [i64; 3],
}

impl Subscriptions {
    pub fn any(&self) -> bool {
        self.counts != [0; 3]
    }

    pub fn has(&self, channels: Channels) -> bool {
        self.counts[channels as usize] > 0
    }

    /// Reads a frame that may be a notice: a push, or any array while in RESP2's subscribed mode.
    pub fn read(&mut self, frame: Frame<'_>) -> Option<Notice> {
        let mut items = frame.items();
        let kind = match items.next()?.text()? {
            b"message" | b"pmessage" | b"smessage" => return Some(Notice::Message),
            b"subscribe" => Kind::Subscribe(Channels::Named),
            b"psubscribe" => Kind::Subscribe(Channels::Patterns),
            b"ssubscribe" => Kind::Subscribe(Channels::Sharded),
            b"unsubscribe" => Kind::Unsubscribe(Channels::Named),
            b"punsubscribe" => Kind::Unsubscribe(Channels::Patterns),
            b"sunsubscribe" => Kind::Unsubscribe(Channels::Sharded),
            _ => return None,
        };
        let (Kind::Subscribe(channels) | Kind::Unsubscribe(channels)) = kind else { return None };
        // Redis reports channels and patterns as one sum.
        let others = match channels {
            Channels::Named => self.counts[Channels::Patterns as usize],
            Channels::Patterns => self.counts[Channels::Named as usize],
            Channels::Sharded => 0,
        };
        self.counts[channels as usize] = items.nth(1)?.integer()? - others;
        Some(Notice::Confirmation(kind))
    }
}

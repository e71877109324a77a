//! Reads one key's events and announcements, and says what they mean for its tiles.

use std::collections::HashMap;

use super::{
    Channel, Feed, Patch,
    seal::{Author, Opened, Stamp},
};

/// The message that closes a bracket. It needs no seal: nothing can come between the parts of a
/// transaction, so the first after a true announcement is the true one.
pub(super) const END: &[u8] = b"end";
/// Beyond this many, those who have written are forgotten.
const MAX_AUTHORS: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Patch(Patch),
    /// There was no event, so the tiles must agree with it already, unless events are off.
    Check(Patch),
    Drop,
}

#[derive(Debug)]
pub struct Brackets {
    /// An announcement stamped before this may be a copy of one that this feed never saw.
    since: Stamp,
    /// Each author's stamps rise, which gives away a copy of one that it did see.
    latest: HashMap<Author, Stamp>,
    open: Option<Bracket>,
}

#[derive(Debug)]
struct Bracket {
    announced: Opened,
    is_new: bool,
    had_event: bool,
}

impl Bracket {
    fn expects(&self, event: &[u8]) -> bool {
        self.is_new && !self.had_event && event == self.announced.patch.event()
    }
}

impl Brackets {
    /// For a key whose subscriptions Redis has just confirmed.
    pub fn new(feed: &Feed) -> Self {
        Self { since: feed.sealer.read().latest(), latest: HashMap::new(), open: None }
    }

    /// Calls `act` with the verdict, if any, before a write that waits for it is answered.
    pub fn read(
        &mut self,
        feed: &Feed,
        (channel, name): (Channel, &[u8]),
        payload: &[u8],
        act: impl FnOnce(Verdict),
    ) {
        match channel {
            Channel::Events if payload == b"keymiss" => {}
            Channel::Events => match &mut self.open {
                Some(open) if open.expects(payload) => open.had_event = true,
                _ => act(Verdict::Drop),
            },
            Channel::Announcements if payload == END => {
                let Some(Bracket { announced, is_new, had_event }) = self.open.take() else {
                    return;
                };
                if had_event {
                    act(Verdict::Patch(announced.patch));
                } else if is_new && !announced.patch.is_conditional() {
                    act(Verdict::Check(announced.patch));
                }
                if announced.author == feed.sealer.read().author {
                    feed.passed(announced.stamp);
                }
            }
            Channel::Announcements => {
                if self.open.take().is_some_and(|unclosed| unclosed.had_event) {
                    act(Verdict::Drop);
                }
                let opened = feed.sealer.read().open(name, payload);
                self.open = opened.map(|announced| self.begin(announced));
            }
        }
    }

    fn begin(&mut self, announced: Opened) -> Bracket {
        if self.latest.len() >= MAX_AUTHORS {
            self.since = self.latest.drain().map(|(_, stamp)| stamp).fold(self.since, Stamp::max);
        }
        let latest = self.latest.entry(announced.author).or_insert(self.since);
        let is_new = announced.stamp > *latest;
        *latest = announced.stamp.max(*latest);
        Bracket { announced, is_new, had_event: false }
    }
}

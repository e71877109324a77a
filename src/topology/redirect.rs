//! A node's answer that a slot is served elsewhere.

use super::view::node_address;
use crate::{
    config::Address,
    resp::Frame,
    upstream::{Dialer, KeySlot, SLOTS},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// For this one command, which must come behind ASKING. Otherwise the slot has a new owner.
    pub is_ask: bool,
    pub slot: KeySlot,
    host: String,
    port: u16,
}

impl Redirect {
    #[inline]
    pub fn in_reply(reply: &[u8]) -> Option<Self> {
        Frame(reply).is_error().then(|| Self::parse(&Frame(reply).lossy_text()))?
    }

    /// Reads an error's text, such as `MOVED 3999 10.0.0.2:6379`.
    pub fn parse(error: &str) -> Option<Self> {
        let (code, rest) =
            error.split_once(' ').filter(|(code, _)| ["MOVED", "ASK"].contains(code))?;
        let (slot, endpoint) = rest.split_once(' ')?;
        let (host, port) = endpoint.rsplit_once(':')?;
        Some(Self {
            is_ask: code == "ASK",
            slot: slot.parse().ok().filter(|slot| usize::from(*slot) < SLOTS)?,
            host: host.to_owned(),
            port: port.parse().ok()?,
        })
    }

    pub(super) fn address(&self, from: &Dialer) -> Address {
        node_address(&self.host, self.port, &from.address())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_host_keeps_its_colons_and_an_empty_one_is_allowed() {
        let read = |text| Redirect::parse(text).map(|to| (to.is_ask, to.slot, to.host, to.port));
        assert_eq!(read("MOVED 1 ::1:7000"), Some((false, 1, "::1".into(), 7000)));
        assert_eq!(read("ASK 16383 :7000"), Some((true, 16383, String::new(), 7000)));
        assert_eq!(read("MOVED 16384 a:7000"), None);
        assert_eq!(read("ERR 1 a:7000"), None);
    }
}

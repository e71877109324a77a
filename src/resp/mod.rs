//! The Redis wire protocol, as bytes. Nothing here re-encodes a reply unless it must change.

mod downgrade;
mod frame;
mod inline;
mod output;
mod request;
pub mod write;

pub use downgrade::{Shape, downgrade, downgrade_into};
pub use frame::{Frame, FrameScanner, MalformedReply};
pub use output::Output;
pub use request::{ProtocolError, Request, RequestLimits, RequestScanner, Scan};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    /// The argument that HELLO takes for this protocol.
    pub fn version(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"2",
            Self::Resp3 => b"3",
        }
    }

    pub fn null(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"$-1\r\n",
            Self::Resp3 => b"_\r\n",
        }
    }
}

/// Reads an integer as strictly as Redis does: no sign but `-`, no leading zero, no spaces.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

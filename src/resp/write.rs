//! Encodes the commands and replies that the sidecar makes itself.

use bytes::{BufMut, Bytes, BytesMut};
use redis_protocol::resp2::{encode::extend_encode_borrowed, types::BorrowedFrame};

pub const OK: &[u8] = b"+OK\r\n";
pub const QUEUED: &[u8] = b"+QUEUED\r\n";
pub const RESET: &[u8] = b"+RESET\r\n";

/// A type byte and a length or count.
pub fn header(out: &mut impl BufMut, kind: u8, count: usize) {
    out.put_u8(kind);
    out.put_slice(itoa::Buffer::new().format(count).as_bytes());
    out.put_slice(b"\r\n");
}

pub fn bulk(out: &mut impl BufMut, data: &[u8]) {
    header(out, b'$', data.len());
    out.put_slice(data);
    out.put_slice(b"\r\n");
}

pub fn command(out: &mut impl BufMut, args: &[&[u8]]) {
    header(out, b'*', args.len());
    for arg in args {
        bulk(out, arg);
    }
}

pub fn encoded(args: &[&[u8]]) -> Bytes {
    let mut out = Vec::new();
    command(&mut out, args);
    out.into()
}

/// An error reply. Line ends in `text` become spaces, so it stays one frame.
pub fn error(text: &str) -> Bytes {
    let text = text.replace(['\r', '\n'], " ");
    let mut out = BytesMut::new();
    match extend_encode_borrowed(&mut out, &BorrowedFrame::Error(&text), false) {
        Ok(_) => out.freeze(),
        Err(_) => Bytes::from_static(b"-ERR\r\n"),
    }
}

/// The reply for a fault of the sidecar's own. Redis's errors never come through here.
pub fn refusal(cause: impl std::fmt::Display) -> Bytes {
    error(&format!("ERR nearside: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_cannot_smuggle_a_second_frame() {
        assert_eq!(error("ERR a\r\n+OK"), "-ERR a  +OK\r\n");
    }
}

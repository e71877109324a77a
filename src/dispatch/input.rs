//! A client's bytes that have yet to be served, or may have to be served again.

use bytes::{Buf, BytesMut};

use crate::{
    resp::{Request, RequestScanner},
    upstream::Link,
};

/// A count of bytes since the client connected.
pub type Offset = u64;

#[derive(Debug, Default)]
pub struct Input {
    pub buffer: BytesMut,
    /// The client has finished sending.
    pub ended: bool,
    /// In a lane, whether the client has sent anything behind its oldest request. What this buffer
    /// holds may be other parts of that one, and later ones may stand elsewhere.
    pub(super) is_followed: Option<bool>,
    pub(super) scanner: RequestScanner,
    /// The offset of the start of `buffer`.
    pub(super) base: Offset,
    /// Where in `buffer` the next request starts.
    pub(super) next: usize,
}

/// A request and its surroundings.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub request: Request<'a>,
    pub offset: Offset,
    /// All that has arrived from the start of this request on.
    pub bytes: &'a [u8],
}

impl Incoming<'_> {
    /// How far the client's reads are covered by [`Link::confirm`] for this one.
    pub(super) fn confirmed_until(&self, link: &Link) -> Offset {
        let length = if link.is_in_cluster() { self.request.wire_len() } else { self.bytes.len() };
        self.offset + length as Offset
    }
}

impl Input {
    pub(super) fn rewind(&mut self, offset: Offset) {
        self.next = (offset - self.base) as usize;
        self.scanner.restart();
    }

    pub(super) fn offset(&self) -> Offset {
        self.base + self.next as Offset
    }

    /// Whether anything, if only the end, follows the requests that have been started.
    pub(super) fn has_more(&self) -> bool {
        self.next < self.buffer.len() || self.ended
    }

    /// Drops the bytes before `offset`.
    pub(super) fn release(&mut self, offset: Offset) {
        let count = (offset - self.base) as usize;
        if count == self.buffer.len() {
            // Unlike `advance`, this keeps the buffer's whole capacity.
            self.buffer.clear();
            self.scanner.shrink();
        } else {
            self.buffer.advance(count);
        }
        self.base = offset;
        self.next -= count;
    }

    /// Takes the next `len` bytes out without copying them.
    pub(super) fn take(&mut self, len: usize) -> BytesMut {
        self.release(self.offset());
        self.base += len as Offset;
        let taken = self.buffer.split_to(len);
        // What is left would keep the large buffer alive.
        self.buffer = BytesMut::from(&self.buffer[..]);
        taken
    }
}

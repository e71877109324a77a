//! A client's bytes that have yet to be served, or may have to be served again.

use bytes::{Buf, BytesMut};

use crate::resp::{Request, RequestScanner};

/// A count of bytes since the client connected.
pub type Offset = u64;

#[derive(Debug, Default)]
pub struct Input {
    pub buffer: BytesMut,
    /// The client has finished sending.
    pub ended: bool,
    /// Later requests of the same client stand elsewhere.
    pub(super) is_followed: bool,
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
        self.next < self.buffer.len() || self.ended || self.is_followed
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

//! Buffers that connections borrow while they have bytes in hand.
//!
//! An idle connection then costs no buffer, and busy ones reuse the same few, which stay in the
//! processor's cache.

use std::{
    cell::RefCell,
    mem::{replace, take},
};

use bytes::BytesMut;

pub const READ_SIZE: usize = 16 * 1024;
const MAX_SPARE_SIZE: usize = 512 * 1024;
/// A connection that waits with no more than this in hand keeps a copy, and not the buffer.
const MAX_COPIED: usize = 256;
/// Of each kind, on each thread. Enough for every client of a busy round to hold one at once.
const MAX_SPARE_BYTES: usize = 2 * 1024 * 1024;

thread_local! {
    static INPUTS: RefCell<Spares<BytesMut>> = RefCell::default();
    static OUTPUTS: RefCell<Spares<Vec<u8>>> = RefCell::default();
}

#[derive(Default)]
struct Spares<T> {
    /// With their sizes.
    buffers: Vec<(T, usize)>,
    bytes: usize,
}

impl<T: Default> Spares<T> {
    fn take(&mut self) -> T {
        let (buffer, size) = self.buffers.pop().unwrap_or_default();
        self.bytes -= size;
        buffer
    }

    fn keep(&mut self, size: usize, buffer: T) {
        if (1..=MAX_SPARE_SIZE).contains(&size) && self.bytes + size <= MAX_SPARE_BYTES {
            self.bytes += size;
            self.buffers.push((buffer, size));
        }
    }
}

#[inline]
pub fn borrow(input: &mut BytesMut, output: &mut Vec<u8>) {
    if input.capacity() <= MAX_COPIED {
        let kept = replace(input, INPUTS.with_borrow_mut(Spares::take));
        input.extend_from_slice(&kept);
    }
    if output.capacity() == 0 {
        *output = OUTPUTS.with_borrow_mut(Spares::take);
    }
}

/// Takes back whichever is empty, or nearly so.
#[inline]
pub fn give_back(input: &mut BytesMut, output: &mut Vec<u8>) {
    if input.len() <= MAX_COPIED {
        let kept = BytesMut::from(&input[..]);
        let mut input = replace(input, kept);
        input.clear();
        // A buffer that was read from the front is larger than its capacity says, until reclaimed.
        let _ = input.try_reclaim(input.capacity() + 1);
        INPUTS.with_borrow_mut(|spares| spares.keep(input.capacity(), input));
    }
    if output.is_empty() {
        OUTPUTS.with_borrow_mut(|spares| spares.keep(output.capacity(), take(output)));
    }
}

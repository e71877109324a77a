//! Buffers that connections borrow while they have bytes in hand.
//!
//! An idle connection then costs no buffer, and busy ones reuse the same few, which stay in the
//! processor's cache.

use std::{cell::RefCell, mem::take};

use bytes::BytesMut;

pub const READ_SIZE: usize = 16 * 1024;
const MAX_SPARE_SIZE: usize = 512 * 1024;
const MAX_SPARES: usize = 8;

thread_local! {
    static INPUTS: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
    static OUTPUTS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub fn borrow(input: &mut BytesMut, output: &mut Vec<u8>) {
    if input.capacity() == 0 {
        *input = INPUTS.with_borrow_mut(Vec::pop).unwrap_or_default();
    }
    if output.capacity() == 0 {
        *output = OUTPUTS.with_borrow_mut(Vec::pop).unwrap_or_default();
    }
}

/// Takes back whichever is empty.
#[inline]
pub fn give_back(input: &mut BytesMut, output: &mut Vec<u8>) {
    if input.is_empty() {
        let mut input = take(input);
        // A buffer that was read from the front is larger than its capacity says.
        if !input.try_reclaim(MAX_SPARE_SIZE) {
            INPUTS.with_borrow_mut(|spares| keep(spares, input));
        }
    }
    if output.is_empty() {
        let output = take(output);
        if output.capacity() <= MAX_SPARE_SIZE {
            OUTPUTS.with_borrow_mut(|spares| keep(spares, output));
        }
    }
}

fn keep<T>(spares: &mut Vec<T>, buffer: T) {
    if spares.len() < MAX_SPARES {
        spares.push(buffer);
    }
}

//! Bytes waiting to be written: small pieces gathered into one buffer, large ones shared.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// From this size on, a second write costs less than a copy.
const SHARED_FROM: usize = 32 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    /// Goes out before `tail`.
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    tail_written: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len() - self.tail_written
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The buffer to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    #[inline]
    pub fn push_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_FROM {
            return self.push(bytes);
        }
        self.seal_tail();
        self.chunk_bytes += bytes.len();
        self.chunks.push_back(bytes.clone());
    }

    /// The next bytes to write.
    #[inline]
    pub fn front(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail[self.tail_written..], |chunk| chunk)
    }

    /// Drops `written` bytes of [`Self::front`].
    #[inline]
    pub fn advance(&mut self, written: usize) {
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(written);
            self.chunk_bytes -= written;
            self.chunks.pop_front_if(|chunk| chunk.is_empty());
            return;
        }
        self.tail_written += written;
        if self.tail_written == self.tail.len() {
            self.tail.clear();
            self.tail_written = 0;
        } else if self.tail_written >= SHARED_FROM {
            // Otherwise a reader that never quite catches up would make the tail grow for ever.
            self.seal_tail();
        }
    }

    pub fn into_bytes(mut self) -> Bytes {
        self.take()
    }

    /// Takes out all that it holds.
    pub fn take(&mut self) -> Bytes {
        self.seal_tail();
        let all = match self.chunks.make_contiguous() {
            [] => Bytes::new(),
            [only] => std::mem::take(only),
            chunks => chunks.concat().into(),
        };
        self.chunks.clear();
        self.chunk_bytes = 0;
        all
    }

    fn seal_tail(&mut self) {
        let unwritten = &self.tail[self.tail_written..];
        if !unwritten.is_empty() {
            self.chunk_bytes += unwritten.len();
            self.chunks.push_back(Bytes::copy_from_slice(unwritten));
        }
        self.tail.clear();
        self.tail_written = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_whatever_the_sizes_of_pieces_and_writes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut output, mut pushed, mut written) = (Output::default(), Vec::new(), Vec::new());
        for round in 0..300 {
            let piece = Bytes::from(vec![round as u8; rng.usize(..2 * SHARED_FROM)]);
            output.push_shared(&piece);
            pushed.extend_from_slice(&piece);
            while !output.is_empty() && (rng.bool() || round == 299) {
                let taken = rng.usize(1..=output.front().len());
                written.extend_from_slice(&output.front()[..taken]);
                output.advance(taken);
            }
            assert_eq!(output.len(), pushed.len() - written.len());
        }
        assert!(written == pushed);
    }
}

//! Checks replies as their bytes arrive, without copying or keeping them.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};

use super::script::{Expect, Script};

/// The replies that one connection is still owed.
#[derive(Default)]
pub struct Owed {
    steps: Range<usize>,
    /// How much of an exactly known reply has arrived.
    matched: usize,
    framer: Framer,
}

impl Owed {
    pub fn new(steps: Range<usize>) -> Self {
        Self {
            steps,
            ..Self::default()
        }
    }

    pub fn is_settled(&self) -> bool {
        self.steps.is_empty()
    }

    /// Consumes `input` up to the end of the last reply owed.
    pub fn take(&mut self, script: &Script, input: &mut &[u8]) -> Result<()> {
        while !self.is_settled() && !input.is_empty() {
            let step = self.steps.start;
            let arrived = *input;
            let complete = self.take_one(script, input).map_err(|fault| {
                let request = excerpt(script.requests(step..step + 1));
                anyhow!("{fault}: {request} got {}", excerpt(arrived))
            })?;
            self.steps.start += usize::from(complete);
        }
        Ok(())
    }

    fn take_one(&mut self, script: &Script, input: &mut &[u8]) -> Result<bool> {
        match script.expect(self.steps.start) {
            Expect::Bytes { start, end } => {
                let wanted = &script.replies()[start as usize + self.matched..end as usize];
                let length = wanted.len().min(input.len());
                ensure!(
                    input[..length] == wanted[..length],
                    "wrong reply, expected {}",
                    excerpt(wanted)
                );
                *input = &input[length..];
                let complete = length == wanted.len();
                self.matched = if complete { 0 } else { self.matched + length };
                Ok(complete)
            }
            Expect::Array { min, max } => {
                let Some(head) = self.framer.take(input)? else {
                    return Ok(false);
                };
                let items = u64::from(min)..=u64::from(max);
                ensure!(
                    head.kind == b'*' && !head.negative && items.contains(&head.number),
                    "wrong reply, expected an array of {min} to {max} items"
                );
                Ok(true)
            }
            Expect::Success => Ok(self.framer.take(input)?.is_some()),
        }
    }
}

pub fn excerpt(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes[..bytes.len().min(200)].escape_ascii())
}

/// The first line of a RESP element. `number` means something only for lengths and counts.
#[derive(Clone, Copy, Default)]
struct Line {
    kind: u8,
    number: u64,
    negative: bool,
}

/// Finds where a reply ends, however it is split across reads.
#[derive(Default)]
struct Framer {
    head: Option<Line>,
    partial: Option<Line>,
    elements_to_come: u64,
    bytes_to_skip: usize,
}

impl Framer {
    /// Consumes `input` up to the end of one reply, and then gives that reply's first line.
    fn take(&mut self, input: &mut &[u8]) -> Result<Option<Line>> {
        loop {
            let skipped = self.bytes_to_skip.min(input.len());
            *input = &input[skipped..];
            self.bytes_to_skip -= skipped;
            if self.bytes_to_skip > 0 {
                return Ok(None);
            }
            if self.head.is_some() && self.elements_to_come == 0 {
                return Ok(self.head.take());
            }
            let Some(line) = self.take_line(input) else {
                return Ok(None);
            };
            match self.head {
                None => self.head = Some(line),
                Some(_) => self.elements_to_come -= 1,
            }
            match line.kind {
                b'$' | b'*' if line.negative => {}
                b'$' | b'=' => self.bytes_to_skip = line.number as usize + 2,
                b'*' | b'~' | b'>' => self.elements_to_come += line.number,
                b'%' => self.elements_to_come += 2 * line.number,
                b'+' | b':' | b',' | b'_' | b'#' | b'(' => {}
                b'-' | b'!' => bail!("error reply"),
                _ => bail!("malformed reply"),
            }
        }
    }

    fn take_line(&mut self, input: &mut &[u8]) -> Option<Line> {
        let mut line = match self.partial.take() {
            Some(line) => line,
            None => Line {
                kind: *input.split_off_first()?,
                ..Line::default()
            },
        };
        while let Some(&byte) = input.split_off_first() {
            match byte {
                b'0'..=b'9' => {
                    let digit = u64::from(byte - b'0');
                    line.number = line.number.wrapping_mul(10).wrapping_add(digit);
                }
                b'\n' => return Some(line),
                b'-' => line.negative = true,
                _ => {}
            }
        }
        self.partial = Some(line);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED: &[u8] = b"*2\r\n*2\r\n$3\r\n-\r\n\r\n,-1.5\r\n%1\r\n$-1\r\n$0\r\n\r\n";

    fn script() -> Script {
        let mut script = Script::of(&[b"GET", b"a"], b"$2\r\nhi\r\n");
        script.push(&[b"SEARCH"], Expect::Array { min: 1, max: 2 });
        script.push(&[b"RPUSH"], Expect::Success);
        script
    }

    fn fault(step: usize, mut reply: &[u8]) -> String {
        let outcome = Owed::new(step..step + 1).take(&script(), &mut reply);
        outcome.unwrap_err().to_string()
    }

    #[test]
    fn replies_are_settled_by_their_last_byte_however_they_are_split() {
        let script = script();
        let replies = [b"$2\r\nhi\r\n", NESTED, b":7\r\n"].concat();
        for size in 1..=replies.len() {
            let mut owed = Owed::new(0..3);
            for mut piece in replies.chunks(size) {
                assert!(!owed.is_settled());
                owed.take(&script, &mut piece).unwrap();
                assert!(piece.is_empty());
            }
            assert!(owed.is_settled());
        }
    }

    #[test]
    fn a_wrong_value_or_a_nil_is_refused() {
        assert!(fault(0, b"$2\r\nho\r\n").starts_with("wrong reply"));
        assert!(fault(0, b"$-1\r\n").starts_with("wrong reply"));
    }

    #[test]
    fn an_array_of_the_wrong_size_is_refused() {
        for reply in ["*0\r\n", "*-1\r\n", "*3\r\n_\r\n_\r\n_\r\n", ":1\r\n"] {
            assert!(fault(1, reply.as_bytes()).starts_with("wrong reply"));
        }
    }

    #[test]
    fn an_error_is_refused_at_any_depth_and_quoted() {
        assert!(fault(2, b"-ERR no\r\n").contains("-ERR no"));
        assert!(fault(1, b"*1\r\n-ERR no\r\n").starts_with("error reply"));
    }
}

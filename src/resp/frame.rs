//! Finds where a reply ends, and looks inside one without decoding it.

use memchr::memchr;

use super::{parse_integer, request::short_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server's reply is not RESP")]
pub struct MalformedReply;

/// One header line, with the bytes or the number of frames that belong to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: u8,
    /// The length of the header line, CRLF included.
    pub line: usize,
    /// The length with a string's bytes. It may reach past the input.
    pub len: usize,
    pub children: usize,
}

impl Token {
    /// `None` until the header line is whole.
    #[inline]
    pub(super) fn read(input: &[u8]) -> Result<Option<Self>, MalformedReply> {
        let (number, line) = match short_number(input) {
            Some((number, line)) => (Some(number as i64), line),
            None => match memchr(b'\n', input) {
                Some(end @ 2..) => (parse_integer(&input[1..end - 1]), end + 1),
                Some(_) => return Err(MalformedReply),
                None => return Ok(None),
            },
        };
        let kind = input[0];
        let (bytes, children) = match (kind, number) {
            (b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(', _) | (b'$' | b'*', Some(-1)) => (0, 0),
            // Far above any real reply, and low enough that no sum overflows.
            (_, Some(size @ 0..=0xffff_ffff)) => match kind {
                b'$' | b'=' | b'!' => (size as usize + 2, 0),
                b'*' | b'~' | b'>' => (0, size as usize),
                b'%' => (0, size as usize * 2),
                // An attribute is followed by the frame that it describes.
                b'|' => (0, size as usize * 2 + 1),
                _ => return Err(MalformedReply),
            },
            _ => return Err(MalformedReply),
        };
        Ok(Some(Self { kind, line, len: line + bytes, children }))
    }
}

/// Counts the frames still owed instead of keeping a stack, so nesting costs nothing,
/// and resumes where it stopped, so a long reply is scanned once.
#[derive(Debug)]
pub struct FrameScanner {
    at: usize,
    owed: usize,
}

impl Default for FrameScanner {
    fn default() -> Self {
        Self { at: 0, owed: 1 }
    }
}

impl FrameScanner {
    /// The length of the frame that starts `input`, once all of it is there.
    #[inline]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, MalformedReply> {
        while self.owed > 0 {
            let Some(token) = input.get(self.at..).map_or(Ok(None), Token::read)? else {
                return Ok(None);
            };
            self.at += token.len;
            self.owed = (self.owed - 1).saturating_add(token.children);
        }
        Ok((self.at <= input.len()).then(|| std::mem::take(self).at))
    }

    /// The least length that the frame being scanned can have.
    pub fn known_len(&self) -> usize {
        self.at
    }
}

/// A whole frame, in either protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    pub fn kind(self) -> u8 {
        self.0.first().copied().unwrap_or_default()
    }

    pub fn is_error(self) -> bool {
        matches!(self.kind(), b'-' | b'!')
    }

    /// Whether it is an error whose text starts with `prefix`.
    pub fn is_error_starting(self, prefix: &str) -> bool {
        matches!(self.0, [b'-', text @ ..] if text.starts_with(prefix.as_bytes()))
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n")
    }

    pub fn is_push(self) -> bool {
        self.kind() == b'>'
    }

    pub fn integer(self) -> Option<i64> {
        (self.kind() == b':').then(|| parse_integer(self.text()?))?
    }

    /// The content of any frame that is neither null nor an aggregate.
    pub fn text(self) -> Option<&'a [u8]> {
        let token = Token::read(self.0).ok()??;
        match token.kind {
            b'$' | b'!' => self.0.get(token.line..token.len - 2),
            // A verbatim string starts with its format, such as `txt:`.
            b'=' => self.0.get(token.line + 4..token.len - 2),
            b'+' | b'-' | b':' | b',' | b'(' => self.0.get(1..token.line - 2),
            _ => None,
        }
    }

    /// The text of an error or a status, for a log line or a message.
    pub fn lossy_text(self) -> String {
        String::from_utf8_lossy(self.text().unwrap_or_default()).into_owned()
    }

    /// An aggregate's frames in order; a map gives keys and values in turn.
    pub fn items(self) -> Items<'a> {
        match Token::read(self.0) {
            Ok(Some(token)) => Items { rest: &self.0[token.line..], left: token.children },
            _ => Items { rest: &[], left: 0 },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Items<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        self.left = self.left.checked_sub(1)?;
        let len = FrameScanner::default().scan(self.rest).ok()??;
        let (item, rest) = self.rest.split_at(len);
        self.rest = rest;
        Some(Frame(item))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Items<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED: &[u8] =
        b"%2\r\n$3\r\na\r\n\r\n*2\r\n~0\r\n_\r\n=7\r\ntxt:abc\r\n|1\r\n+k\r\n,1.5\r\n:-12\r\n";

    #[test]
    fn a_frame_split_at_every_byte_ends_where_the_reference_decoder_ends_it() {
        let (_, len) =
            redis_protocol::resp3::decode::complete::decode_range(NESTED).unwrap().unwrap();
        let mut scanner = FrameScanner::default();
        for end in 0..len {
            assert_eq!(scanner.scan(&NESTED[..end]), Ok(None));
        }
        assert_eq!(scanner.scan(&[NESTED, b"+next\r\n"].concat()), Ok(Some(len)));
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        let deep = [b"*1\r\n".repeat(1_000_000), b":1\r\n".to_vec()].concat();
        assert_eq!(FrameScanner::default().scan(&deep), Ok(Some(deep.len())));
    }

    #[test]
    fn items_are_whole_frames() {
        let texts: Vec<_> = Frame(NESTED).items().map(Frame::text).collect();
        assert_eq!(texts, [Some(&b"a\r\n"[..]), None, Some(b"abc"), None]);
    }

    #[test]
    fn other_protocols_are_malformed() {
        assert_eq!(FrameScanner::default().scan(b"HTTP/1.1 400\r\n"), Err(MalformedReply));
    }
}

//! Finds requests in a client's bytes without copying them, and refuses what Redis refuses.

use std::ops::Range;

use memchr::memchr;

use super::{inline, parse_integer, write};

/// The longest inline request or length line that Redis accepts.
const MAX_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS: usize = i32::MAX as usize;
const UNAUTHENTICATED_ARGUMENTS: usize = 10;
const UNAUTHENTICATED_ARGUMENT_SIZE: usize = 16 * 1024;
/// Room for more arguments than this is given back after the request that needed it.
const KEPT_SPANS: usize = 128;

/// Each message is Redis's own, and follows `ERR Protocol error: `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    LongInline,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    LongCountLine,
    #[error("too big bulk count string")]
    LongLengthLine,
    #[error("invalid multibulk length")]
    InvalidCount,
    #[error("invalid bulk length")]
    InvalidLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    // Valkey's text. Redis lets these bytes pass, but a wrong length means damaged data.
    #[error("invalid CRLF in request")]
    InvalidLineEnd,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
}

impl ProtocolError {
    pub fn reply(self) -> bytes::Bytes {
        write::error(&format!("ERR Protocol error: {self}"))
    }

    /// Whether the same bytes would be fine from an authenticated client.
    pub fn is_for_want_of_auth(self) -> bool {
        matches!(self, Self::UnauthenticatedCount | Self::UnauthenticatedLength)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub argument_size: usize,
    pub authenticated: bool,
}

impl RequestLimits {
    /// For bytes that the sidecar wrote itself.
    pub const NONE: Self = Self { argument_size: u32::MAX as usize, authenticated: true };
}

#[derive(Debug)]
pub enum Scan<'a> {
    Request(Request<'a>),
    /// So many bytes that ask for nothing and get no reply.
    Blank(usize),
    Incomplete,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    end: u32,
}

/// One request, always as an array of at least one bulk string.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    raw: &'a [u8],
    spans: &'a [Span],
    wire_len: usize,
}

impl<'a> Request<'a> {
    /// The bytes to send to Redis.
    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// How many of the client's bytes it took. Differs from `raw` for an inline request.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.wire_len
    }

    /// The number of arguments, the command's name included.
    #[inline]
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| self.slice(*span))
    }

    /// The argument at `index`, or nothing if there are fewer.
    #[inline]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        self.get(index).unwrap_or_default()
    }

    /// Where the argument at `index` lies in [`Self::raw`].
    pub fn range(&self, index: usize) -> Range<usize> {
        self.spans.get(index).map_or(0..0, |span| span.start as usize..span.end as usize)
    }

    pub fn args_from(&self, index: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let request = *self;
        (index..self.count()).map(move |index| request.arg(index))
    }

    /// Whether Redis takes the argument for the option `word`: in any letter case, and up to a NUL.
    #[inline]
    pub fn is_word(&self, index: usize, word: &str) -> bool {
        self.arg(index).split_at_checked(word.len()).is_some_and(|(start, rest)| {
            matches!(rest, [] | [0, ..]) && start.eq_ignore_ascii_case(word.as_bytes())
        })
    }

    /// Whether `word` stands at or after `index`.
    pub fn has_word(&self, index: usize, word: &str) -> bool {
        (index..self.count()).any(|index| self.is_word(index, word))
    }

    /// The arguments after `index`, still encoded, so that no two lists give the same bytes.
    #[inline]
    pub fn encoded_after(&self, index: usize) -> &'a [u8] {
        self.spans.get(index).map_or(&[], |span| &self.raw[span.end as usize + 2..])
    }

    #[inline]
    fn slice(&self, span: Span) -> &'a [u8] {
        &self.raw[span.start as usize..span.end as usize]
    }
}

/// Resumes where it stopped, so a request costs the same however it is split.
///
/// After [`Scan::Incomplete`], call again with the same bytes and more, or [`Self::restart`].
/// The input must stay under 4 GiB.
#[derive(Debug, Default)]
pub struct RequestScanner {
    spans: Vec<Span>,
    /// The offset and the number of arguments still to come, in a request that is part read.
    resume: Option<(usize, usize)>,
    /// An inline request, encoded as an array.
    rewritten: Vec<u8>,
}

impl RequestScanner {
    pub fn restart(&mut self) {
        self.resume = None;
    }

    /// Gives back memory that an unusually large request took.
    pub fn shrink(&mut self) {
        if self.resume.is_none() && self.spans.capacity() > KEPT_SPANS {
            self.spans = Vec::new();
        }
        self.rewritten = Vec::new();
    }

    #[inline]
    pub fn scan<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: RequestLimits,
    ) -> Result<Scan<'a>, ProtocolError> {
        let (mut at, mut missing) = match (self.resume.take(), input.first()) {
            (Some(progress), _) => progress,
            (None, None) => return Ok(Scan::Incomplete),
            (None, Some(b'*')) => match count_line(input, limits)? {
                None => return Ok(Scan::Incomplete),
                Some((0, end)) => return Ok(Scan::Blank(end)),
                Some((count, end)) => {
                    self.spans.clear();
                    (end, count)
                }
            },
            (None, Some(_)) => return self.scan_inline(input),
        };
        while missing > 0 {
            let Some(argument) = argument(input, at, limits)? else {
                self.resume = Some((at, missing));
                return Ok(Scan::Incomplete);
            };
            self.spans.push(Span { start: argument.start as u32, end: argument.end as u32 });
            at = argument.end + 2;
            missing -= 1;
        }
        Ok(Scan::Request(Request { raw: &input[..at], spans: &self.spans, wire_len: at }))
    }

    /// Lends `use_it` the first request in bytes that the sidecar wrote or has scanned before.
    pub fn with_first<T>(input: &[u8], use_it: impl FnOnce(&Request<'_>) -> T) -> Option<T> {
        match Self::default().scan(input, RequestLimits::NONE) {
            Ok(Scan::Request(request)) => Some(use_it(&request)),
            _ => None,
        }
    }

    /// Shows `visit` each whole request that starts `input`, and where it ends, while it says so.
    pub fn for_each(
        mut input: &[u8],
        limits: RequestLimits,
        mut visit: impl FnMut(&Request<'_>, usize) -> bool,
    ) {
        let (mut scanner, mut end) = (Self::default(), 0);
        while let Ok(Scan::Request(request)) = scanner.scan(input, limits) {
            let len = request.wire_len();
            end += len;
            if !visit(&request, end) {
                return;
            }
            input = &input[len..];
        }
    }

    #[cold]
    fn scan_inline<'a>(&'a mut self, input: &[u8]) -> Result<Scan<'a>, ProtocolError> {
        // Redis looks for the line end with C string functions, so a NUL hides it.
        let line_end = memchr(b'\n', input).filter(|&end| memchr(0, &input[..end]).is_none());
        let end = match line_end {
            Some(end) if end <= MAX_LINE => end,
            None if input.len() <= MAX_LINE => return Ok(Scan::Incomplete),
            _ => return Err(ProtocolError::LongInline),
        };
        let words = inline::split(&input[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        if words.is_empty() {
            return Ok(Scan::Blank(end + 1));
        }
        self.spans.clear();
        self.rewritten.clear();
        write::header(&mut self.rewritten, b'*', words.len());
        for word in words {
            write::bulk(&mut self.rewritten, &word);
            let end = (self.rewritten.len() - 2) as u32;
            self.spans.push(Span { start: end - word.len() as u32, end });
        }
        Ok(Scan::Request(Request { raw: &self.rewritten, spans: &self.spans, wire_len: end + 1 }))
    }
}

/// The number of arguments and where the first begins.
#[inline]
fn count_line(
    input: &[u8],
    limits: RequestLimits,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    let (count, end) = match short_number(input) {
        Some(line) => line,
        None => {
            let Some((number, end)) = number_line(input, ProtocolError::LongCountLine)? else {
                return Ok(None);
            };
            (number.ok_or(ProtocolError::InvalidCount)?.max(0) as usize, end)
        }
    };
    if count > MAX_ARGUMENTS {
        Err(ProtocolError::InvalidCount)
    } else if !limits.authenticated && count > UNAUTHENTICATED_ARGUMENTS {
        Err(ProtocolError::UnauthenticatedCount)
    } else {
        Ok(Some((count, end)))
    }
}

/// Where the bytes of the bulk string at `at` lie, if all of it has arrived.
#[inline]
fn argument(
    input: &[u8],
    at: usize,
    limits: RequestLimits,
) -> Result<Option<Range<usize>>, ProtocolError> {
    let rest = &input[at..];
    let (length, header) = match short_number(rest) {
        Some(line) if rest[0] == b'$' => line,
        _ => {
            let Some((number, end)) = number_line(rest, ProtocolError::LongLengthLine)? else {
                return Ok(None);
            };
            if rest[0] != b'$' {
                return Err(ProtocolError::NotBulk(rest[0]));
            }
            let length = number.and_then(|number| usize::try_from(number).ok());
            (length.ok_or(ProtocolError::InvalidLength)?, end)
        }
    };
    if length > limits.argument_size {
        return Err(ProtocolError::InvalidLength);
    }
    if !limits.authenticated && length > UNAUTHENTICATED_ARGUMENT_SIZE {
        return Err(ProtocolError::UnauthenticatedLength);
    }
    match rest.get(header + length..header + length + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some(at + header..at + header + length)),
        Some(_) => Err(ProtocolError::InvalidLineEnd),
    }
}

/// The usual header line: a type byte, one to three digits and CRLF.
#[inline]
pub(super) fn short_number(line: &[u8]) -> Option<(usize, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *line {
        [_, a @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a), 4)),
        [_, a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((digit(a) * 10 + digit(b), 5))
        }
        [_, a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((digit(a) * 100 + digit(b) * 10 + digit(c), 6))
        }
        _ => None,
    }
}

/// Any header line: its number, if it is one, and its length.
#[cold]
fn number_line(
    line: &[u8],
    too_long: ProtocolError,
) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let Some(end) = memchr(b'\r', line) else {
        return if line.len() > MAX_LINE { Err(too_long) } else { Ok(None) };
    };
    match line.get(end + 1) {
        None => Ok(None),
        Some(b'\n') => Ok(Some((line.get(1..end).and_then(parse_integer), end + 2))),
        Some(_) => Err(ProtocolError::InvalidLineEnd),
    }
}

#[cfg(test)]
impl Request<'_> {
    /// Runs `check` on the request that the inline command `line` makes.
    pub fn with_inline<T>(line: &str, check: impl FnOnce(&Request<'_>) -> T) -> T {
        RequestScanner::with_first(format!("{line}\n").as_bytes(), check).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: RequestLimits = RequestLimits { argument_size: 1 << 20, authenticated: true };

    #[test]
    fn a_request_split_at_every_byte_gives_the_same_arguments() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let args: Vec<Vec<u8>> = (0..rng.usize(1..14))
                .map(|_| (0..rng.usize(..1200)).map(|_| b"\r\n$*1"[rng.usize(..5)]).collect())
                .collect();
            let wire = write::encoded(&args.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let mut scanner = RequestScanner::default();
            for end in 0..wire.len() {
                assert!(matches!(scanner.scan(&wire[..end], LIMITS), Ok(Scan::Incomplete)));
            }
            let Ok(Scan::Request(request)) = scanner.scan(&wire, LIMITS) else { panic!() };
            assert_eq!(request.args_from(0).collect::<Vec<_>>(), args);
            assert_eq!(request.raw(), wire);
        }
    }

    #[test]
    fn an_announced_length_allocates_nothing() {
        let mut scanner = RequestScanner::default();
        let scan = scanner.scan(b"*2000000000\r\n$1000000\r\n", LIMITS);
        assert!(matches!(scan, Ok(Scan::Incomplete)));
        assert_eq!(scanner.spans.capacity(), 0);
    }

    #[test]
    fn an_inline_request_becomes_an_array() {
        Request::with_inline("set k \"a b\"\r", |request| {
            assert_eq!(request.raw(), b"*3\r\n$3\r\nset\r\n$1\r\nk\r\n$3\r\na b\r\n");
            assert_eq!(request.encoded_after(1), b"$3\r\na b\r\n");
            assert_eq!(request.wire_len(), 13);
        });
    }

    #[test]
    fn malformed_requests_get_their_own_errors() {
        for (wire, error) in [
            ("*x\r\n", ProtocolError::InvalidCount),
            ("*01\r\n", ProtocolError::InvalidCount),
            ("*2147483648\r\n", ProtocolError::InvalidCount),
            ("*1\r\n$-1\r\n", ProtocolError::InvalidLength),
            ("*1\r\n$04\r\n", ProtocolError::InvalidLength),
            ("*1\r\n$1048577\r\n", ProtocolError::InvalidLength),
            ("*1\r\n:1\r\n", ProtocolError::NotBulk(b':')),
            ("*1\r\n\r\n", ProtocolError::NotBulk(b'\r')),
            ("*1\r\n$1\r\nabc", ProtocolError::InvalidLineEnd),
            ("get \"a\r\n", ProtocolError::UnbalancedQuotes),
        ] {
            let scan = RequestScanner::default().scan(wire.as_bytes(), LIMITS).err();
            assert_eq!(scan, Some(error), "{wire:?}");
        }
    }
}

//! A plain, slow statement of RESP, for the sidecar's parsers to agree with.

/// Deeper frames are left to the unit tests, since this model recurses.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A type byte and the rest of its line.
    Line(u8, Vec<u8>),
    /// A type byte and so many bytes.
    Blob(u8, Vec<u8>),
    /// A map gives keys and values in turn. An attribute does too, and then the reply it describes.
    Aggregate(u8, Vec<Reply>),
}

impl Reply {
    /// `None` unless `input` starts with a whole reply, as a server would write it.
    pub fn read(input: &mut &[u8]) -> Option<Self> {
        Self::read_within(input, MAX_DEPTH)
    }

    fn read_within(input: &mut &[u8], depth: usize) -> Option<Self> {
        let end = input.iter().position(|byte| b"\r\n".contains(byte))?;
        let (&kind, line) = input[..end].split_first()?;
        *input = input[end..].strip_prefix(b"\r\n")?;
        match (kind, line) {
            (b'+' | b'-' | b':' | b',' | b'(', _)
            | (b'_', b"")
            | (b'#', b"t" | b"f")
            | (b'$' | b'*', b"-1") => return Some(Self::Line(kind, line.to_vec())),
            _ => {}
        }
        let size = size(line)?;
        let count = match kind {
            b'$' | b'=' | b'!' => {
                let (bytes, rest) = input.split_at_checked(size)?;
                *input = rest.strip_prefix(b"\r\n")?;
                let is_whole = kind != b'=' || bytes.get(3) == Some(&b':');
                return is_whole.then(|| Self::Blob(kind, bytes.to_vec()));
            }
            b'*' | b'~' | b'>' => size,
            b'%' => 2 * size,
            b'|' => 2 * size + 1,
            _ => return None,
        };
        let depth = depth.checked_sub(1)?;
        let items = (0..count).map(|_| Self::read_within(input, depth));
        Some(Self::Aggregate(kind, items.collect::<Option<_>>()?))
    }

    pub fn encoded(&self) -> Vec<u8> {
        let line = |kind: u8, text: &[u8]| [&[kind], text, b"\r\n"].concat();
        match self {
            Self::Line(kind, text) => line(*kind, text),
            Self::Blob(kind, bytes) => {
                let header = line(*kind, bytes.len().to_string().as_bytes());
                [&header, &bytes[..], b"\r\n"].concat()
            }
            Self::Aggregate(kind, items) => {
                let size = items.len() / if b"%|".contains(kind) { 2 } else { 1 };
                let mut out = line(*kind, size.to_string().as_bytes());
                out.extend(items.iter().flat_map(Self::encoded));
                out
            }
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::Aggregate(_, items) => items,
            _ => &[],
        }
    }
}

/// A length or a count, in the one spelling that Redis takes.
fn size(text: &[u8]) -> Option<usize> {
    let size: u32 = str::from_utf8(text).ok()?.parse().ok()?;
    (size.to_string().as_bytes() == text).then_some(size as usize)
}

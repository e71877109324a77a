//! Rewrites a RESP3 reply as the bytes that Redis would have sent in RESP2.

use bytes::Bytes;

use super::{Frame, Protocol, frame::Token, write};

/// How a command's RESP2 reply differs from the type-by-type conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// An array of pairs is one flat array.
    FlatPairs,
    /// Every null is a null array.
    NullArray,
    /// A null is a null array when the command was given a count.
    NullArrayAfter(u8),
    /// A null in the last place is a null array.
    LastNullArray,
    /// A map of streams is an array of pairs, and every null is a null array.
    Streams,
}

impl Shape {
    /// Settles a shape that depends on how many arguments the request has.
    pub fn given(self, arguments: usize) -> Self {
        match self {
            Self::NullArrayAfter(usual) if arguments > usize::from(usual) => Self::NullArray,
            Self::NullArrayAfter(_) => Self::Plain,
            settled => settled,
        }
    }
}

/// `reply` in the client's protocol. Scalars, however large, are not copied.
#[inline]
pub fn downgrade(reply: Bytes, shape: Shape, protocol: Protocol) -> Bytes {
    if protocol == Protocol::Resp3 || matches!(Frame(&reply).kind(), b'+' | b'-' | b':' | b'$') {
        return reply;
    }
    let mut out = Vec::with_capacity(reply.len() + 8);
    downgrade_into(&mut out, Frame(&reply), shape);
    out.into()
}

pub fn downgrade_into(out: &mut Vec<u8>, reply: Frame<'_>, shape: Shape) {
    const NULL_STRING: &[u8] = b"$-1\r\n";
    const NULL_ARRAY: &[u8] = b"*-1\r\n";
    let items = reply.items();
    let is_pair = |item: Frame<'_>| item.0.starts_with(b"*2\r\n");
    match shape {
        Shape::FlatPairs if items.len() > 0 && items.clone().all(is_pair) => {
            write::header(out, b'*', items.len() * 2);
            items.flat_map(Frame::items).for_each(|item| convert(out, item, NULL_STRING));
        }
        Shape::Streams if reply.kind() == b'%' => {
            write::header(out, b'*', items.len() / 2);
            for (index, item) in items.enumerate() {
                if index % 2 == 0 {
                    write::header(out, b'*', 2);
                }
                convert(out, item, NULL_ARRAY);
            }
        }
        Shape::Streams | Shape::NullArray => convert(out, reply, NULL_ARRAY),
        Shape::LastNullArray if items.last().is_some_and(Frame::is_null) => {
            convert(out, reply, NULL_STRING);
            out.truncate(out.len() - NULL_STRING.len());
            out.extend_from_slice(NULL_ARRAY);
        }
        _ => convert(out, reply, NULL_STRING),
    }
}

/// Each header converts on its own, so one pass serves any nesting.
fn convert(out: &mut Vec<u8>, frame: Frame<'_>, null: &[u8]) {
    let mut rest = frame.0;
    while let Ok(Some(token)) = Token::read(rest) {
        let Some((bytes, mut after)) = rest.split_at_checked(token.len) else { return };
        match token.kind {
            b'_' => out.extend_from_slice(null),
            b'#' => out.extend_from_slice(if bytes[1] == b't' { b":1\r\n" } else { b":0\r\n" }),
            // A double's digits are copied: each server has its own way to print them.
            b',' | b'(' | b'=' => write::bulk(out, Frame(bytes).text().unwrap_or_default()),
            b'%' | b'~' | b'>' => write::header(out, b'*', token.children),
            b'!' => out.extend_from_slice(&write::error(&Frame(bytes).lossy_text())),
            b'|' => {
                let attributes = Frame(rest).items().take(token.children - 1);
                after = &after[attributes.map(|item| item.0.len()).sum()..];
            }
            _ => out.extend_from_slice(bytes),
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_gives_its_resp2_form() {
        for (shape, resp3, resp2) in [
            (Shape::Plain, "%1 +a ~2 _ #t ", "*2 +a *2 $-1 :1 "),
            (Shape::Plain, "*3 ,1e+100 (12 =6 txt:hi ", "*3 $6 1e+100 $2 12 $2 hi "),
            (Shape::Plain, "|1 +k *1 :1 :7 ", ":7 "),
            (Shape::FlatPairs, "*1 *2 $1 a ,1 ", "*2 $1 a $1 1 "),
            (Shape::FlatPairs, "*2 $1 a ,1 ", "*2 $1 a $1 1 "),
            (Shape::FlatPairs, "~1 *-1 ", "*1 *-1 "),
            (Shape::FlatPairs, "*2 *2 +a +b *1 +c ", "*2 *2 +a +b *1 +c "),
            (Shape::NullArray, "*1 _ ", "*1 *-1 "),
            (Shape::NullArrayAfter(2).given(2), "_ ", "$-1 "),
            (Shape::NullArrayAfter(2).given(3), "_ ", "*-1 "),
            (Shape::LastNullArray, "*4 :0 _ _ _ ", "*4 :0 $-1 $-1 *-1 "),
            (Shape::Streams, "%1 $1 s *1 *2 $3 1-1 _ ", "*1 *2 $1 s *1 *2 $3 1-1 *-1 "),
        ] {
            let reply = Bytes::from(resp3.replace(' ', "\r\n"));
            assert_eq!(downgrade(reply, shape, Protocol::Resp2), resp2.replace(' ', "\r\n"));
        }
    }
}

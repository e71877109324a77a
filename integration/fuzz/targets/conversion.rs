//! Whatever RESP3 a server or a script sends, a RESP2 client gets one whole reply that says the same.

#![no_main]

use bytes::Bytes;
use fuzz::Reply::{self, Aggregate, Blob, Line};
use libfuzzer_sys::fuzz_target;
use nearside::resp::{FrameScanner, Protocol, Shape, downgrade};

const SHAPES: [Shape; 5] = [
    Shape::Plain,
    Shape::FlatPairs,
    Shape::NullArray,
    Shape::LastNullArray,
    Shape::Streams,
];

fuzz_target!(|input: &[u8]| {
    let Ok(Some(length)) = FrameScanner::default().scan(input) else {
        return;
    };
    let resp3 = Bytes::copy_from_slice(&input[..length]);
    let reply = Reply::read(&mut &resp3[..]);
    for shape in SHAPES {
        assert_eq!(downgrade(resp3.clone(), shape, Protocol::Resp3), resp3);
        let resp2 = downgrade(resp3.clone(), shape, Protocol::Resp2);
        if let Some(reply) = &reply {
            let scanned = FrameScanner::default().scan(&resp2);
            assert_eq!(scanned, Ok(Some(resp2.len())), "{shape:?}: {resp2:?}");
            if let Some(expected) = shaped(reply, shape) {
                assert_eq!(resp2, Bytes::from(expected.encoded()), "{shape:?}");
            }
        }
    }
});

/// `None` for a reply that no command of this shape gives.
fn shaped(reply: &Reply, shape: Shape) -> Option<Reply> {
    let array = |items| Aggregate(b'*', items);
    let is_array = |item: &Reply| matches!(item, Aggregate(b'*', _) | Line(b'*', _));
    let is_pair = |item: &Reply| is_array(item) && item.items().len() == 2;
    Some(match (shape, reply) {
        (Shape::FlatPairs, Aggregate(b'*', items)) if items.iter().all(is_pair) => {
            let flat = items.iter().flat_map(Reply::items);
            array(flat.map(|item| plain(item, b'$')).collect())
        }
        (Shape::FlatPairs, _) if reply.items().iter().any(is_array) => return None,
        (Shape::Streams, Aggregate(b'%', items)) => {
            let pair = |pair: &[Reply]| plain(&array(pair.to_vec()), b'*');
            array(items.chunks(2).map(pair).collect())
        }
        (Shape::Streams | Shape::NullArray, _) => plain(reply, b'*'),
        (Shape::LastNullArray, _) if let [items @ .., Line(b'_', _)] = reply.items() => {
            let items = items.iter().map(|item| plain(item, b'$'));
            let items = items.chain([Line(b'*', b"-1".into())]).collect();
            return is_array(reply).then(|| array(items));
        }
        (Shape::LastNullArray, _) if let [.., Line(b'$', _)] = reply.items() => return None,
        _ => plain(reply, b'$'),
    })
}

/// `null` is the type that a null becomes.
fn plain(reply: &Reply, null: u8) -> Reply {
    match reply {
        Line(b'_', _) => Line(null, b"-1".into()),
        Line(b'#', truth) => Line(b':', if truth == b"t" { b"1" } else { b"0" }.into()),
        Line(b',' | b'(', digits) => Blob(b'$', digits.clone()),
        Blob(b'=', bytes) => Blob(b'$', bytes[4..].into()),
        Blob(b'!', text) => {
            let text = String::from_utf8_lossy(text).replace(['\r', '\n'], " ");
            Line(b'-', text.into())
        }
        Aggregate(b'|', items) if let Some(described) = items.last() => plain(described, null),
        Aggregate(_, items) => Aggregate(b'*', items.iter().map(|i| plain(i, null)).collect()),
        _ => reply.clone(),
    }
}

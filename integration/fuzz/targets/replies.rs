//! A reply that is cut at the wrong byte goes to the wrong client.

#![no_main]

use fuzz::Reply;
use libfuzzer_sys::fuzz_target;
use nearside::resp::{Frame, FrameScanner, MalformedReply};

fuzz_target!(|input: &[u8]| {
    let whole = FrameScanner::default().scan(input);
    for step in [1, 5] {
        assert_eq!(scan_in_pieces(input, step), whole, "in pieces of {step}");
    }
    if let Ok(Some(length)) = whole {
        let frame = Frame(&input[..length]);
        frame.text();
        let items: Vec<_> = frame.items().map(|item| item.0).collect();
        assert_eq!(items.len(), frame.items().len());
        assert!(frame.0.ends_with(&items.concat()));
    }
    let mut rest = input;
    if let Some(reply) = Reply::read(&mut rest) {
        let length = input.len() - rest.len();
        assert_eq!(whole, Ok(Some(length)));
        compare(Frame(&input[..length]), &reply);
    }
});

fn scan_in_pieces(input: &[u8], step: usize) -> Result<Option<usize>, MalformedReply> {
    let mut scanner = FrameScanner::default();
    for arrived in (0..input.len()).step_by(step).chain([input.len()]) {
        let known = scanner.known_len();
        if let Some(length) = scanner.scan(&input[..arrived])? {
            assert!((known..=arrived).contains(&length));
            return Ok(Some(length));
        }
    }
    Ok(None)
}

fn compare(frame: Frame<'_>, reply: &Reply) {
    assert_eq!(frame.0, reply.encoded());
    let is_null = matches!(reply, Reply::Line(b'_' | b'$' | b'*', _));
    assert_eq!(frame.is_null(), is_null);
    let text = match reply {
        Reply::Blob(b'=', bytes) => Some(&bytes[4..]),
        Reply::Line(b'#', _) | Reply::Aggregate(..) => None,
        Reply::Line(_, bytes) | Reply::Blob(_, bytes) => (!is_null).then_some(&bytes[..]),
    };
    assert_eq!(frame.text(), text);
    assert_eq!(frame.items().count(), reply.items().len());
    for (frame, reply) in frame.items().zip(reply.items()) {
        compare(frame, reply);
    }
}

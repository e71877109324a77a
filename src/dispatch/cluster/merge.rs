//! Makes one reply of several nodes' replies.

use bytes::Bytes;
use indexmap::IndexSet;

use crate::{
    command::Merge,
    resp::{Frame, Output, write},
};

/// `reply_of_key` is for [`Merge::ByKey`].
pub fn write(merge: Merge, replies: &[Bytes], reply_of_key: &[u16], output: &mut Output) {
    let frames: Vec<_> = replies.iter().map(|reply| Frame(reply)).collect();
    let error = frames.iter().find(|frame| frame.is_error());
    match (merge, error) {
        (Merge::Any, _) => {
            let is_useful = |frame: &&Frame<'_>| !frame.is_error() && !frame.is_null();
            let useful: Vec<_> = frames.iter().filter(is_useful).collect();
            let chosen = fastrand::choice(useful).or(error).or(frames.first());
            chosen.inspect(|frame| output.push(frame.0));
        }
        (_, Some(error)) => output.push(error.0),
        (Merge::Sum, _) => combine(&frames, i64::saturating_add, output),
        (Merge::Least, _) => combine(&frames, i64::min, output),
        (Merge::Union, _) => {
            let items = frames.iter().flat_map(|frame| frame.items()).map(|item| item.0);
            let items: IndexSet<_, foldhash::fast::RandomState> = items.collect();
            write::header(output.tail(), b'*', items.len());
            items.iter().for_each(|item| output.push(item));
        }
        (Merge::ByKey, _) => {
            let mut items: Vec<_> = frames.iter().map(|frame| frame.items()).collect();
            write::header(output.tail(), b'*', reply_of_key.len());
            for reply in reply_of_key {
                items[usize::from(*reply)].next().inspect(|item| output.push(item.0));
            }
        }
    }
}

fn combine(frames: &[Frame<'_>], operation: fn(i64, i64) -> i64, output: &mut Output) {
    let Some(first) = frames.first() else { return };
    match first.kind() {
        b':' => {
            let result = frames.iter().filter_map(|frame| frame.integer()).reduce(operation);
            output.push(format!(":{}\r\n", result.unwrap_or_default()).as_bytes());
        }
        kind @ (b'*' | b'%') if !first.is_null() => {
            let count = first.items().len();
            write::header(output.tail(), kind, if kind == b'%' { count / 2 } else { count });
            let mut items: Vec<_> = frames.iter().map(|frame| frame.items()).collect();
            for _ in 0..count {
                let alike: Vec<_> = items.iter_mut().filter_map(Iterator::next).collect();
                combine(&alike, operation, output);
            }
        }
        _ => output.push(first.0),
    }
}

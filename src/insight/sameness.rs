//! Whether two replies say the same, though Redis is free to word some in more than one way.

use bytes::Bytes;

use crate::{
    command::{Fields, Reading},
    fill::Read,
    geo::parse_score,
    resp::{Frame, Shape, downgrade},
};

/// `held` is in the reader's protocol, and `fresh` in RESP3.
pub(super) fn of_reply(read: &Read<'_>, held: &[u8], fresh: &Bytes) -> Option<bool> {
    if read.reading == Reading::PerKey {
        let item = fresh.slice_ref(Frame(fresh).items().next()?.0);
        return Some(downgrade(item, Shape::Plain, read.protocol) == held);
    }
    // A hash table changes its order as it rehashes, with no write.
    let unordered_runs_of = match (Frame(fresh).kind(), read.reading) {
        (b'%', _) => Some(2),
        (b'~', _) | (_, Reading::Hash(Fields::Listed | Fields::Unlisted)) => Some(1),
        _ => None,
    };
    let fresh = downgrade(fresh.clone(), read.shape(), read.protocol);
    Some(
        fresh == held
            || unordered_runs_of.is_some_and(|run| sorted(held, run) == sorted(&fresh, run)),
    )
}

fn sorted(reply: &[u8], run: usize) -> Vec<Vec<&[u8]>> {
    let items: Vec<_> = Frame(reply).items().map(|item| item.0).collect();
    let mut runs: Vec<_> = items.chunks(run).map(<[_]>::to_vec).collect();
    runs.sort_unstable();
    runs
}

/// Replies in RESP3 to a search with WITHDIST. Members at one distance may come in any order, and
/// where COUNT cuts such a group, any of them may be left out.
pub(super) fn of_search(held: &[u8], fresh: &[u8], has_count: bool) -> Option<bool> {
    let members = |reply| {
        let mut members = Frame(reply).items().map(Member::read).collect::<Option<Vec<_>>>()?;
        let last = members.last().map(|member| member.distance).filter(|_| has_count);
        for member in members.iter_mut().filter(|member| Some(member.distance) == last) {
            (member.name, member.numbers) = Default::default();
        }
        members.sort_unstable();
        Some(members)
    };
    Some(members(held)? == members(fresh)?)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member<'a> {
    distance: &'a [u8],
    name: &'a [u8],
    /// Its hash and coordinates. Their last digits may be written differently.
    numbers: Vec<u64>,
}

impl<'a> Member<'a> {
    fn read(item: Frame<'a>) -> Option<Self> {
        let mut parts = item.items();
        let (name, distance) = (parts.next()?.text()?, parts.next()?.text()?);
        let mut numbers = Vec::new();
        for part in parts {
            numbers.extend(part.integer().map(i64::cast_unsigned));
            numbers.extend(
                part.items().filter_map(Frame::text).filter_map(parse_score).map(f64::to_bits),
            );
        }
        Some(Self { distance, name, numbers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        command::{Kind, lookup},
        resp::{Protocol, Request},
    };

    /// `a b` is an array of `a` and `b`, with the given header.
    fn reply(header: &str, words: &str) -> String {
        words.split(' ').fold(format!("{header}\r\n"), |all, word| all + "$1\r\n" + word + "\r\n")
    }

    #[test]
    fn order_counts_only_where_redis_keeps_one() {
        for (line, held, (header, fresh), is_same) in [
            ("smembers s", "a b c d", ("~4", "d c b a"), true),
            ("hkeys h", "a b c d", ("*4", "d c b a"), true),
            ("hgetall h", "a 1 b 2", ("%2", "b 2 a 1"), true),
            ("hgetall h", "a 1 b 2", ("%2", "a 2 b 1"), false),
            ("lrange l 0 -1", "a b c d", ("*4", "d c b a"), false),
        ] {
            let verdict = Request::with_inline(line, |request| {
                let command = lookup(request);
                let Kind::Read(reading) = command.kind else { unreachable!() };
                let read = Read::new(*request, command, reading, Protocol::Resp2, 0)?;
                of_reply(&read, reply("*4", held).as_bytes(), &reply(header, fresh).into())
            });
            assert_eq!(verdict, Some(is_same), "{line}");
        }
    }

    #[test]
    fn count_may_keep_other_members_of_the_last_distance_only() {
        let found =
            |members: [&str; 2]| format!("*2\r\n{}", members.map(|one| reply("*2", one)).concat());
        let is_same = |fresh, has_count| {
            of_search(found(["a 1", "b 2"]).as_bytes(), found(fresh).as_bytes(), has_count)
        };
        assert_eq!(is_same(["a 1", "c 2"], true), Some(true));
        assert_eq!(is_same(["a 1", "c 2"], false), Some(false));
        assert_eq!(is_same(["c 1", "b 2"], true), Some(false));
        assert_eq!(is_same(["a 1", "b 3"], true), Some(false));
    }
}

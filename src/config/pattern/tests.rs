use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::Pattern;
use crate::config::tests::seeded;

fn matches(pattern: &str, key: impl AsRef<[u8]>) -> bool {
    pattern.parse::<Pattern>().unwrap().matches(key.as_ref())
}

#[track_caller]
fn check(pattern: &str, matching: &[&str], others: &[&str]) {
    for key in matching {
        assert!(matches(pattern, key), "{pattern} should match {key}");
    }
    for key in others {
        assert!(!matches(pattern, key), "{pattern} should not match {key}");
    }
}

#[test]
fn globs_mean_what_they_mean_to_redis() {
    check("user:*", &["user:", "user:1:a/b"], &["user", "User:1"]);
    check("a*a", &["aa", "aba"], &["a", "ab"]);
    check("h?t", &["hat", "h:t"], &["ht", "heat", "hét"]);
    check("[c-a][^x]", &["by"], &["bx", "dy"]);
    check(r"[\]\-]", &["]", "-"], &["\\"]);
    check(r"a\*\", &["a*\\"], &["ab\\"]);
    assert!(matches("a?*", b"a\xff\0"));
}

#[test]
fn a_named_part_is_one_segment_and_never_empty() {
    check("geo:{hash}:{radius}", &["geo:dr5:100"], &["geo:dr5:", "geo::100", "geo:dr5:100:20"]);
}

#[test]
fn hash_tags_can_be_matched_literally() {
    check(r"\{cart}:*", &["{cart}:1"], &["cart:1"]);
    check("{42}:*", &["{42}:1"], &["42:1"]);
    check("{*}:x", &["{a:b}:x"], &["a:x"]);
    check("{{id}}:x", &["{7}:x"], &["7:x", "{}:x"]);
}

#[test]
fn a_pattern_that_would_make_backtracking_explode_is_answered() {
    let key = "a".repeat(100_000);
    assert!(!matches(&("*a".repeat(60) + "b*"), &key));
    assert!(!matches(&("{x}".repeat(60) + "b*"), &key));
}

#[test]
fn empty_unclosed_and_oversized_patterns_are_refused() {
    assert!(matches(&"?".repeat(127), "a".repeat(127)));
    for text in ["", "a[bc", "[a-]", &"?".repeat(128)] {
        assert!(text.parse::<Pattern>().is_err(), "{text}");
    }
}

/// Tries every split, straight from each piece's definition.
fn by_definition(pieces: &[&str], key: &[u8]) -> bool {
    let Some((&piece, rest)) = pieces.split_first() else {
        return key.is_empty();
    };
    (0..=key.len()).any(|length| {
        let (taken, left) = key.split_at(length);
        let fits = match piece {
            "*" => true,
            "{part}" => length > 0 && !taken.contains(&b':'),
            "?" => length == 1,
            "[^a]" => length == 1 && taken != b"a",
            literal => taken == literal.as_bytes(),
        };
        fits && by_definition(rest, left)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn matching_agrees_with_trying_every_split(
        pieces in vec(select(&["a", "b", ":", "*", "?", "[^a]", "{part}"][..]), 1..7),
        keys in vec("[ab:]{0,8}", 40),
    ) {
        let pattern: Pattern = pieces.concat().parse().unwrap();
        for key in keys.iter().map(String::as_bytes) {
            prop_assert_eq!(pattern.matches(key), by_definition(&pieces, key), "{:?}", key);
        }
    }
}

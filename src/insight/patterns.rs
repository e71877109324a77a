//! From a key to the pattern of its like: `user:42:profile` is `user:{id}:profile`.
//!
//! A pattern may be pasted into `--cache-keys`, so it must not be wider than what was seen. It has
//! `{id}` and not `*`, which would take in `user:42:session` too. It needs no quoting but `'…'`.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::cache::KeyHash;

const ID: &str = "{id}";
const JOINERS: &[u8] = b"_-./|#@";
const LONGEST_WORD: usize = 48;
const MOST_FIELDS: usize = 10;
/// A field that takes more values than this is an id, though it looks like a word.
const MOST_WORDS: usize = 48;
const MOST_PREFIXES: usize = 2048;

#[derive(Default)]
pub(super) struct Patterns {
    /// The words seen after each start of a pattern. `None` once there are too many.
    followers: HashMap<KeyHash, Option<SmallVec<[KeyHash; 2]>>>,
}

impl Patterns {
    /// `on_id` gets the start of patterns whose next word has just turned out to be an id.
    pub fn of(&mut self, key: &[u8], mut on_id: impl FnMut(&str)) -> String {
        if self.followers.len() >= MOST_PREFIXES {
            self.followers.retain(|_, words| words.is_none() && fastrand::u8(..8) > 0);
        }
        let mut pattern = String::with_capacity(32);
        for (index, field) in key.splitn(MOST_FIELDS + 1, |byte| *byte == b':').enumerate() {
            pattern.extend((index > 0).then_some(':'));
            if index == MOST_FIELDS {
                pattern.push('*');
                break;
            }
            let word = leading_word(field);
            let is_word = !word.is_empty() && self.is_usual(&pattern, word, &mut on_id);
            if is_word {
                pattern.extend(word.iter().copied().map(char::from));
            }
            if field.len() > if is_word { word.len() } else { 0 } {
                pattern.push_str(ID);
            }
        }
        pattern
    }

    fn is_usual(&mut self, prefix: &str, word: &[u8], on_id: &mut impl FnMut(&str)) -> bool {
        // Without its first word a pattern would match every other kind of key.
        if prefix.is_empty() {
            return true;
        }
        let place = self.followers.entry(KeyHash::of(prefix.as_bytes()));
        let (known, word) = (place.or_insert_with(|| Some(SmallVec::new())), KeyHash::of(word));
        let Some(words) = known else { return false };
        match words.contains(&word) {
            true => {}
            false if words.len() < MOST_WORDS => words.push(word),
            false => {
                *known = None;
                on_id(prefix);
                return false;
            }
        }
        true
    }
}

/// The whole field if it is a word, or else the `product_` of `product_42`.
fn leading_word(field: &[u8]) -> &[u8] {
    if let [b'v' | b'V', b'0'..=b'9'] | [b'v' | b'V', b'0'..=b'9', b'0'..=b'9'] = field {
        return field;
    }
    let in_word = |byte: &&u8| byte.is_ascii_alphabetic() || JOINERS.contains(byte);
    let word = &field[..field.iter().take(LONGEST_WORD).take_while(in_word).count()];
    if word.len() == field.len() {
        return word;
    }
    &word[..word.iter().rposition(|byte| JOINERS.contains(byte)).map_or(0, |joiner| joiner + 1)]
}

/// Whether it says anything of its keys. `{id}` alone would match sessions and locks alike.
pub(super) fn is_telling(pattern: &str) -> bool {
    pattern.replace(ID, "").contains(|c: char| c.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Pattern;

    #[test]
    fn ids_are_told_from_words() {
        for (key, pattern) in [
            ("user:42:profile", "user:{id}:profile"),
            ("home_page", "home_page"),
            ("api:v2:product_42", "api:v2:product_{id}"),
            (":1:views.cache_page.GET.9f8e", ":{id}:views.cache_page.GET.{id}"),
            ("{user1}:cart", "{id}:cart"),
            ("a,b:it's", "{id}:{id}"),
        ] {
            assert_eq!(Patterns::default().of(key.as_bytes(), |_| {}), pattern);
        }
    }

    #[test]
    fn a_field_with_ever_new_words_becomes_an_id() {
        let (mut patterns, mut ids) = (Patterns::default(), Vec::new());
        let mut of = |n: u8| {
            let key = [b"user:", &[b'a' + n / 26, b'a' + n % 26][..], b":cart"].concat();
            patterns.of(&key, |prefix| ids.push(prefix.to_owned()))
        };
        assert_eq!(of(0), "user:aa:cart");
        (1..100).for_each(|n| drop(of(n)));
        assert_eq!(of(0), "user:{id}:cart");
        assert_eq!(ids, ["user:"]);
    }

    proptest! {
        #[test]
        fn a_pattern_matches_its_key_and_is_safe_to_paste(key in "[a-c:_1*{},'=\\\\\r\n é]{1,40}") {
            let text = Patterns::default().of(key.as_bytes(), |_| {});
            prop_assert!(text.parse::<Pattern>().unwrap().matches(key.as_bytes()), "{text}");
            prop_assert!(!text.contains([',', '\'', '=', '\\', '\r', '\n', ' ']), "{text}");
        }
    }
}

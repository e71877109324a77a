//! Named parts: taking them out of a key, and putting them into text.

use std::fmt;
use std::str::FromStr;

use super::Pattern;
use super::syntax::{self, SEPARATOR, Token};
use crate::config::Invalid;

/// Where a pattern's named parts lie in the keys that it matches.
#[derive(Clone, Debug)]
pub struct Parts {
    pattern: Pattern,
    parts: Vec<Part>,
}

/// A part's place: which of the key's fields between separators, less so many bytes at each end.
#[derive(Clone, Debug)]
struct Part {
    name: String,
    field: usize,
    before: usize,
    after: usize,
}

impl Pattern {
    /// Fails if some key could be split into parts in two ways.
    pub fn parts(&self) -> Result<Parts, Invalid> {
        const AMBIGUOUS: Invalid = Invalid(
            "the rule's keys need a : between any two {parts}, and wildcards only after the : that ends the last",
        );
        let tokens = syntax::tokens(self.text.as_bytes())?;
        let mut names = self.names();
        let (mut parts, mut has_wildcard) = (Vec::<Part>::new(), false);
        for (field, tokens) in tokens.split(|token| token.literal() == Some(SEPARATOR)).enumerate()
        {
            let is_part = |token: &Token| matches!(token, Token::Part);
            let open = tokens.iter().filter(|token| token.literal().is_none()).count();
            let Some(before) = tokens.iter().position(is_part) else {
                has_wildcard |= open > 0;
                continue;
            };
            let name = names.next().filter(|_| open == 1 && !has_wildcard).ok_or(AMBIGUOUS)?;
            if parts.iter().any(|part| part.name == name) {
                return Err(Invalid("the rule's keys have two parts of the same name"));
            }
            let after = tokens.len() - before - 1;
            parts.push(Part { name: name.to_owned(), field, before, after });
        }
        Ok(Parts { pattern: self.clone(), parts })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.text.match_indices('}').filter_map(|(end, _)| {
            let tokens = syntax::tokens(&self.text.as_bytes()[..=end]).ok()?;
            let (_, name) = self.text[..end].rsplit_once('{')?;
            matches!(tokens.last()?, Token::Part).then_some(name)
        })
    }
}

impl Parts {
    pub fn has(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.name == name)
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.pattern.matches(key)
    }

    /// The part called `name`, if there is one and `key` matches.
    pub fn get<'k>(&self, key: &'k [u8], name: &str) -> Option<&'k [u8]> {
        self.range(key, name).map(|range| &key[range])
    }

    pub fn range(&self, key: &[u8], name: &str) -> Option<std::ops::Range<usize>> {
        let part = self.parts.iter().find(|part| part.name == name)?;
        let mut fields = key.split(|&byte| byte == SEPARATOR).map(<[u8]>::len);
        let start: usize = fields.by_ref().take(part.field).map(|len| len + 1).sum();
        let end = start + fields.next()?;
        self.matches(key).then(|| start + part.before..end - part.after)
    }
}

/// Text with `{name}` holes. Other braces are literal, and so is `\{`.
///
/// `Debug` shows only the names, since the text may hold a password.
#[derive(Clone)]
pub struct Template {
    /// Each name, with the text before it.
    pub holes: Vec<(String, String)>,
    pub end: String,
}

impl Template {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.holes.iter().map(|(_, name)| name.as_str())
    }

    /// `fill` is given a hole's number and name, and appends its value.
    pub fn render<E>(
        &self,
        mut fill: impl FnMut(usize, &str, &mut String) -> Result<(), E>,
    ) -> Result<String, E> {
        let mut out = String::new();
        for (index, (text, name)) in self.holes.iter().enumerate() {
            out.push_str(text);
            fill(index, name, &mut out)?;
        }
        Ok(out + &self.end)
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(mut rest: &str) -> Result<Self, Invalid> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
        };
        let (mut holes, mut text) = (Vec::new(), String::new());
        while let Some((before, after)) = rest.split_once('{') {
            let escaped = before.strip_suffix('\\');
            text.push_str(escaped.unwrap_or(before));
            rest = match after.split_once('}') {
                Some((name, after)) if escaped.is_none() && is_name(name) => {
                    holes.push((std::mem::take(&mut text), name.to_owned()));
                    after
                }
                _ => {
                    text.push('{');
                    after
                }
            };
        }
        Ok(Self { holes, end: text + rest })
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().try_for_each(|name| write!(f, "***{{{name}}}"))?;
        f.write_str("***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(pattern: &str) -> Result<Parts, Invalid> {
        pattern.parse::<Pattern>().unwrap().parts()
    }

    #[test]
    fn parts_are_found_between_literals_and_inside_hash_tags() {
        let parts = parts(r"\{app}:{{id}}:r{radius}m:*").unwrap();
        let key = b"{app}:{7}:r10mm:a:b";
        assert_eq!(parts.get(key, "id"), Some(&b"7"[..]));
        assert_eq!(parts.get(key, "radius"), Some(&b"10m"[..]));
        assert_eq!(parts.get(key, "app"), None);
        assert_eq!(parts.get(b"{app}::", "id"), None);
    }

    #[test]
    fn a_pattern_that_splits_in_two_ways_is_refused() {
        for pattern in ["{a}_{b}", "*:{a}", "{a}*", "{a}:{a}"] {
            assert!(parts(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn only_braces_around_a_name_are_holes() {
        let template: Template = r#"{"a":{a},"q":"\{id}"}{}"#.parse().unwrap();
        let text = template.render(|_, name, out| fmt::Write::write_str(out, name));
        assert_eq!(text.unwrap(), r#"{"a":a,"q":"{id}"}{}"#);
    }
}

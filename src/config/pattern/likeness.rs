//! What stands for a pattern where only Redis's own globs, or only keys, will do.

use super::{
    Pattern,
    syntax::{self, Token},
};

impl Pattern {
    /// A glob for an ACL rule. It is wider only where it must be: a `{name}` becomes `*`, and a
    /// byte that a rule cannot hold, such as a space, becomes `?`.
    pub fn to_glob(&self) -> String {
        let mut glob = Vec::new();
        for token in self.tokens() {
            match token {
                Token::Star | Token::Part => glob.push(b'*'),
                Token::Literal(byte) if byte == b' ' || byte.is_ascii_control() => glob.push(b'?'),
                Token::Literal(byte) if br"*?[\".contains(&byte) => glob.extend([b'\\', byte]),
                Token::Literal(byte) => glob.push(byte),
                Token::Class { negated, ranges } => {
                    let mut ends = ranges.iter().flat_map(|range| [range.start(), range.end()]);
                    if ranges.is_empty() || !ends.all(u8::is_ascii_graphic) {
                        glob.push(b'?');
                        continue;
                    }
                    glob.extend(if negated { "[^" } else { "[" }.bytes());
                    for (from, to) in ranges.iter().map(|range| (*range.start(), *range.end())) {
                        match from == to || br"\]^".contains(&from) {
                            true => glob.extend((from..=to).flat_map(|byte| [b'\\', byte])),
                            false => glob.extend([from, b'-', to]),
                        }
                    }
                    glob.push(b']');
                }
            }
        }
        String::from_utf8_lossy(&glob).into_owned()
    }

    /// A key that matches, with `filler` for each `*` and `{name}`.
    pub fn example(&self, filler: &str) -> Vec<u8> {
        let mut key = Vec::new();
        for token in self.tokens() {
            match token {
                Token::Star | Token::Part => key.extend(filler.bytes()),
                _ => key.extend((b'0'..=255).chain(0..b'0').find(|it| token.can_start_with(*it))),
            }
        }
        key
    }

    fn tokens(&self) -> Vec<Token> {
        syntax::tokens(self.text.as_bytes()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_glob_keeps_each_literal_and_both_match_the_example() {
        for (text, glob, key) in [
            ("cache:*", "cache:*", "cache:t"),
            ("user:{id}:profile", "user:*:profile", "user:t:profile"),
            ("*:page", "*:page", "t:page"),
            ("my café", "my?café", "my café"),
            (r"a\*?[b-d_][^0-9]", r"a\*?[b-d\_][^0-9]", "a*0_:"),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            assert_eq!((pattern.to_glob(), pattern.example("t")), (glob.into(), key.into()));
            assert!(pattern.matches(key.as_bytes()));
            assert!(glob.parse::<Pattern>().unwrap().matches(key.as_bytes()));
        }
    }
}

//! The tables `[[rule]]`, and finding the one that applies to a key.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::section::Section;
use super::{CacheSettings, ConfigError, Invalid, OriginSettings, Pattern, values};

#[derive(Clone, Debug)]
pub struct Rule {
    /// Anyone who can read the metrics sees it, so it is never taken from the pattern.
    pub name: String,
    pub keys: Pattern,
    /// When false, these keys are never kept in L1.
    pub l1: bool,
    /// Replaces `l1.ttl` for these keys.
    pub l1_ttl: Option<Duration>,
    /// Set if these keys can be recomputed.
    pub cache: Option<CacheSettings>,
    /// Set if the sidecar recomputes them itself. They are then cache keys.
    pub origin: Option<OriginSettings>,
}

impl Rule {
    /// For a cache key: how long before it expires a client may be given an early miss.
    pub fn longest_lead(&self) -> Option<Duration> {
        let lead = self.cache.as_ref()?.longest_lead();
        Some(if self.origin.is_some() { Duration::ZERO } else { lead })
    }

    /// The rules that `cache_keys` stands for. They get their names in [`Rules::push`].
    pub(super) fn for_cache_keys(patterns: &str) -> Result<Vec<Self>, Invalid> {
        let rule = |pattern: &str| {
            let cache = Some(CacheSettings::default());
            Ok(Self {
                name: String::new(),
                keys: name(pattern)?.parse()?,
                l1: true,
                l1_ttl: None,
                cache,
                origin: None,
            })
        };
        patterns.split(',').map(rule).collect()
    }

    fn read(section: &mut Section, number: usize) -> Result<Self, ConfigError> {
        let name = section.get("name", name)?;
        let keys = section.get("keys", Pattern::from_str)?;
        let l1 = section.get("l1", values::switch)?;
        let l1_ttl = section.get("l1_ttl", values::duration)?;
        let cache = CacheSettings::read(section)?;
        let origin = section.table("origin")?;
        section.finish()?;
        let keys = keys.ok_or_else(|| section.error("keys", "is required"))?;
        let origin = OriginSettings::read(origin, &keys)?;
        if origin.is_some() && cache.is_none() {
            return Err(section.error("cache", "must be true, since the rule has an origin"));
        }
        Ok(Self {
            name: name.unwrap_or_else(|| format!("rule-{number}")),
            keys,
            l1: l1.unwrap_or(true),
            l1_ttl,
            cache,
            origin,
        })
    }
}

fn name(text: &str) -> Result<String, Invalid> {
    match text.trim() {
        "" => Err(Invalid("must not be empty")),
        name if name.contains(char::is_control) => Err(Invalid("must be one line of text")),
        name => Ok(name.to_owned()),
    }
}

/// Rules in the order written, indexed by a trie of their patterns' literal prefixes.
#[derive(Clone, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    /// The root comes first. Empty when there are no rules.
    trie: Vec<Node>,
}

#[derive(Clone, Default)]
struct Node {
    children: Vec<(u8, usize)>,
    /// The rules whose prefix ends here, in order.
    rules: Vec<usize>,
}

impl Node {
    fn child(&self, byte: u8) -> Option<usize> {
        let edge = self.children.iter().find(|(label, _)| *label == byte);
        edge.map(|&(_, child)| child)
    }
}

impl Rules {
    pub(super) fn read(sections: Vec<Section>) -> Result<Self, ConfigError> {
        let mut names = HashSet::new();
        let read = |(mut section, number)| {
            let rule = Rule::read(&mut section, number)?;
            if !names.insert(rule.name.clone()) {
                return Err(section.error("name", "an earlier rule has the same name"));
            }
            Ok(rule)
        };
        sections.into_iter().zip(1..).map(read).collect()
    }

    /// The first rule that matches `key`, and its position.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<(usize, &Rule)> {
        let mut node = self.trie.first()?;
        let mut first = self.rules.len();
        let mut bytes = key.iter();
        loop {
            let mut earlier = node.rules.iter().copied().take_while(|&rule| rule < first);
            if let Some(rule) = earlier.find(|&rule| self.rules[rule].keys.matches(key)) {
                first = rule;
            }
            match bytes.next().and_then(|&byte| node.child(byte)) {
                Some(child) => node = &self.trie[child],
                None => return self.rules.get(first).map(|rule| (first, rule)),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// A rule with no name gets the first `cache-keys-N` that is free.
    pub(super) fn push(&mut self, mut rule: Rule) {
        if rule.name.is_empty() {
            let taken: HashSet<_> = self.iter().map(|rule| &rule.name).collect();
            let mut names = (1..=taken.len() + 1).map(|number| format!("cache-keys-{number}"));
            rule.name = names.find(|name| !taken.contains(name)).unwrap_or_default();
        }
        if self.trie.is_empty() {
            self.trie.push(Node::default());
        }
        let mut node = 0;
        for &byte in rule.keys.prefix() {
            node = self.trie[node].child(byte).unwrap_or_else(|| {
                let child = self.trie.len();
                self.trie.push(Node::default());
                self.trie[node].children.push((byte, child));
                child
            });
        }
        self.trie[node].rules.push(self.rules.len());
        self.rules.push(rule);
    }
}

impl FromIterator<Rule> for Rules {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        let mut all = Self::default();
        rules.into_iter().for_each(|rule| all.push(rule));
        all
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::config::tests::seeded;

    fn rule(keys: &str) -> Rule {
        Rule {
            name: keys.to_owned(),
            keys: keys.parse().unwrap(),
            l1: true,
            l1_ttl: None,
            cache: None,
            origin: None,
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_index_finds_the_first_rule_that_matches(
            patterns in vec("[ab:*?]{1,4}", 0..12),
            keys in vec("[ab:]{0,5}", 20),
        ) {
            let rules: Rules = patterns.iter().map(|keys| rule(keys)).collect();
            for key in keys.iter().map(String::as_bytes) {
                let first = rules.iter().position(|rule| rule.keys.matches(key));
                prop_assert_eq!(rules.find(key).map(|(position, _)| position), first);
            }
        }
    }
}

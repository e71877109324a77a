//! What one pattern's counts say, and what to do about it.

/// Sampled reads, lately, before anything is said of a pattern.
const FEWEST_READS: f64 = 100.0;
/// L1 helps a pattern that gets this share of hits.
const USEFUL: f64 = 0.1;
/// Sampled recomputes that were not needed, lately, before a pattern is said to stampede.
const FEWEST_WASTED: f64 = 6.0;
/// A stampede comes once in a TTL, so it is remembered for longer than traffic is.
const STAMPEDE_MEMORY: f64 = 10.0;

/// Why L1 cannot answer a read, where the read itself shows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Command(&'static str),
    Transaction,
    Untracked,
    Rule,
}

/// Faded counts of one user's sampled requests for one pattern's keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Family {
    pub reads: f64,
    pub hits: f64,
    pub writes: f64,
    /// Reads of a key that was read lately, and those with the same arguments as then.
    pub same_key: f64,
    pub same_request: f64,
    pub obstructed: f64,
    pub obstacle: Option<Obstacle>,
    /// Replies whose size was seen, and those too large for L1.
    pub measured: f64,
    pub too_large: f64,
    pub wasted: f64,
    pub largest_herd: f64,
    /// Of the rule that its last key matched: the name, and whether it makes cache keys.
    pub rule: Option<(String, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finding {
    Stampede { herd: f64 },
    Obstructed(Obstacle),
    TooLarge,
    Rewritten,
    ArgumentsDiffer,
    ChangedElsewhere,
    ReadOnce,
}

#[derive(Clone, Debug)]
pub struct Advice {
    /// It can spell out a key.
    pub pattern: String,
    /// Requests a second.
    pub rate: f64,
    rule: Option<String>,
    finding: Finding,
}

impl Family {
    pub fn fade(&mut self, factor: f64) {
        let Self { reads, hits, writes, same_key, same_request, obstructed, .. } = self;
        for count in [reads, hits, writes, same_key, same_request, obstructed] {
            *count *= factor;
        }
        (self.measured, self.too_large) = (self.measured * factor, self.too_large * factor);
        self.wasted *= factor.powf(1.0 / STAMPEDE_MEMORY);
    }

    pub fn is_stampeding(&self) -> bool {
        self.wasted >= FEWEST_WASTED && !matches!(self.rule, Some((_, true)))
    }

    pub fn advice(&self, pattern: &str, rate: f64) -> Option<Advice> {
        let finding = self.finding()?;
        let rule = self.rule.as_ref().map(|(name, _)| name.clone());
        Some(Advice { pattern: pattern.to_owned(), rate, rule, finding })
    }

    fn finding(&self) -> Option<Finding> {
        let most = |count: f64| count > self.reads / 2.0;
        Some(match self.obstacle {
            _ if self.is_stampeding() => Finding::Stampede { herd: self.largest_herd },
            _ if self.reads < FEWEST_READS || self.hits >= self.reads * USEFUL => return None,
            Some(obstacle) if most(self.obstructed) => Finding::Obstructed(obstacle),
            _ if self.too_large > self.measured / 2.0 => Finding::TooLarge,
            _ if most(self.writes) => Finding::Rewritten,
            _ if most(self.same_request) => Finding::ChangedElsewhere,
            _ if most(self.same_key) => Finding::ArgumentsDiffer,
            _ => Finding::ReadOnce,
        })
    }
}

impl Advice {
    pub fn is_stampede(&self) -> bool {
        matches!(self.finding, Finding::Stampede { .. })
    }

    /// One word, for programs.
    pub fn kind(&self) -> &'static str {
        match self.finding {
            Finding::Stampede { .. } => "stampede",
            Finding::Obstructed(Obstacle::Command(_)) => "command",
            Finding::Obstructed(Obstacle::Transaction) => "transaction",
            Finding::Obstructed(Obstacle::Untracked) => "untracked",
            Finding::Obstructed(Obstacle::Rule) => "rule",
            Finding::TooLarge => "too_large",
            Finding::Rewritten => "rewritten",
            Finding::ArgumentsDiffer => "arguments_differ",
            Finding::ChangedElsewhere => "changed_elsewhere",
            Finding::ReadOnce => "read_once",
        }
    }

    /// The reason, and then what to type if anything would fix it.
    pub fn text(&self, may_name_keys: bool) -> Vec<String> {
        let rule = self.rule.as_deref();
        let reason = match self.finding {
            Finding::Stampede { herd } => return self.cure(herd, may_name_keys),
            Finding::Obstructed(Obstacle::Command(name)) => {
                &format!("They are read with {}. L1 never keeps its reply.", name.to_uppercase())
            }
            Finding::Obstructed(Obstacle::Transaction) => {
                "They are read inside MULTI. A transaction always runs on Redis."
            }
            Finding::Obstructed(Obstacle::Untracked) => {
                "Redis is not tracking keys for this user. nearside doctor tells why."
            }
            Finding::Obstructed(Obstacle::Rule) => {
                &format!("The rule {} turns L1 off for them.", rule.unwrap_or_default())
            }
            Finding::TooLarge => "Their replies are larger than one key's share of l1.size.",
            Finding::Rewritten => "They are written about as often as they are read.",
            Finding::ArgumentsDiffer => "Each read has other arguments than the last.",
            Finding::ChangedElsewhere => {
                "They expire or another host writes them before the next read comes."
            }
            Finding::ReadOnce => "Few of them are read again while L1 could hold them.",
        };
        vec![reason.to_owned()]
    }

    pub(super) fn info_line(&self, rank: usize, may_name_keys: bool) -> String {
        let keys = if may_name_keys { &self.pattern } else { "hidden" };
        // Clients split these lines at commas and equals signs.
        let text = self.text(may_name_keys).join(" ").replace(',', ";").replace('=', "set to");
        format!("advice{rank}:kind={},keys={keys},text={text}\r\n", self.kind())
    }

    fn cure(&self, herd: f64, may_name_keys: bool) -> Vec<String> {
        let pattern = if may_name_keys { &self.pattern } else { "PATTERN" };
        let (action, fix) = match &self.rule {
            // The file's rules come first, so the flag would change nothing.
            Some(rule) => (format!("Add this to the rule {rule}"), "cache = true".to_owned()),
            None => ("Make these cache keys".to_owned(), format!("--cache-keys '{pattern}'")),
        };
        let reason = format!(
            "About {herd:.0} requests each recomputed and stored the same missing key. \
             {action} if your app can always recompute them:"
        );
        vec![reason, fix]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_for_another_host_has_no_trace_of_the_pattern() {
        let stampede = Family { wasted: 50.0, ..Family::default() };
        for family in [stampede, Family { reads: 500.0, ..Family::default() }] {
            let advice = family.advice("secret:{id}", 1.0).unwrap();
            assert!(advice.info_line(0, true).contains("secret"));
            assert!(!advice.info_line(0, false).contains("secret"));
        }
    }
}

//! The main settings in effect, by their own names. It has no password, token or key pattern.

use crate::config::{Address, Rule, Settings};

const MOST_RULES: usize = 10;

pub(super) fn summary(settings: &Settings) -> String {
    let mut lines = vec![match settings.upstream.address {
        Address::Standalone { size: bytes } => ("standalone_size", size(bytes)),
        _ => ("upstream", settings.upstream.to_string()),
    }];
    lines.extend(settings.redlock.iter().map(|node| ("redlock", node.to_string())));
    lines.extend(settings.listen.iter().map(|address| ("listen", address.to_string())));
    lines.extend([
        ("listen_tls", switch(settings.listen_tls.is_some())),
        ("protected_mode", switch(settings.protected_mode)),
        ("admin", settings.admin.map_or(switch(false), |address| address.to_string())),
        ("consistency", settings.consistency.to_string()),
        ("threads", settings.threads.to_string()),
        ("l1.size", size(settings.l1.size)),
        ("l1.ttl", format!("{:?}", settings.l1.ttl)),
    ]);
    lines.extend(settings.admission.budget.map(|bytes| ("admission.budget", size(bytes))));
    let mut rules = settings.rules.iter();
    lines.extend(rules.by_ref().take(MOST_RULES).map(|one| ("rule", rule(one))));
    if let more @ 1.. = rules.count() {
        lines.push(("rule", format!("and {more} more")));
    }
    lines.extend(settings.events.iter().map(|events| ("events.topic", events.topic.clone())));
    lines.iter().map(|(name, value)| format!("{name:18}{value}\n")).collect()
}

fn rule(rule: &Rule) -> String {
    let origin = if rule.origin.is_some() { ", with an origin" } else { "" };
    format!("{}: l1 = {}, cache = {}{origin}", rule.name, rule.l1, rule.cache.is_some())
}

fn switch(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.to_owned()
}

/// In the largest unit that keeps it exact.
fn size(bytes: usize) -> String {
    let mut units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let (shift, unit) =
        units.find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap_or((0, "B"));
    format!("{}{unit}", bytes >> shift)
}

//! Finds out which ACL rules a user lacks, by sending what needs each and can change nothing.
//!
//! ACL DRYRUN is for administrators, and does not see a command that is renamed away. But Redis
//! checks rights before arguments, so any other error than those two shows that a right is held.

use bytes::Bytes;

use super::{
    patient::Patient,
    rights::{CACHE_KEYS, Need, Role},
};
use crate::{
    config::{Pattern, Settings},
    control::new_token,
    resp::Frame,
    upstream::LinkError,
};

/// The arguments for each command that takes any. `KEY` is a key that does not exist.
const ARGUMENTS: &[(&str, &str)] = &[
    ("client|tracking", "OFF"),
    ("client|caching", "YES"),
    ("pttl touch hkeys get mget del unlink", "KEY"),
    ("zscore hget hdel pexpire", "KEY x"),
    ("zcount zrangebyscore lrange ltrim", "KEY x x"),
    ("georadius_ro", "KEY x x x x"),
    ("hpttl", "KEY FIELDS 1 x"),
    ("set", "KEY x NX XX GET"),
    ("hset", "KEY x x x"),
    ("copy", "KEY KEY"),
    ("eval evalsha", "( 1 KEY"),
    ("script|load", "("),
    ("select", "0"),
    ("scan", "x"),
    ("info", "server"),
    ("config|get", "notify-keyspace-events"),
    ("acl|getuser subscribe ssubscribe", "KEY"),
    ("acl|dryrun publish spublish", "KEY PING"),
];
/// One of these is likely to be allowed, and so to have its key judged.
const KEYED: [&str; 3] = ["pttl", "set", "eval"];

/// What stands between a user and a feature.
#[derive(Default)]
pub(super) struct Lack {
    /// Rules that ACL SETUSER can add. It refuses a pattern for a user who has them all.
    pub rules: Vec<String>,
    /// Commands that the server does not have.
    pub commands: Vec<String>,
}

impl Lack {
    pub async fn of(
        need: &Need,
        patient: &mut Patient,
        settings: &Settings,
    ) -> Result<Self, LinkError> {
        let (mut lack, token) = (Self::default(), new_token());
        for rule in need.rules.split_whitespace() {
            let name = rule[1..].replace('*', &token);
            match rule.as_bytes()[0] {
                b'+' => lack.try_command(patient, &name).await?,
                b'&' if is_pattern_refused(&run(patient, "subscribe", &name).await?) => {
                    lack.rules.push(rule.to_owned());
                }
                b'~' if rule == CACHE_KEYS => {
                    for (rule, pattern) in cache_patterns(settings) {
                        lack.try_key(patient, &rule, &pattern.example(&token)).await?;
                    }
                }
                // The sidecar tries an app on these names, which narrowed rules allow too.
                b'~' if need.role == Role::App && rule.ends_with(":*") => {
                    let key = rule[1..].replace('*', "{0}nearside:trial");
                    lack.try_key(patient, rule, key.as_bytes()).await?;
                }
                b'~' => lack.try_key(patient, rule, name.as_bytes()).await?,
                _ => {}
            }
        }
        Ok(lack)
    }

    async fn try_command(&mut self, patient: &mut Patient, name: &str) -> Result<(), LinkError> {
        let reply = run(patient, name, &format!("nearside:doctor:{}", new_token())).await?;
        if is_unknown(&reply) {
            self.commands.push(spelt(name));
        } else if refusal(&reply).is_some_and(|text| text.contains(&format!("'{name}'"))) {
            self.rules.push(format!("+{name}"));
        }
        Ok(())
    }

    async fn try_key(
        &mut self,
        patient: &mut Patient,
        rule: &str,
        key: &[u8],
    ) -> Result<(), LinkError> {
        for command in KEYED {
            if is_pattern_refused(&patient.ask_about(&form(command), key).await?) {
                self.rules.push(rule.to_owned());
                break;
            }
        }
        Ok(())
    }
}

/// The command with its arguments.
fn form(name: &str) -> String {
    match ARGUMENTS.iter().find(|(names, _)| names.split(' ').any(|one| one == name)) {
        Some((_, arguments)) => format!("{} {arguments}", spelt(name)),
        None => spelt(name),
    }
}

async fn run(patient: &mut Patient, name: &str, key: &str) -> Result<Bytes, LinkError> {
    let command = form(name).replace(" KEY", &format!(" {key}"));
    match name {
        "multi" | "subscribe" | "ssubscribe" => patient.ask_apart(&[&command]).await,
        // It has no form that fails, so it is queued and never run.
        "publish" | "spublish" => patient.ask_apart(&["MULTI", &command]).await,
        _ => patient.ask(&command).await,
    }
}

fn spelt(name: &str) -> String {
    name.replace('|', " ").to_ascii_uppercase()
}

pub(super) fn is_unknown(reply: &[u8]) -> bool {
    Frame(reply).is_error_starting("ERR unknown")
}

/// A refused EXEC gives NOPERM inside another error.
pub(super) fn refusal(reply: &[u8]) -> Option<String> {
    Some(Frame(reply).lossy_text())
        .filter(|text| Frame(reply).is_error() && text.contains("NOPERM"))
}

fn is_pattern_refused(reply: &[u8]) -> bool {
    refusal(reply).is_some_and(|text| text.contains("to access"))
}

/// Each pattern of cache keys, with the ACL rule that covers it.
pub(super) fn cache_patterns(settings: &Settings) -> impl Iterator<Item = (String, &Pattern)> {
    let rules = settings.rules.iter().filter(|rule| rule.cache.is_some());
    rules.map(|rule| (format!("~{}", rule.keys.to_glob()), &rule.keys))
}

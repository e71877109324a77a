//! Which rights a user lacks, and which of them a fix may grant.
//!
//! Fixes get pasted. So one that names keys, channels or the sidecar's commands is only ever for a
//! user that is the sidecar's alone: with those, an app could read other users' data.

use indexmap::IndexSet;

use super::{
    patient::Patient,
    report::{Finding, Section},
    rights::{CACHE_KEYS, NEEDS, Need, Role, When},
    trial::{Lack, cache_patterns, is_unknown},
};
use crate::{
    config::{Settings, UserRole},
    upstream::LinkError,
};

/// The manual keeps this name for the sidecar.
const OWN_USER: &str = "nearside";
const TOPIC: &str = "Rights";
/// It has a finding of its own.
pub(super) const TRACKING: &str = "+client|tracking";

/// Who logs in as the user under examination.
#[derive(Clone, Copy)]
pub(super) struct Duties {
    pub apps: bool,
    pub sidecar: bool,
}

impl Duties {
    pub fn of(user: &str, stated: Option<UserRole>) -> Self {
        match stated {
            Some(UserRole::App) => Self { apps: true, sidecar: false },
            // Every client that names no user is `default`, whatever the operator says.
            Some(UserRole::Sidecar) => Self { apps: user == "default", sidecar: true },
            None => Self { apps: user != OWN_USER, sidecar: true },
        }
    }
}

pub(super) async fn rights(
    patient: &mut Patient,
    settings: &Settings,
    roles: &[Role],
    section: &mut Section,
) -> Result<(), LinkError> {
    let user = patient.user();
    let has_field_ttls = !is_unknown(&patient.ask("HPTTL").await?);
    let (duties, is_in_cluster) = (patient.duties, patient.is_in_cluster());
    let applies = |need: &&Need| {
        let has_role = if need.role == Role::App { duties.apps } else { duties.sidecar };
        has_role
            && roles.contains(&need.role)
            && match need.when {
                When::Always => true,
                When::FieldTtls => has_field_ttls,
                When::Cluster => is_in_cluster,
                When::CacheKeys | When::Events => need.when.is_asked_for(settings),
            }
    };
    let needs: Vec<_> = NEEDS.iter().filter(applies).collect();
    let (mut has_all, mut for_own_user) = (true, Vec::new());
    for &need in &needs {
        let Need { role, feature, otherwise, .. } = *need;
        let Lack { mut rules, commands } = Lack::of(need, patient, settings).await?;
        has_all &= rules.is_empty() && commands.is_empty();
        let is_grave = need.is_vital(settings);
        if !commands.is_empty() {
            let text = format!("{feature}: Redis has no {}, so {otherwise}.", commands.join(", "));
            let fix = "Remove the rename-command from redis.conf, if the server is yours.";
            section.add(Finding::advice(TOPIC, text, fix).grave_if(is_grave));
        }
        if role == Role::App {
            rules.retain(|rule| rule != TRACKING);
            let patterns: Vec<_> = rules.extract_if(.., |rule| !rule.starts_with('+')).collect();
            if !patterns.is_empty() {
                section.add(narrow_by_hand(need, &user, &patterns));
            }
        }
        if rules.is_empty() {
            continue;
        }
        if role != Role::App && duties.apps {
            for_own_user.push(need);
            continue;
        }
        let text = format!("{feature}: {user} lacks rights, so {otherwise}.");
        section.add(Finding::advice(TOPIC, text, set_user(&user, rules)).grave_if(is_grave));
    }
    if !for_own_user.is_empty() {
        section.add(own_user(&user, &for_own_user, &needs, settings));
    }
    if has_all {
        let whom = match (duties.apps && roles.contains(&Role::App), duties.sidecar) {
            (true, true) => "the sidecar and for apps",
            (true, false) => "an app",
            (false, _) => "the sidecar",
        };
        section.add(Finding::ok(TOPIC, format!("{user} has every right needed for {whom}.")));
    }
    Ok(())
}

/// Only the operator knows which keys are this user's.
fn narrow_by_hand(need: &Need, user: &str, patterns: &[String]) -> Finding {
    let Need { feature, otherwise, .. } = need;
    Finding::advice(
        TOPIC,
        format!("{feature}: where {user} may not use {}, {otherwise}.", patterns.join(" ")),
        "In full, these reach other users' data. Narrow them to this user's keys, as \
         docs/access.md shows, or leave them out.",
    )
}

/// The new user stays off until it is given a password, so pasting this lets nobody in.
fn own_user(user: &str, lacking: &[&Need], needs: &[&Need], settings: &Settings) -> Finding {
    let own = needs.iter().filter(|need| need.role != Role::App);
    let rules = own.flat_map(|need| need.rules.split_whitespace()).flat_map(|rule| match rule {
        CACHE_KEYS => cache_patterns(settings).map(|(rule, _)| rule).collect(),
        _ => vec![rule.to_owned()],
    });
    let features: Vec<_> = lacking.iter().map(|need| need.feature).collect();
    let text = format!(
        "{user} lacks the sidecar's own rights for: {}. Apps must not have those, so give the \
         sidecar a user of its own.",
        features.join("; ")
    );
    Finding::advice(TOPIC, text, set_user(OWN_USER, rules))
        .remark(format!(
            "Turn {OWN_USER} on with a password, and put it in the sidecar's URL and in no app's. \
             If {user} is only for one of the two already, pass --role sidecar or --role app."
        ))
        .grave_if(lacking.iter().any(|need| need.is_vital(settings)))
}

pub(super) fn set_user(user: &str, rules: impl IntoIterator<Item = String>) -> String {
    let mut rules: IndexSet<_> = rules.into_iter().collect();
    // Redis refuses any key pattern after this one.
    if rules.contains("~*") {
        rules.retain(|rule| rule == "~*" || !rule.starts_with('~'));
    }
    let rules: Vec<_> = rules.iter().map(|rule| quoted(rule)).collect();
    format!("ACL SETUSER {} {}", quoted(user), rules.join(" "))
}

/// As redis-cli reads it.
fn quoted(word: &str) -> String {
    match word.contains(['"', '\'', '\\', ' ']) {
        true => format!("\"{}\"", word.as_bytes().escape_ascii()),
        false => word.to_owned(),
    }
}

//! Each thing that the doctor looks at, and what it says of it.

use std::time::Duration;

use redis::InfoDict;
use tokio::time::Instant;

use super::{
    Exposed, check_exposure,
    exposure::public_listener,
    grants::{TRACKING, rights, set_user},
    patient::Patient,
    report::{Finding, Section},
    rights::Role,
    trial::{is_unknown, refusal},
};
use crate::{
    config::{Address, Settings},
    resp::Frame,
    upstream::{LinkError, SLOTS},
};

const OLDEST_VERSION: u32 = 7;
const ROUND_TRIPS: usize = 9;
/// More than this suggests that Redis is in another region, or overloaded.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(10);
const MIB: f64 = (1 << 20) as f64;

type Checked<T = Finding> = Result<T, LinkError>;

pub(super) async fn listeners(settings: &Settings) -> Finding {
    const TOPIC: &str = "Listeners";
    match (check_exposure(settings).await, public_listener(settings)) {
        (Err(exposed), _) => {
            let text = format!("Nearside will not start: {}.", exposed.danger());
            Finding::fault(TOPIC, text, format!("{}.", Exposed::FIX))
        }
        (_, None) => Finding::ok(TOPIC, "Only this host can connect."),
        (_, Some(address)) if settings.protected_mode => {
            Finding::ok(TOPIC, format!("Other hosts can connect to {address}, with a password."))
        }
        (_, Some(address)) => Finding::ok(
            TOPIC,
            format!("Other hosts can connect to {address}. Protected mode is off."),
        ),
    }
}

/// Gives the primaries, or none if there is no cluster or it does not name them.
pub(super) async fn cluster(patient: &mut Patient, section: &mut Section) -> Checked<Vec<Address>> {
    const TOPIC: &str = "Cluster";
    if !patient.is_in_cluster() {
        return Ok(Vec::new());
    }
    let ranges = match patient.view().await {
        Err(LinkError::Refused(_)) => {
            let text = "Only this node was examined, since it refuses CLUSTER SLOTS.";
            let fix = "Give the doctor each primary's URL in turn, or a user that may ask.";
            section.add(Finding::advice(TOPIC, text, fix));
            return Ok(Vec::new());
        }
        view => view?.ranges,
    };
    let unowned = SLOTS.saturating_sub(ranges.iter().map(|(slots, _)| slots.len()).sum());
    let primaries: indexmap::IndexSet<_> = ranges.into_iter().map(|(_, owner)| owner).collect();
    section.add(match unowned {
        0 => {
            Finding::ok(TOPIC, format!("Every slot has an owner. Primaries: {}.", primaries.len()))
        }
        _ => Finding::fault(
            TOPIC,
            format!("{unowned} of {SLOTS} slots have no owner."),
            "redis-cli --cluster fix HOST:PORT",
        ),
    });
    Ok(primaries.into_iter().collect())
}

pub(super) async fn primary(
    patient: &mut Patient,
    settings: &Settings,
    section: &mut Section,
) -> Checked<()> {
    if !basics(patient, section).await? {
        return Ok(());
    }
    if patient.duties.apps {
        section.add(tracking(patient).await?);
    }
    if patient.duties.sidecar {
        section.add(memory(patient, settings).await?);
        section.add(keyspace_events(patient).await?);
    }
    rights(patient, settings, &[Role::Sidecar, Role::App], section).await
}

pub(super) async fn lock_node(
    patient: &mut Patient,
    settings: &Settings,
    section: &mut Section,
) -> Checked<()> {
    if !basics(patient, section).await? {
        return Ok(());
    }
    rights(patient, settings, &[Role::LockNode], section).await
}

/// Tells whether the server holds data, without which no other check means anything.
async fn basics(patient: &mut Patient, section: &mut Section) -> Checked<bool> {
    section.add(server(patient).await?);
    if patient.says("mode") == "sentinel" {
        return Ok(false);
    }
    section.add(round_trip(patient).await?);
    Ok(true)
}

async fn server(patient: &mut Patient) -> Checked {
    const TOPIC: &str = "Version";
    let state = patient.ask("PING").await?;
    if Frame(&state).is_error() && refusal(&state).is_none() && !is_unknown(&state) {
        return Err(LinkError::Refused(state));
    }
    let version = patient.says("version");
    let name = format!("{} {version}", patient.says("server"));
    let major = version.split('.').next().and_then(|major| major.parse().ok());
    Ok(if patient.says("mode") == "sentinel" {
        let fix = "Name the primary that it watches: redis+sentinel://host:port/NAME";
        Finding::fault(TOPIC, format!("{name} is a sentinel, and holds no data."), fix)
    } else if major < Some(OLDEST_VERSION) {
        let fix = format!("Upgrade to Redis {OLDEST_VERSION}.0 or later, or to Valkey.");
        Finding::fault(TOPIC, format!("{name} is too old."), fix)
    } else if patient.says("role") != "master" {
        let text = format!("{name}, a replica: it refuses writes, and its reads may lag.");
        Finding::advice(TOPIC, text, "Put the primary in the URL.")
    } else {
        Finding::ok(TOPIC, name)
    })
}

async fn round_trip(patient: &mut Patient) -> Checked {
    const TOPIC: &str = "Round trip";
    let mut times = [Duration::ZERO; ROUND_TRIPS];
    for time in &mut times {
        let sent = Instant::now();
        patient.ask("HELLO").await?;
        *time = sent.elapsed();
    }
    times.sort_unstable();
    let median = times[ROUND_TRIPS / 2];
    let text = format!("{:.2} ms, which each miss and write takes.", median.as_secs_f64() * 1e3);
    Ok(match median > SLOW_ROUND_TRIP {
        true => Finding::advice(TOPIC, text, "Run Redis nearer to the apps, and check its load."),
        false => Finding::ok(TOPIC, text),
    })
}

async fn tracking(patient: &Patient) -> Checked {
    const TOPIC: &str = "Tracking";
    let reply = patient.ask_apart(&["HELLO 3", "CLIENT TRACKING ON OPTIN"]).await?;
    let user = patient.user();
    Ok(match Frame(&reply) {
        frame if !frame.is_error() => Finding::ok(
            TOPIC,
            "Redis accepts CLIENT TRACKING, which L1 needs. The audit can show that changes arrive.",
        ),
        _ if refusal(&reply).is_some() => {
            let text = format!("L1 is off for apps that log in as {user}.");
            let finding = Finding::fault(TOPIC, text, set_user(&user, [TRACKING.to_owned()]));
            match patient.duties.sidecar && user != "default" {
                true => {
                    finding.remark("If no app logs in as this user, pass --role sidecar instead.")
                }
                false => finding,
            }
        }
        frame => Finding::fault(
            TOPIC,
            format!("L1 is off, and every read is forwarded. Redis says: {}", frame.lossy_text()),
            "Remove `rename-command CLIENT` from redis.conf, or choose a plan with client-side caching.",
        ),
    })
}

async fn memory(patient: &mut Patient, settings: &Settings) -> Checked {
    const TOPIC: &str = "Memory";
    let info = InfoDict::new(&Frame(&patient.ask("INFO memory").await?).lossy_text());
    let Some(used) = info.get::<f64>("used_memory") else {
        let text = "Not known without INFO. Fills are shed only after an OOM error.";
        return Ok(Finding::advice(
            TOPIC,
            text,
            "Let the sidecar's user run INFO, as under Rights.",
        ));
    };
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    let maxmemory = info.get::<f64>("maxmemory").filter(|limit| *limit > 0.0);
    let (limit, name) = match (maxmemory, settings.admission.budget) {
        (Some(limit), _) => (limit, format!("maxmemory, {policy}")),
        (None, Some(budget)) => (budget as f64, "admission.budget".to_owned()),
        (None, None) => return Ok(no_limit(used, info.get("total_system_memory"))),
    };
    let text = format!("{:.1} of {:.1} MiB used ({name}).", used / MIB, limit / MIB);
    // Under an evicting policy, full is normal.
    let evicts = maxmemory.is_some() && policy != "noeviction";
    Ok(match !evicts && used > limit * settings.admission.high_mark {
        true => Finding::advice(
            TOPIC,
            format!("{text} Fills are shed, and writes fail at the limit."),
            "Raise the limit, or delete keys.",
        ),
        false => Finding::ok(TOPIC, text),
    })
}

fn no_limit(used: f64, host: Option<f64>) -> Finding {
    let text =
        format!("{:.1} MiB used, with no maxmemory, so no fill is shed to save Redis.", used / MIB);
    // A limit near what is used would refuse writes, or evict keys, as soon as it is pasted.
    match host.map(|host| host * 0.75).filter(|limit| *limit > used * 2.0) {
        Some(limit) => {
            Finding::advice("Memory", text, format!("CONFIG SET maxmemory {:.0}mb", limit / MIB))
                .remark(
                    "That is 3/4 of its host's memory. Use less if Redis shares the host or has a \
                     container's limit, or set admission.budget instead.",
                )
        }
        None => Finding::advice(
            "Memory",
            text,
            "Set maxmemory to what Redis's host can spare, or set admission.budget.",
        ),
    }
}

async fn keyspace_events(patient: &mut Patient) -> Checked {
    const TOPIC: &str = "GEO feed";
    let reply = patient.ask("CONFIG GET notify-keyspace-events").await?;
    let Some(flags) = Frame(&reply).items().nth(1).map(Frame::lossy_text) else {
        return Ok(Finding::advice(
            TOPIC,
            "Redis does not show notify-keyspace-events, so the sidecar will test it with a key of its own.",
            "If apps search geo sets, include KA in that setting, in redis.conf or the provider's console.",
        ));
    };
    let missing: String = "KA".chars().filter(|flag| !flags.contains(*flag)).collect();
    Ok(match missing.is_empty() {
        true => {
            Finding::ok(TOPIC, format!("notify-keyspace-events is {flags}, so writes patch tiles."))
        }
        false => Finding::advice(
            TOPIC,
            "Off, so a write to a geo set drops its tiles. Only GEO searches are affected.",
            format!("CONFIG SET notify-keyspace-events {flags}{missing}"),
        ),
    })
}

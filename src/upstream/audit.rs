//! Notices what Redis does not announce, such as SWAPDB or a changed ACL, in its command counts.

use parking_lot::Mutex;

use crate::{
    clock::Time,
    command::{Kind, TABLE},
};

pub(super) const COMMAND: &[&[u8]] = &[b"INFO", b"commandstats"];

/// One for each server, fed by whichever link has the right to INFO.
#[derive(Debug, Default)]
pub(super) struct Audit {
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    counts: String,
    passed_at: Time,
}

impl Audit {
    /// Every unannounced change before this time has been dealt with.
    pub fn passed_at(&self) -> Time {
        self.state.lock().passed_at
    }

    /// Reads the reply to an INFO that was sent at `sent`, and tells whether it had counts.
    pub fn record(&self, info: &str, sent: Time, on_change: impl FnOnce()) -> bool {
        let Some(counts) = unannounced_counts(info) else { return false };
        let mut state = self.state.lock();
        if state.counts != counts {
            on_change();
        }
        *state = State { counts, passed_at: sent.max(state.passed_at) };
        true
    }
}

/// The time spent is kept with each count, since CONFIG RESETSTAT always leaves its own at one.
fn unannounced_counts(info: &str) -> Option<String> {
    let mut rows =
        info.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(':')).peekable();
    rows.peek()?;
    let unannounced = |name| {
        TABLE.iter().any(|command| command.kind == Kind::Unannounced && command.name == name)
    };
    let mut counts: Vec<_> = rows
        .filter(|(name, stats)| unannounced(*name) && !stats.starts_with("calls=0,"))
        .map(|(name, stats)| {
            format!("{name}:{}", stats.split(",usec_per_call").next().unwrap_or(stats))
        })
        .collect();
    counts.sort_unstable();
    Some(counts.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unannounced_command_that_ran_counts_as_a_change() {
        let audit = Audit::default();
        let changed = |info: &str| {
            let mut changed = false;
            assert!(audit.record(info, Time(1), || changed = true));
            changed
        };
        assert!(!changed("cmdstat_get:calls=1,usec=2,usec_per_call=2.00\r\n"));
        assert!(!changed("cmdstat_swapdb:calls=0,usec=0,usec_per_call=0.00,rejected_calls=1\r\n"));
        assert!(changed("cmdstat_swapdb:calls=1,usec=3,usec_per_call=3.00,rejected_calls=1\r\n"));
        assert!(!changed("cmdstat_swapdb:calls=1,usec=3,usec_per_call=3.00,rejected_calls=2\r\n"));
    }

    #[test]
    fn a_reply_without_counts_passes_no_audit() {
        let audit = Audit::default();
        assert!(!audit.record("# Commandstats\r\n", Time(5), || {}));
        assert_eq!(audit.passed_at(), Time(0));
    }
}

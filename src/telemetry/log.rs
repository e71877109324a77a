//! Logs go to standard error, one line for each event, and no statement can flood them.

use std::{fmt, io, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::{Event, Subscriber, callsite::Identifier};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use super::backlog::Backlog;
use crate::{
    clock::{AtomicTime, Time},
    config::LogFormat,
};

/// A statement may log this many lines at once, and then one for each [`REPEAT_AFTER`].
const BURST: u32 = 5;
const REPEAT_AFTER: Duration = Duration::from_secs(30);
/// Its lines answer an operator's signals, one for one.
const UNLIMITED: &str = "nearside::app";

pub fn init_logs(format: LogFormat) -> io::Result<()> {
    Backlog::start()?;
    let logs = tracing_subscriber::fmt().log_internal_errors(false).with_writer(|| Backlog);
    let line = tracing_subscriber::fmt::format().with_target(false);
    match format {
        LogFormat::Text => logs.event_format(Limited::new(line, format)).init(),
        LogFormat::Json => {
            logs.json().event_format(Limited::new(line.json().flatten_event(true), format)).init();
        }
    }
    Ok(())
}

/// Leaves out the lines beyond a statement's allowance, and counts them in its next line.
struct Limited<F> {
    line: F,
    format: LogFormat,
    statements: Mutex<HashMap<Identifier, Allowance>>,
}

impl<F> Limited<F> {
    fn new(line: F, format: LogFormat) -> Self {
        Self { line, format, statements: Mutex::default() }
    }
}

impl<S, N, F> FormatEvent<S, N> for Limited<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let statement = event.metadata();
        let allowed = match statement.target().starts_with(UNLIMITED) {
            true => Some(0),
            false => {
                self.statements.lock().entry(statement.callsite()).or_default().take(Time::now())
            }
        };
        let Some(suppressed) = allowed else { return Ok(()) };
        let mut line = String::new();
        self.line.format_event(context, Writer::new(&mut line), event)?;
        writeln!(writer, "{}", finish(line.trim_end(), self.format, suppressed))
    }
}

fn finish(line: &str, format: LogFormat, suppressed: u64) -> String {
    match (format, suppressed) {
        // A name or an error from elsewhere must not pass for a line of its own.
        (LogFormat::Text, 0) => line.replace(char::is_control, " "),
        (LogFormat::Text, _) => format!("{} suppressed={suppressed}", finish(line, format, 0)),
        (LogFormat::Json, 0) => line.to_owned(),
        (LogFormat::Json, _) => {
            format!("{},\"suppressed\":{suppressed}}}", line.strip_suffix('}').unwrap_or(line))
        }
    }
}

#[derive(Default)]
struct Allowance {
    /// When it will have its whole burst again.
    whole_at: Time,
    suppressed: u64,
}

impl Allowance {
    /// If a line may be logged: how many were not, since the last.
    fn take(&mut self, now: Time) -> Option<u64> {
        let whole_at = self.whole_at.max(now) + REPEAT_AFTER;
        if whole_at.since(now) > REPEAT_AFTER * BURST {
            self.suppressed += 1;
            return None;
        }
        self.whole_at = whole_at;
        Some(std::mem::take(&mut self.suppressed))
    }
}

/// Keeps one kind of log line from flooding the log.
#[derive(Debug, Default)]
pub struct Throttle {
    quiet_until: AtomicTime,
}

impl Throttle {
    pub fn allows(&self, now: Time) -> bool {
        self.allows_until(now, now + REPEAT_AFTER)
    }

    pub fn allows_once(&self) -> bool {
        self.allows_until(Time::default(), Time::NEVER)
    }

    fn allows_until(&self, now: Time, next: Time) -> bool {
        let allowed = now >= self.quiet_until.get();
        if allowed {
            self.quiet_until.set(next);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_burst_and_then_a_line_now_and_then_with_a_count() {
        let mut allowance = Allowance::default();
        let mut lines = |seconds: std::ops::Range<u64>| -> Vec<_> {
            seconds.filter_map(|at| Some((at, allowance.take(Time(at * 1000))?))).collect()
        };
        assert_eq!(lines(0..70), [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (30, 25), (60, 29)]);
        assert_eq!(lines(999..1010), [(999, 9), (1000, 0), (1001, 0), (1002, 0), (1003, 0)]);
    }

    #[test]
    fn the_count_is_a_field_in_either_format_and_text_stays_on_one_line() {
        assert_eq!(
            finish("WARN user=a\nINFO", LogFormat::Text, 3),
            "WARN user=a INFO suppressed=3"
        );
        assert_eq!(finish(r#"{"a":{}}"#, LogFormat::Json, 3), r#"{"a":{},"suppressed":3}"#);
    }
}

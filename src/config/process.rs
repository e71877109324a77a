//! Top-level settings of the process itself.

use std::cell::RefCell;
use std::time::Duration;

use clap::Parser;

use super::section::{Overrides, Section};
use super::{Cli, ConfigError, Invalid, Settings, values};

/// Docker kills a container ten seconds after asking it to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct ProcessSettings {
    pub log_format: LogFormat,
    /// From SIGTERM to the exit, at most.
    pub shutdown_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line.
    Json,
}

impl ProcessSettings {
    pub(super) fn read(top: &mut Section) -> Result<Self, ConfigError> {
        let log_format = top.get("log_format", log_format)?.unwrap_or_default();
        let shutdown_timeout = top.get("shutdown_timeout", values::duration)?;
        Ok(Self { log_format, shutdown_timeout: shutdown_timeout.unwrap_or(SHUTDOWN_TIMEOUT) })
    }
}

fn log_format(text: &str) -> Result<LogFormat, Invalid> {
    match text.trim().to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err(Invalid("expected text or json")),
    }
}

impl Settings {
    /// The `NEARSIDE_*` variables that name no setting. They are no error, since a newer version's
    /// variable must not stop a rollback.
    pub fn unknown_variables() -> Vec<String> {
        // Kubernetes sets these in every pod, if a Service is named `nearside`.
        let is_service_link = |name: &str| name.contains("_SERVICE_") || name.contains("_PORT");
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let ours = names.filter(|name| name.to_ascii_uppercase().starts_with("NEARSIDE_"));
        let unknown = RefCell::new(ours.filter(|name| !is_service_link(name)).collect::<Vec<_>>());
        let strike_out = |asked: &str| {
            unknown.borrow_mut().retain(|name| name != asked);
            (asked == "NEARSIDE_UPSTREAM").then(|| "redis://unused".into())
        };
        // With only the required setting given, every variable is asked for.
        let overrides = Overrides { cli: &Cli::parse_from(["nearside"]), env: &strike_out };
        let _ = overrides.file().and_then(|file| Self::read(&file, overrides));
        unknown.into_inner()
    }
}

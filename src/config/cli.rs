//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{CommandFactory, ValueHint};

use super::file::File;
use super::section::Overrides;
use super::{ConfigError, Settings, listen};

/// A Redis-protocol caching sidecar with a coherent in-process L1.
//
// Flags stay text here, so that one parser serves flags, variables and the file, and because
// clap's own errors would repeat a value with its password. For the same reason there is no Debug.
#[derive(clap::Parser)]
#[command(name = "nearside", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Subcommand>,

    /// The Redis to stand in front of: redis://[user:password@]host[:port], rediss:// for TLS,
    /// unix:///path or redis+sentinel://host:port,.../name
    #[arg(long, global = true, value_name = "URL")]
    upstream: Option<String>,

    /// Serve from memory, with no Redis. Nothing is saved
    #[arg(long, global = true, num_args = 0, default_missing_value = "true")]
    standalone: Option<String>,

    /// Where apps connect: IP:PORT or unix:PATH; repeatable [default: 127.0.0.1:6380]
    #[arg(long, global = true, value_name = "ADDR")]
    listen: Vec<String>,

    /// off lets other hosts in although Redis needs no password [default: on]
    #[arg(long, global = true, value_name = "on|off")]
    protected_mode: Option<String>,

    /// Where to serve the status page, /metrics, /healthz and /readyz [default: off]
    #[arg(long, global = true, value_name = "ADDR")]
    admin: Option<String>,

    /// A TOML file of settings; none is read unless it is named
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Memory for L1, overhead included [default: 256MiB, or half a container's limit if less]
    #[arg(long, global = true, value_name = "SIZE")]
    l1_size: Option<String>,

    /// The longest that a reply stays in L1 [default: 60s]
    #[arg(long, global = true, value_name = "DURATION")]
    l1_ttl: Option<String>,

    /// ordered, or strict for linearizable reads [default: ordered]
    #[arg(long, global = true, value_name = "MODE")]
    consistency: Option<String>,

    /// Keys that can be recomputed, and so get leases: 'cache:*,page:*' [default: none]
    #[arg(long, global = true, value_name = "GLOB,...")]
    cache_keys: Vec<String>,

    /// Independent Redis servers that hold the leases' locks [default: the upstream]
    #[arg(long, global = true, value_name = "URL,...")]
    redlock: Vec<String>,

    /// Worker threads [default: the CPUs allowed, at most 4]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<String>,

    /// text, or json for one object a line [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<String>,

    /// Caught here because clap would print it, and it is usually a URL that lacks its flag.
    #[arg(hide = true, global = true)]
    pub(super) stray: Vec<String>,
}

const AFTER_HELP: &str = "\
Examples:
  Stand in front of a Redis; apps then connect to 127.0.0.1:6380
    nearside --upstream redis://127.0.0.1:6379
  Also stop stampedes on keys that can be recomputed, and serve the status page
    nearside --upstream redis://127.0.0.1:6379 --cache-keys 'cache:*' --admin 127.0.0.1:9380
  See whether a Redis is ready for it
    nearside doctor --upstream redis://127.0.0.1:6379
  Validate a file before a start or a reload
    nearside check --config sidecar.toml

Each setting has a variable, such as NEARSIDE_L1_SIZE for --l1-size, and NEARSIDE_CONFIG_TEXT can
hold a whole file. A flag beats its variable, which beats the file.

SIGHUP reloads the settings. SIGTERM finishes the requests in flight and exits.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Subcommand)]
pub enum Subcommand {
    /// Validate the settings and print the main ones, connecting to nothing
    Check,
    /// Examine Redis without changing it, and say how to fix what does not work
    #[command(after_help = "Example:\n  nearside doctor --upstream redis://127.0.0.1:6379")]
    Doctor {
        /// Who logs in as the URL's user [default: sidecar for the user nearside, or else both]
        #[arg(long, ignore_case = true)]
        role: Option<UserRole>,
    },
    /// Exit with 0 if the sidecar at the admin address is alive; for container health checks
    Health,
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(nearside completions bash)")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum UserRole {
    /// Only apps
    App,
    /// Only the sidecar, so fixes may give it the sidecar's keys
    Sidecar,
}

impl Overrides<'_> {
    /// The file that a flag or a variable names, or a variable's text in its place.
    pub(super) fn file(&self) -> Result<File, ConfigError> {
        const TEXT: &str = "NEARSIDE_CONFIG_TEXT";
        let path = self.cli.config.clone().or(self.variable("NEARSIDE_CONFIG").map(PathBuf::from));
        match (path, self.variable(TEXT).map(|text| text.into_string())) {
            (Some(_), Some(_)) => Err(ConfigError::at(TEXT, "cannot be used together with a file")),
            (Some(path), None) => File::read(&path),
            (None, Some(Ok(text))) => Ok(File::new(TEXT.into(), &text)),
            (None, Some(Err(_))) => Err(ConfigError::at(TEXT, "must be UTF-8")),
            (None, None) => Ok(File::default()),
        }
    }
}

impl Cli {
    /// The command line, with what a shell should offer after each flag.
    pub fn for_completion() -> clap::Command {
        Self::command().mut_args(|flag| match flag.get_id().as_str() {
            "consistency" => flag.value_parser(["ordered", "strict"]),
            "protected_mode" => flag.value_parser(["on", "off"]),
            "log_format" => flag.value_parser(["text", "json"]),
            "config" | "standalone" | "stray" => flag,
            _ => flag.value_hint(ValueHint::Other),
        })
    }

    /// A health check does not see the sidecar's flags, so a flag or a variable of its own is enough.
    pub fn admin_address(&self) -> Result<SocketAddr, ConfigError> {
        let variable = || std::env::var("NEARSIDE_ADMIN").ok().filter(|text| !text.is_empty());
        let admin = match self.admin.clone().or_else(variable) {
            Some(text) => listen::admin(&text).map_err(|why| ConfigError::at("admin", why))?,
            None => Settings::load(self).ok().and_then(|settings| settings.admin),
        };
        admin.ok_or(ConfigError::at("admin is required", "pass --admin, or set NEARSIDE_ADMIN"))
    }

    /// What was given for a setting, named as in the file.
    pub(super) fn values(&self, setting: &str) -> &[String] {
        match setting {
            "upstream" => self.upstream.as_slice(),
            "standalone" => self.standalone.as_slice(),
            "listen" => &self.listen,
            "protected_mode" => self.protected_mode.as_slice(),
            "admin" => self.admin.as_slice(),
            "l1.size" => self.l1_size.as_slice(),
            "l1.ttl" => self.l1_ttl.as_slice(),
            "consistency" => self.consistency.as_slice(),
            "cache_keys" => &self.cache_keys,
            "redlock" => &self.redlock,
            "threads" => self.threads.as_slice(),
            "log_format" => self.log_format.as_slice(),
            _ => &[],
        }
    }
}

//! The command line.

/// A Redis-protocol caching sidecar with a coherent in-process L1.
//
// Flags stay text here, so that one parser serves flags, variables and the file, and because
// clap's own errors would repeat a value with its password. For the same reason there is no Debug.
#[derive(clap::Parser)]
#[command(name = "nearside", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Subcommand>,

    /// The Redis to stand in front of: redis://[user:password@]host[:port] or unix:///path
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

    /// Where to serve HTTP /metrics [default: off]
    #[arg(long, global = true, value_name = "ADDR")]
    admin: Option<String>,

    /// A TOML file of settings; none is read unless it is named
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<std::path::PathBuf>,

    /// Memory for L1, overhead included [default: 256MiB]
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

    /// Caught here because clap would print it, and it is usually a URL that lacks its flag.
    #[arg(hide = true, global = true)]
    pub(super) stray: Vec<String>,
}

const AFTER_HELP: &str = "\
Each flag has a variable, such as NEARSIDE_L1_SIZE for --l1-size.
A flag beats its variable, which beats the file.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Subcommand)]
pub enum Subcommand {
    /// Validate and print the settings, connecting to nothing
    Check,
}

impl Cli {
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
            _ => &[],
        }
    }
}

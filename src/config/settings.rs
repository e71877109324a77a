//! The settings in effect, and the top level of the file.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::str::FromStr;
use std::{env, fmt, thread};

use super::file::File;
use super::login::Login;
use super::section::{Overrides, Section};
use super::{
    Address, AdmissionSettings, Cli, ClusterSettings, ConfigError, EventsSettings, GeoSettings,
    Invalid, L1Settings, Limits, ListenAddr, ListenTls, ProcessSettings, Rule, Rules,
    StatusSettings, TlsSettings, Upstream, cgroup, listen, values,
};

const MOST_DEFAULT_THREADS: usize = 4;
const STANDALONE_SIZE: usize = 256 << 20;

/// `Debug` prints every setting and hides secrets.
#[derive(Clone, Debug)]
pub struct Settings {
    pub upstream: Upstream,
    /// Never empty.
    pub listen: Vec<ListenAddr>,
    /// Keeps other hosts out while Redis needs no password.
    pub protected_mode: bool,
    pub admin: Option<SocketAddr>,
    pub tls: TlsSettings,
    pub listen_tls: Option<ListenTls>,
    pub l1: L1Settings,
    pub geo: GeoSettings,
    pub consistency: Consistency,
    pub threads: usize,
    pub process: ProcessSettings,
    pub status: StatusSettings,
    pub cluster: ClusterSettings,
    pub limits: Limits,
    pub admission: AdmissionSettings,
    pub rules: Rules,
    /// Independent lock nodes. With none, the upstream holds the locks.
    pub redlock: Vec<Upstream>,
    pub events: Vec<EventsSettings>,
}

impl Settings {
    /// Combines the flags, this process's environment and the file that either of them names.
    pub fn load(cli: &Cli) -> Result<Self, ConfigError> {
        if !cli.stray.is_empty() {
            return Err(ConfigError::at(
                "unexpected argument",
                "a URL goes after --upstream and a file after --config; see --help",
            ));
        }
        let env = &|name: &str| env::var_os(name);
        let overrides = Overrides { cli, env };
        Self::read(&overrides.file()?, overrides)
    }

    pub(super) fn read(file: &File, overrides: Overrides) -> Result<Self, ConfigError> {
        let table = file.parse()?;
        let mut top = Section::top(file, &table, overrides);
        let mut upstream = top.get("upstream", Upstream::from_str)?;
        let listen = top.list("listen", ListenAddr::from_str)?;
        let protected_mode = top.get("protected_mode", values::switch)?;
        let admin = top.get("admin", listen::admin)?;
        let consistency = top.get("consistency", Consistency::from_str)?;
        let threads = top.get("threads", threads)?;
        let process = ProcessSettings::read(&mut top)?;
        let status = StatusSettings::read(top.table("status")?)?;
        let cluster = ClusterSettings::read(top.table("cluster")?)?;
        let l1 = L1Settings::read(top.table("l1")?)?;
        let geo = GeoSettings::read(top.table("geo")?)?;
        let limits = Limits::read(top.table("limits")?)?;
        let admission = AdmissionSettings::read(top.table("admission")?)?;
        let mut rules = Rules::read(top.tables("rule")?)?;
        let cache_keys = top.list("cache_keys", Rule::for_cache_keys)?;
        cache_keys.into_iter().flatten().flatten().for_each(|rule| rules.push(rule));
        let redlock = top.list("redlock", |urls| {
            urls.split(',').map(Upstream::from_str).collect::<Result<Vec<_>, _>>()
        })?;
        let mut redlock: Vec<_> = redlock.into_iter().flatten().flatten().collect();
        if redlock.iter().map(|node| &node.address).collect::<HashSet<_>>().len() < redlock.len() {
            return Err(top.error("redlock", "names a node twice, which would give it two votes"));
        }
        Login::UPSTREAM.read_into(&mut top, upstream.iter_mut().map(|one| &mut one.credentials))?;
        if redlock.iter().any(|node| matches!(node.address, Address::Sentinel(_))) {
            return Err(
                top.error("redlock", "takes single servers, since a failover can lose a lock")
            );
        }
        let sentinels = upstream.iter_mut().filter_map(|one| match &mut one.address {
            Address::Sentinel(sentinels) => Some(&mut sentinels.credentials),
            _ => None,
        });
        Login::SENTINEL.read_into(&mut top, sentinels)?;
        Login::REDLOCK.read_into(&mut top, redlock.iter_mut().map(|one| &mut one.credentials))?;
        let uses_tls = upstream.iter().chain(&redlock).any(|server| server.uses_tls);
        let tls = TlsSettings::read(top.table("tls")?, uses_tls)?;
        let listen_tls = ListenTls::read(top.table("listen_tls")?)?;
        let events = EventsSettings::read_all(top.tables("events")?, &rules)?;
        if !events.is_empty() && !cfg!(feature = "kafka") {
            return Err(top.error("events", "needs a build with the Cargo feature kafka"));
        }
        let standalone = top.get("standalone", values::switch)?.unwrap_or(false);
        let size = top.get("standalone_size", values::size)?;
        let size = size.unwrap_or_else(|| cgroup::fit(STANDALONE_SIZE, 4));
        // Before anything is called missing, since it may only be misspelt.
        top.finish()?;

        if standalone && (upstream.is_some() || !redlock.is_empty()) {
            return Err(
                top.error("standalone", "uses no Redis, so upstream and redlock must not be set")
            );
        }
        let in_process = standalone.then_some(Upstream {
            address: Address::Standalone { size },
            uses_tls: false,
            credentials: None,
        });
        let upstream = upstream.or(in_process).ok_or(ConfigError::at(
            "upstream is required",
            "pass --upstream redis://127.0.0.1:6379, or set it in NEARSIDE_UPSTREAM or a --config file",
        ))?;
        let listen = listen.unwrap_or_else(|| vec![ListenAddr::default()]);
        if listen.is_empty() {
            return Err(top.error("listen", "needs at least one address"));
        }
        if listen.iter().any(|own| is_same(own, &upstream.address)) {
            return Err(top.error("upstream", "is the address that the sidecar listens on"));
        }

        Ok(Self {
            upstream,
            listen,
            protected_mode: protected_mode.unwrap_or(true),
            admin: admin.flatten(),
            tls,
            listen_tls,
            l1,
            geo,
            consistency: consistency.unwrap_or_default(),
            threads: threads.unwrap_or_else(default_threads),
            process,
            status,
            cluster,
            limits,
            admission,
            rules,
            redlock,
            events,
        })
    }
}

fn is_same(own: &ListenAddr, upstream: &Address) -> bool {
    match (own, upstream) {
        (ListenAddr::Unix(own), Address::Unix(path)) => own == path,
        (ListenAddr::Tcp(own), Address::Tcp { .. }) => {
            listen::socket_addr(&upstream.to_string()) == Some(*own)
        }
        _ => false,
    }
}

fn threads(text: &str) -> Result<usize, Invalid> {
    match values::count(text) {
        Ok(threads @ ..=256) => Ok(threads),
        _ => Err(Invalid("expected a whole number from 1 to 256")),
    }
}

fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MOST_DEFAULT_THREADS))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consistency {
    /// A hit is answered at once, and sees every write that came before a reply already delivered.
    #[default]
    Ordered,
    /// A hit waits for a PING sent after the read arrived, which makes reads linearizable.
    Strict,
}

impl FromStr for Consistency {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "ordered" => Ok(Self::Ordered),
            "strict" => Ok(Self::Strict),
            _ => Err(Invalid("expected ordered or strict")),
        }
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ordered => "ordered",
            Self::Strict => "strict",
        })
    }
}

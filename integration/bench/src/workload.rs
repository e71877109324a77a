//! What a row asks of its peers: the data, the traffic and the arrangement of servers.

use std::time::Duration;

use crate::load::Stream;

pub struct Workload {
    /// Played straight to each peer's Redis before anything else.
    pub data: Stream,
    /// The first is the one compared. The others run alongside and are reported under it.
    pub streams: Vec<Stream>,
    pub warm: Warm,
    /// How long traffic runs, if that is how it warms up.
    pub warm_for: Duration,
    pub layout: Layout,
    /// What the floor answers to every request.
    pub typical_reply: Vec<u8>,
    /// GEO searches whose replies are compared with Redis's own after each run.
    pub audit: Vec<String>,
}

impl Workload {
    pub fn new(data: Stream, traffic: Stream) -> Self {
        Self {
            data,
            streams: vec![traffic],
            warm: Warm::Nothing,
            warm_for: Duration::from_millis(1500),
            layout: Layout::default(),
            typical_reply: Vec::new(),
            audit: Vec::new(),
        }
    }

    /// Changes the stream that is compared.
    pub fn with_traffic(mut self, change: impl FnOnce(&mut Stream)) -> Self {
        change(&mut self.streams[0]);
        self
    }

    pub fn with_layout(mut self, change: impl FnOnce(&mut Layout)) -> Self {
        change(&mut self.layout);
        self
    }

    /// Lets the sidecar have this many keys tracked, if its default would not.
    pub fn tracking(self, keys: usize) -> Self {
        const DEFAULT: usize = 500_000;
        let config = (keys > DEFAULT).then(|| format!("[l1]\ntracked_keys = {keys}"));
        self.with_layout(|layout| layout.config = config)
    }

    pub fn alongside(mut self, streams: impl IntoIterator<Item = Stream>) -> Self {
        self.streams.extend(streams);
        self
    }
}

/// How L1 reaches its steady state, in each sidecar and for each user.
pub enum Warm {
    Nothing,
    /// These reads, one for each key, are repeated until they hit.
    Sweep(Stream),
    /// The row's own traffic runs for a while.
    Traffic,
    /// The same, deeply pipelined, so that it fills L1.
    Pipelined,
    /// Each run gets new servers, and is measured from its first request.
    Cold,
}

/// What stands behind Nearside. The other peers always have one plain Redis.
#[derive(Clone, Copy, PartialEq)]
pub enum Upstream {
    Plain,
    /// Three primaries, all on the server's core.
    Cluster,
    Tls,
}

#[derive(Clone)]
pub struct Layout {
    pub upstream: Upstream,
    pub sidecars: usize,
    /// Beyond the defaults and `--admin`.
    pub sidecar_flags: &'static [&'static str],
    /// The text of the sidecar's file of settings.
    pub config: Option<String>,
    /// Turns on `notify-keyspace-events KA` behind Nearside; the other peers have no use for it.
    pub change_feed: bool,
    /// Commands that prepare each peer's Redis.
    pub redis_setup: Vec<String>,
    /// Whether clients connect by Unix socket.
    pub unix: bool,
    /// Whether clients speak TLS.
    pub tls: bool,
    /// A round trip to Redis longer than loopback's.
    pub round_trip: Option<Duration>,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            upstream: Upstream::Plain,
            sidecars: 1,
            sidecar_flags: &[],
            config: None,
            change_feed: false,
            redis_setup: Vec::new(),
            unix: false,
            tls: false,
            round_trip: None,
        }
    }
}

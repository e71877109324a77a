//! Two identical servers, one of them behind a sidecar.

use harness::{Flavour, Protocol, Redis, RedisBuilder, Sidecar, SidecarBuilder, on_every_flavour};

use super::Pair;
use crate::support::nearside;

pub struct Twins {
    pub sidecar: Sidecar,
    /// The server behind the sidecar.
    pub behind: Redis,
    /// The server that says what is right.
    pub twin: Redis,
}

impl Twins {
    pub fn start(flavour: Flavour) -> Self {
        Self::with(Redis::builder(flavour), nearside())
    }

    /// `sidecar` is given its upstream here.
    pub fn with(server: RedisBuilder, sidecar: SidecarBuilder) -> Self {
        // A blocking command times out on the server's next tick.
        let server = server.args(["--hz", "200"]);
        let behind = server.clone().start();
        Self {
            sidecar: sidecar.upstream(behind.url()).start(),
            twin: server.start(),
            behind,
        }
    }

    /// A new client of the sidecar, and its double on the twin.
    pub fn pair(&self, protocol: Protocol) -> Pair {
        Pair::connect(self.sidecar.addr(), self.twin.addr(), protocol)
    }

    /// A new client that bypasses the sidecar, and its double on the twin.
    pub fn outsider(&self) -> Pair {
        Pair::connect(self.behind.addr(), self.twin.addr(), Protocol::Resp2)
    }
}

/// Runs `test` on new twins of every flavour, in each protocol.
pub fn in_every_setting(test: impl Fn(&Twins, Protocol)) {
    on_every_flavour(|flavour| {
        for protocol in Protocol::BOTH {
            println!("in {protocol:?}");
            test(&Twins::start(flavour), protocol);
        }
    });
}

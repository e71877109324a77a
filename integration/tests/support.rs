//! Starting the sidecar that Cargo built, and getting replies into its L1.

use harness::{Client, Flavour, Redis, Request, Sidecar, SidecarBuilder, Value, eventually_some};

/// The sidecar under test, with no upstream yet.
pub fn nearside() -> SidecarBuilder {
    Sidecar::builder(env!("CARGO_BIN_EXE_nearside"))
}

/// A sidecar with default settings in front of `url`.
pub fn sidecar(url: impl AsRef<str>) -> Sidecar {
    nearside().upstream(url).start()
}

/// A new server, and a sidecar with default settings in front of it.
pub fn stack(flavour: Flavour) -> (Redis, Sidecar) {
    let redis = Redis::start(flavour);
    let sidecar = sidecar(redis.url());
    (redis, sidecar)
}

/// Repeats `read` until L1 answers it, and returns that answer.
/// Nobody else may be getting hits from the same sidecar meanwhile.
#[track_caller]
pub fn warm(client: &mut Client, read: impl Request) -> Value {
    eventually_some("the read is a hit", || {
        let before = client.info("nearside").number("hits");
        let reply = client.call(&read);
        (client.info("nearside").number("hits") > before).then_some(reply)
    })
}

//! Three throwaway sentinels, over a primary and its replica.

use crate::{Flavour, Redis, RedisBuilder, eventually};

/// While they get to know each other. A busy machine must not make one distrust its clock either.
const HURRY: &str = "SENTINEL DEBUG info-period 100 publish-period 100 ask-period 100 \
                     tilt-trigger 60000";
/// A failover needs this: a replica is unfit after three INFO periods without news, and the other
/// sentinels demote a new primary again after four publish periods.
const CALM: &str = "SENTINEL DEBUG info-period 1000 publish-period 2000";

#[derive(Debug)]
pub struct Sentinels {
    pub sentinels: Vec<Redis>,
    /// The first primary, then its replica.
    pub servers: [Redis; 2],
}

impl Sentinels {
    pub const NAME: &str = "main";

    pub fn start(flavour: Flavour) -> Self {
        Self::of(Redis::builder(flavour), Redis::builder(flavour))
    }

    /// They start no failover by themselves until [`Self::grow_impatient`].
    pub fn of(server: RedisBuilder, sentinel: RedisBuilder) -> Self {
        let primary = server.clone().start();
        let (name, port) = (Self::NAME, primary.addr().port());
        let mut config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {name} 60000\n\
             sentinel failover-timeout {name} 3000\n"
        );
        let mut replica = server.replica_of(primary.addr());
        if let Some(password) = primary.password() {
            config += &format!("sentinel auth-pass {name} {password}\n");
            primary
                .client()
                .ok(["CONFIG", "SET", "masterauth", password]);
            replica = replica.args(["--masterauth", password]);
        }
        let servers = [primary, replica.start()];
        let sentinels = (0..3)
            .map(|_| sentinel.clone().sentinel(config.clone()).start())
            .collect();
        let group = Self { sentinels, servers };
        group.tell_all(HURRY);
        group.await_replica(1);
        group.tell_all(CALM);
        group
    }

    /// Waits until that server follows the other, and every sentinel knows it and its peers.
    pub fn await_replica(&self, server: usize) {
        let port = self.servers[server].addr().port().to_string();
        for sentinel in &self.sentinels {
            let list = |what| sentinel.client().call(["SENTINEL", what, Self::NAME]);
            eventually("the sentinels know everyone", || {
                let is_fit = |replica: &crate::Value| {
                    *replica.field("port") == port.as_str()
                        && *replica.field("flags") == "slave"
                        && *replica.field("master-link-status") == "ok"
                };
                list("SENTINELS").items().len() == 2 && list("REPLICAS").items().iter().any(is_fit)
            });
        }
        // A new replica gets no writes until it has first acknowledged its copy.
        let mut primary = self.servers[1 - server].client();
        eventually("writes reach the replica", || {
            primary.call("PUBLISH harness hello");
            primary.call("WAIT 1 100") == 1
        });
    }

    /// Names all three, with no password.
    pub fn url(&self) -> String {
        let addresses: Vec<_> = self
            .sentinels
            .iter()
            .map(|one| one.addr().to_string())
            .collect();
        let url = self.sentinels[0].url();
        let (scheme, _) = url.split_once(':').expect("a scheme");
        format!("{scheme}+sentinel://{}/{}", addresses.join(","), Self::NAME)
    }

    pub fn tell_all(&self, command: &str) {
        self.sentinels
            .iter()
            .for_each(|sentinel| sentinel.client().ok(command));
    }

    /// From now on a primary that does not answer is replaced.
    pub fn grow_impatient(&self) {
        self.tell_all(&format!(
            "SENTINEL SET {} down-after-milliseconds 400",
            Self::NAME
        ));
    }

    /// Has the last sentinel promote `server` while the primary lives, and waits until it says so.
    pub fn fail_over_to(&self, server: usize) {
        let mut leader = self.sentinels.last().expect("a sentinel").client();
        eventually("a failover starts", || {
            leader.call(["SENTINEL", "FAILOVER", Self::NAME]) == "OK"
        });
        let port = self.servers[server].addr().port().to_string();
        eventually("the sentinel names the new primary", || {
            let address = leader.call(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
            address.items()[1] == port.as_str()
        });
    }

    pub fn await_election(&self, server: usize) {
        eventually("the replica is elected", || {
            // The election closes every connection.
            let role = self.servers[server].client().try_call("ROLE");
            role.is_ok_and(|role| role.items()[0] == "master")
        });
    }
}

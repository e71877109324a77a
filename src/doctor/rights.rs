//! The ACL rules that each feature needs. The doctor checks these, and the manual is tested against them.

use crate::config::Settings;

/// Stands for the operator's own cache keys.
pub const CACHE_KEYS: &str = "~cache:*";
const L1: &str = "L1";

/// Whose credentials a feature uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The user in the upstream URL.
    Sidecar,
    /// The user that an app logs in as.
    App,
    /// The user in a lock node's URL.
    LockNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    /// The server has HPTTL. Others refuse to name it in a rule.
    FieldTtls,
    Cluster,
    CacheKeys,
    Events,
}

#[derive(Debug)]
pub struct Need {
    pub role: Role,
    pub when: When,
    pub feature: &'static str,
    /// Apart by spaces, as ACL SETUSER takes them.
    pub rules: &'static str,
    /// What happens without them.
    pub otherwise: &'static str,
}

pub const NEEDS: &[Need] = &[
    Need {
        role: Role::App,
        when: When::Always,
        feature: L1,
        rules: "+client|tracking +client|caching +pttl +hkeys +ping",
        otherwise: "reads are forwarded",
    },
    Need {
        role: Role::App,
        when: When::FieldTtls,
        feature: "Hashes in L1",
        rules: "+hpttl",
        otherwise: "reads of hashes are forwarded",
    },
    Need {
        role: Role::App,
        when: When::Always,
        feature: "Hot keys in Redis's LRU",
        rules: "+touch",
        otherwise: "Redis may evict keys that only L1 sees read",
    },
    Need {
        role: Role::App,
        when: When::Always,
        feature: "GEO tiles",
        rules: "+zcount +zrangebyscore +zscore +georadius_ro",
        otherwise: "searches are forwarded",
    },
    Need {
        role: Role::App,
        when: When::Always,
        feature: "Following the GEO feed",
        rules: "+subscribe +unsubscribe +publish +multi +exec &__keyspace@* &nearside:geo@*",
        otherwise: "a write drops its key's tiles",
    },
    Need {
        role: Role::App,
        when: When::CacheKeys,
        feature: "Checked fills",
        rules: "+multi +exec +eval +get +del +unlink +pexpire +copy +lrange +ltrim \
                ~nearside:fill:* ~nearside:stale:* ~nearside:trial*",
        otherwise: "a fill takes more round trips, and gets no TTL spread or stale copy",
    },
    Need {
        role: Role::App,
        when: When::Cluster,
        feature: "The GEO feed in a cluster",
        rules: "+ssubscribe +spublish +eval",
        otherwise: "a write drops its key's tiles",
    },
    Need {
        role: Role::App,
        when: When::Cluster,
        feature: "Slots that are moving",
        rules: "+asking",
        otherwise: "commands fail on keys that have moved, until their slot has too",
    },
    Need {
        role: Role::Sidecar,
        when: When::Always,
        feature: "Watching Redis",
        rules: "+info +ping",
        otherwise: "L1 entries live under a second, and memory is not watched",
    },
    Need {
        role: Role::Sidecar,
        when: When::Always,
        feature: "MGET from L1",
        rules: "+acl|getuser",
        otherwise: "an MGET of several keys is forwarded",
    },
    Need {
        role: Role::Sidecar,
        when: When::Always,
        feature: "Setting the GEO feed up",
        rules: "+config|get +time +get +set ~nearside:*",
        otherwise: "a write may drop its key's tiles",
    },
    Need {
        role: Role::Sidecar,
        when: When::CacheKeys,
        feature: "Leases and origins",
        rules: "+evalsha +script|load +get +set +del +unlink +pttl +pexpire +copy +select +acl|dryrun \
                ~nearside:* ~cache:*",
        otherwise: "one client of each sidecar recomputes a key, not one in the fleet, and fills are refused in an outage",
    },
    Need {
        role: Role::Sidecar,
        when: When::Events,
        feature: "Events",
        rules: "+client|tracking +scan +unlink +get +set +pexpire +hget +hset +hdel +select \
                ~nearside:* ~cache:*",
        otherwise: "events miss some searches, or wait and delete nothing",
    },
    Need {
        role: Role::Sidecar,
        when: When::Cluster,
        feature: "The slot map",
        rules: "+cluster|slots +cluster|shards +cluster|info",
        otherwise: "slots are learnt from redirects alone",
    },
    Need {
        role: Role::Sidecar,
        when: When::Cluster,
        feature: "Leases in moving slots",
        rules: "+asking",
        otherwise: "leases hold within each sidecar, and events wait, until the slot has moved",
    },
    Need {
        role: Role::LockNode,
        when: When::Always,
        feature: "Locks",
        rules: "+evalsha +script|load +get +set +del +pttl ~nearside:lock:*",
        otherwise: "this node casts no vote",
    },
];

impl Need {
    /// Whether its lack is a fault.
    pub(super) fn is_vital(&self, settings: &Settings) -> bool {
        match self.role {
            Role::App => self.feature == L1,
            Role::Sidecar => self.when.is_asked_for(settings),
            Role::LockNode => true,
        }
    }
}

impl When {
    /// Whether the settings ask for such a feature, so that its lack is a fault.
    pub(super) fn is_asked_for(self, settings: &Settings) -> bool {
        match self {
            Self::CacheKeys => settings.rules.iter().any(|rule| rule.cache.is_some()),
            Self::Events => !settings.events.is_empty(),
            Self::Always | Self::FieldTtls | Self::Cluster => false,
        }
    }
}

//! Finds out, while Redis can still be asked, which users may write every key of a rule. Only for
//! them does the sidecar act on a key before Redis has judged the request.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{CacheRule, Leases};
use crate::{
    control::{Call, ControlError, new_token},
    upstream::Link,
};

const ROUND: Duration = Duration::from_millis(100);
/// Each refusal is an entry in the ACL log.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);

impl CacheRule {
    /// The prefix alone, followed by each byte, and followed by a long random string. Only a
    /// pattern with `*` after the prefix allows them all.
    pub(super) fn sample_keys(&self) -> Vec<Vec<u8>> {
        let endings =
            (0..=u8::MAX).map(|byte| vec![byte]).chain([Vec::new(), new_token().repeat(8).into()]);
        endings.map(|ending| [&self.prefix[..], &ending].concat()).collect()
    }

    /// Unless Redis has said otherwise, the upstream URL's user may: the sidecar has no right to
    /// lend that this user lacks.
    pub(super) fn is_writable_by(&self, link: &Link) -> bool {
        link.may_write(&self.prefix).unwrap_or_else(|| link.is_sidecars_user())
    }
}

impl Leases {
    /// Runs for as long as the sidecar does.
    pub(super) async fn learn_writing_rights(&self) {
        if self.is_alone {
            return;
        }
        loop {
            sleep(ROUND).await;
            let shards = self.topology.shards();
            let is_reachable = |link: &Arc<Link>| {
                let mut own = shards.iter().filter(|shard| shard.node.id() == link.node_id());
                own.any(|shard| shard.node.health().is_closed() && !shard.control.is_down())
            };
            let mut is_refused = false;
            for link in self.topology.commons.peers.links().into_iter().filter(is_reachable) {
                for rule in self.rules.iter().flatten() {
                    let Some(era) = link.doubts_writing(&rule.prefix).filter(|_| !is_refused)
                    else {
                        continue;
                    };
                    match self.may_write_all(&link, rule).await {
                        Ok(may_write) => link.set_may_write(&rule.prefix, may_write, era),
                        Err(ControlError::Refused(cause)) if cause.contains("not found") => {
                            link.set_may_write(&rule.prefix, false, era)
                        }
                        Err(ControlError::Refused(cause))
                            if cause.starts_with("ERR") || cause.starts_with("NOPERM") =>
                        {
                            is_refused = true
                        }
                        Err(_) => {}
                    }
                }
            }
            if is_refused {
                self.topology.commons.peers.links().iter().for_each(|link| link.forget_writing());
                sleep(REST_AFTER_REFUSAL).await;
            }
        }
    }

    /// Dry runs write nothing, and leave no entry in the ACL log.
    async fn may_write_all(&self, link: &Link, rule: &CacheRule) -> Result<bool, ControlError> {
        let (keys, on_its_node) = (rule.sample_keys(), link.own_key("nearside:trial"));
        let dry_run = |name, keys: &[Vec<u8>]| {
            let call = Call::beside(&on_its_node, redis::cmd("ACL")).arg("DRYRUN").arg(link.user());
            keys.iter().fold(call.arg(name), |call, key| call.arg(&key[..]).arg(""))
        };
        if self.upstream.ask::<String>(dry_run("MSET", &keys)).await? == "OK" {
            return Ok(true);
        }
        let sets: Vec<_> = keys.chunks(1).map(|key| dry_run("SET", key)).collect();
        let verdicts = self.upstream.ask_all::<String>(0, &sets).await;
        verdicts.into_iter().try_fold(true, |so_far, verdict| Ok(verdict? == "OK" && so_far))
    }
}

//! Markers for writes that cannot handle them on their own link: those on a pinned link, and those
//! of a user with no right to scripts or to `nearside:*`. The control pool stands in.

use std::sync::Arc;

use bytes::Bytes;

use super::{Holder, Leases, Plan, Writes, names::Companion, scripts, table::Refill};
use crate::{clock::Time, control::Call, resp::Request, upstream::Link};

/// A larger command is not copied to Redis a second time just to have it judged.
const MAX_DRY_RUN: usize = 16 * 1024;

impl Leases {
    /// Whether the link's user may handle markers itself. Redis is asked once.
    pub async fn learn_rights(&self, link: &Link) -> bool {
        if let Some(known) = link.may_mark() {
            return known;
        }
        let (commands, count) = scripts::trial(&link.own_key("nearside:trial"));
        let Ok(replies) = link.ask(&commands, count).await else { return false };
        let may_mark = !scripts::is_trial_refused(&replies);
        link.set_may_mark(may_mark);
        if !may_mark && !self.is_alone && link.is_first_to_lack("EVAL") {
            tracing::warn!(
                user = %link.user_name(),
                "fills are not checked in their own transaction, and get no TTL spread or stale copy, \
                 since Redis refuses this user a script in MULTI on the keys nearside:*"
            );
        }
        may_mark
    }

    /// Without the markers there is nothing to void or to check: each sidecar then stands alone.
    pub fn can_stand_in(&self, key: &[u8]) -> bool {
        !self.is_alone && !self.topology.shard_of(key).control.is_down()
    }

    /// Voids these keys' leases in every sidecar.
    pub async fn void(&self, db: u32, keys: &[Bytes]) {
        let reachable = keys.iter().filter(|key| self.can_stand_in(key));
        let names: Vec<_> = reachable.map(|key| scripts::companions(key)).collect();
        self.upstream.unlink(db, &names).await;
    }

    /// Whether the key's marker still holds `generation`, unless Redis would not say.
    pub(super) async fn marker_stands(&self, refill: &Refill, generation: &str) -> Option<bool> {
        let call = Call::new("GET", Companion::Marker.of(&refill.key));
        let marker: Option<String> = self.upstream.ask_in(refill.db, call).await.ok()?;
        Some(marker.as_deref() == Some(generation))
    }

    /// Voids them in this sidecar's own ledger, which is all that a lease with no marker has.
    pub fn void_locally(&self, db: u32, keys: &[Bytes]) {
        let now = Time::now();
        keys.iter()
            .filter_map(|key| self.table.find(db, key))
            .for_each(|refill| refill.ledger(now).void());
    }

    /// The question of whether Redis would refuse `request` from the link's user.
    pub fn dry_run(link: &Link, request: &Request<'_>) -> Option<redis::Cmd> {
        let mut command = redis::cmd("ACL");
        command.arg("DRYRUN").arg(link.user());
        (request.raw().len() <= MAX_DRY_RUN).then(|| {
            request.args_from(0).for_each(|arg| _ = command.arg(arg));
            command
        })
    }

    /// A write that Redis will refuse must void nothing. If Redis will not say, it may well run.
    pub async fn is_refused(&self, key: &[u8], dry_run: redis::Cmd) -> bool {
        let verdict = self.upstream.ask::<String>(Call::beside(key, dry_run));
        self.can_stand_in(key) && verdict.await.is_ok_and(|verdict| verdict != "OK")
    }

    /// Learns of deletes through other sidecars, ahead of fills that cannot check for themselves.
    pub async fn read_markers(&self, db: u32, keys: &[Bytes]) {
        for refill in keys.iter().filter_map(|key| self.table.find(db, key)) {
            let Some(known) = refill.ledger(Time::now()).generation().cloned() else { continue };
            if self.marker_stands(&refill, &known).await == Some(false) {
                refill.ledger(Time::now()).void();
            }
        }
    }
}

impl Writes {
    /// The keys that are not [overwritten](Self::overwritten).
    pub fn filled(&self, holder: &Holder, db: u32) -> Vec<Bytes> {
        let overwritten: foldhash::HashSet<_> = self.overwritten(holder, db).into_iter().collect();
        self.keys
            .iter()
            .map(|written| written.key.clone())
            .filter(|key| !overwritten.contains(key))
            .collect()
    }
}

impl Plan {
    /// An unchecked fill has been stored. A delete may have come just before it, so look again.
    pub(super) fn check_afterwards(&self) {
        for fill in self.fills.iter().filter(|fill| !self.checks && !fill.verdict.dropped) {
            let Some(generation) = fill.verdict.generation.clone() else { continue };
            let (leases, refill) = (Arc::clone(&self.leases), Arc::clone(&fill.refill));
            // Ends by itself: each call on a pool has a timeout.
            tokio::spawn(async move {
                if leases.marker_stands(&refill, &generation).await == Some(false) {
                    let _ = leases
                        .upstream
                        .ask_in::<()>(refill.db, Call::new("DEL", &refill.key))
                        .await;
                }
            });
        }
    }
}

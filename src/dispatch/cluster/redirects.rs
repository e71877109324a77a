//! Follows MOVED, ASK and TRYAGAIN, and keeps the order of a client's requests for each key.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio::time::sleep;

use super::{
    Lost,
    flight::Errand,
    lanes::Lanes,
    parcel::{Bounce, Parcel},
};
use crate::resp::{Output, RequestScanner, write};

/// After pauses that add up to this, the client is told to try again itself.
const PATIENCE: Duration = Duration::from_secs(2);
/// MOVED and then ASK need no pause. More means that nodes disagree, or keys are on their way.
const PROMPT_ATTEMPTS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

const NOT_RUN: &[u8] =
    b"-TRYAGAIN nearside: the key's slot is moving, and the command did not run\r\n";

impl Lanes {
    /// Finishes a flight whose first errand has bounced, and gives the replies. Reads at its end are
    /// postponed instead, since their replies could be huge and are not wanted yet.
    pub async fn recover(&mut self, mut errands: Vec<Errand>) -> Result<Bytes, Lost> {
        let needed = 1 + errands.iter().rposition(|errand| !errand.only_reads()).unwrap_or(0);
        let (limit, mut held) = (self.identity.services.limits.unread_replies, 0);
        for (at, errand) in errands.iter_mut().enumerate() {
            self.await_replies(&mut errand.parcels).await?;
            if at >= needed {
                errand.parcels.iter_mut().for_each(|parcel| parcel.replies.clear());
            }
            held += errand.parcels.iter().map(Parcel::reply_size).sum::<usize>();
            (held <= limit).then_some(()).ok_or(Lost)?;
        }
        self.postponed.extend(errands.drain(needed..));
        let sizes: Vec<_> = errands.iter().map(|errand| errand.parcels.len()).collect();
        let mut parcels: Vec<_> =
            errands.iter_mut().flat_map(|one| one.parcels.drain(..)).collect();
        self.redeliver(&mut parcels, limit - held).await?;
        let (mut parcels, mut output) = (parcels.into_iter(), Output::default());
        for (mut errand, size) in errands.into_iter().zip(sizes) {
            errand.parcels.extend(parcels.by_ref().take(size));
            errand.answer(&mut output);
        }
        Ok(output.into_bytes())
    }

    /// Sends a parcel to whichever node takes it.
    pub async fn deliver(&mut self, mut parcel: Parcel) -> Result<Parcel, Lost> {
        parcel.node = self.open_for(parcel.slot);
        let parcels = std::slice::from_mut(&mut parcel);
        self.exchange(parcels).await?;
        self.redeliver(parcels, usize::MAX).await?;
        Ok(parcel)
    }

    /// Runs those that have bounced, in order, and again any read that got ahead of one of them.
    /// Their new replies may take `room` bytes.
    async fn redeliver(&mut self, parcels: &mut [Parcel], mut room: usize) -> Result<(), Lost> {
        let (mut overtaken, mut paused) = (find_overtaken(parcels), Duration::ZERO);
        // Sendings are numbered. A reply must come from none earlier than those of the parcels ahead
        // of it that share a key.
        let (mut sendings, mut sent_in) = (0, vec![0; parcels.len()]);
        let mut latest = HashMap::default();
        for at in 0..parcels.len() {
            let (keys, old_size) = (parcels[at].keys(), parcels[at].reply_size());
            let is_early = parcels[at].only_reads
                && parcels[at].bounce().is_none()
                && keys.iter().any(|key| latest.get(key) > Some(&sent_in[at]));
            if is_early && overtaken[at] {
                parcels[at].fail(Bytes::from_static(NOT_RUN));
            } else if is_early {
                parcels[at].node = self.open_for(parcels[at].slot);
                self.exchange(&mut parcels[at..=at]).await?;
                sendings += 1;
                sent_in[at] = sendings;
            }
            let mut attempts = 0u32;
            while let Some(bounce) = self.confirmed_bounce(&parcels[at]).await? {
                if overtaken[at] || (attempts >= PROMPT_ATTEMPTS && paused > PATIENCE) {
                    parcels[at].fail(Bytes::from_static(NOT_RUN));
                    break;
                }
                if let Some(late) = attempts.checked_sub(PROMPT_ATTEMPTS) {
                    let pause = (FIRST_PAUSE * (1 + late)).min(LONGEST_PAUSE);
                    paused += pause;
                    sleep(pause).await;
                }
                let count = self.resend(&mut parcels[at..], &overtaken[at..], bounce).await?;
                (attempts, sendings) = (attempts + 1, sendings + 1);
                sent_in[at..at + count].fill(sendings);
                if count > 1 {
                    overtaken = find_overtaken(parcels);
                }
            }
            for key in keys {
                let sending = latest.entry(key).or_insert(0);
                *sending = sent_in[at].max(*sending);
            }
            room =
                room.checked_sub(parcels[at].reply_size().saturating_sub(old_size)).ok_or(Lost)?;
        }
        Ok(())
    }

    /// Sends the first parcel on, and tells how many went. Those behind it that the same move has
    /// turned away go with it, since they may be one fill.
    async fn resend(
        &mut self,
        parcels: &mut [Parcel],
        overtaken: &[bool],
        bounce: Bounce,
    ) -> Result<usize, Lost> {
        let (first, topology) = (&parcels[0], Arc::clone(self.topology()));
        let (node, is_asking, count) = match bounce {
            Bounce::TryAgain => (self.open_for(first.slot), false, 1),
            Bounce::Redirect(redirect) => {
                let shard =
                    topology.follow(&redirect, self.lane(first.node)?.session.node.dialer());
                let is_alike = |(other, is_overtaken): &(&Parcel, &bool)| {
                    !(redirect.is_ask || **is_overtaken || other.runs_a_script)
                        && other.replies == first.replies
                };
                let alike = parcels.iter().zip(overtaken).take_while(is_alike).count();
                (self.open(&shard.node), redirect.is_ask, alike.max(1))
            }
        };
        for parcel in &mut parcels[..count] {
            (parcel.node, parcel.is_asking) = (node, is_asking);
        }
        self.exchange(&mut parcels[..count]).await?;
        Ok(count)
    }

    /// A script that has run can return the text of a redirect. So the node is asked again, with the
    /// same keys and no script, and only that answer counts.
    async fn confirmed_bounce(&mut self, parcel: &Parcel) -> Result<Option<Bounce>, Lost> {
        let bounce = parcel.bounce();
        if bounce.is_none() || !parcel.runs_a_script {
            return Ok(bounce);
        }
        let requests = RequestScanner::with_first(&parcel.requests, |request| {
            let mut args: Vec<_> = request.args_from(0).collect();
            args.iter_mut().skip(1).take(1).for_each(|script| *script = b"");
            write::encoded(&args)
        });
        let mut probe = [Parcel { requests: requests.ok_or(Lost)?, ..parcel.clone() }];
        self.exchange(&mut probe).await?;
        Ok(probe[0].bounce())
    }
}

/// For each parcel, whether a later write to one of its keys has run, so that it is too late for it.
fn find_overtaken(parcels: &[Parcel]) -> Vec<bool> {
    let (mut written, mut overtaken) = (HashSet::default(), vec![false; parcels.len()]);
    for (parcel, is_overtaken) in parcels.iter().zip(&mut overtaken).rev() {
        let keys = parcel.keys();
        *is_overtaken = keys.iter().any(|key| written.contains(key));
        if !parcel.only_reads && parcel.bounce().is_none() {
            written.extend(keys);
        }
    }
    overtaken
}

//! Follows MOVED, ASK and TRYAGAIN, and keeps the order of a client's requests for each key.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashSet;
use tokio::time::{Instant, sleep};

use super::{
    Lost,
    flight::Errand,
    lanes::Lanes,
    parcel::{Bounce, Parcel},
};
use crate::resp::{Output, RequestScanner, write};

/// After this long, the client is told to try again itself.
const PATIENCE: Duration = Duration::from_secs(2);
/// MOVED and then ASK need no pause. More means that nodes disagree, or keys are on their way.
const PROMPT_ATTEMPTS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

const NOT_RUN: &[u8] =
    b"-TRYAGAIN nearside: the key's slot is moving, and the command did not run\r\n";

impl Lanes {
    /// Finishes a flight whose first errand has bounced, and gives all its replies.
    pub async fn recover(&mut self, mut errands: Vec<Errand>) -> Result<Bytes, Lost> {
        let sizes: Vec<_> = errands.iter().map(|errand| errand.parcels.len()).collect();
        let mut parcels: Vec<_> =
            errands.iter_mut().flat_map(|one| one.parcels.drain(..)).collect();
        self.await_replies(&mut parcels).await?;
        self.redeliver(&mut parcels).await?;
        let (mut parcels, mut output) = (parcels.into_iter(), Output::default());
        for (errand, size) in errands.iter_mut().zip(sizes) {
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
        self.redeliver(parcels).await?;
        Ok(parcel)
    }

    /// Runs those that have bounced, in order, and again any read that got ahead of one of them.
    async fn redeliver(&mut self, parcels: &mut [Parcel]) -> Result<(), Lost> {
        let mut repeated_keys = HashSet::default();
        let mut overtaken = find_overtaken(parcels);
        let deadline = Instant::now() + PATIENCE;
        for at in 0..parcels.len() {
            let keys = parcels[at].keys();
            let is_early = parcels[at].only_reads
                && parcels[at].bounce().is_none()
                && keys.iter().any(|key| repeated_keys.contains(key));
            if is_early && !overtaken[at] {
                // It may now show later values of its other keys too.
                repeated_keys.extend(keys.iter().copied());
                parcels[at].node = self.open_for(parcels[at].slot);
                self.exchange(&mut parcels[at..=at]).await?;
            }
            let mut attempts = 0;
            while let Some(bounce) = self.confirmed_bounce(&parcels[at]).await? {
                if overtaken[at] || (attempts >= PROMPT_ATTEMPTS && Instant::now() > deadline) {
                    parcels[at].fail(Bytes::from_static(NOT_RUN));
                    break;
                }
                if let Some(late) = attempts.checked_sub(PROMPT_ATTEMPTS) {
                    sleep((FIRST_PAUSE * (1 + late)).min(LONGEST_PAUSE)).await;
                }
                attempts += 1;
                let count = self.resend(&mut parcels[at..], &overtaken[at..], bounce).await?;
                repeated_keys.extend(parcels[at..at + count].iter().flat_map(Parcel::keys));
                if count > 1 {
                    overtaken = find_overtaken(parcels);
                }
            }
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

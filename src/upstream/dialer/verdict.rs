//! Which server is the primary, when sentinels disagree.
//!
//! Each failover has a higher epoch than the last, so the highest is right whoever reports it, and a
//! sentinel that is behind cannot lead back. Epochs fall only when sentinels are set up anew.

use std::time::Duration;

use crate::{clock::Time, config::Address};

/// At the start, how long the first answer waits for a majority's.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);
/// Sentinels that can reach each other agree on an epoch well within this.
const EPOCH_MEMORY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Report {
    pub epoch: u64,
    pub primary: Address,
}

pub(super) struct Verdict {
    /// Each sentinel's last, while it answers.
    reports: Vec<Option<Report>>,
    accepted: Option<Report>,
    /// When a sentinel last stood by what is accepted or, before that, when one first answered.
    backed_at: Option<Time>,
}

impl Verdict {
    pub fn new(sentinels: usize) -> Self {
        Self { reports: vec![None; sentinels], accepted: None, backed_at: None }
    }

    pub fn answering(&self) -> usize {
        self.reports.iter().flatten().count()
    }

    pub fn primary(&self) -> Option<&Address> {
        self.accepted.as_ref().map(|report| &report.primary)
    }

    /// `None` if the sentinel has failed to answer.
    pub fn hear(&mut self, sentinel: usize, report: Option<Report>, now: Time) {
        self.reports[sentinel] = report;
        let (accepted, all) = (self.accepted.as_ref(), self.reports.len());
        let standing = || self.reports.iter().flatten();
        let rank = |report: &&Report| (report.epoch, Some(*report) == accepted);
        let Some(best) = standing().max_by_key(rank) else { return };
        let waited = now.since(*self.backed_at.get_or_insert(now));
        let agreeing = standing().filter(|report| report.primary == best.primary).count();
        let accepts = match accepted {
            None => 2 * standing().count() > all || waited >= FIRST_PATIENCE,
            Some(accepted) if best.epoch > accepted.epoch || best == accepted => true,
            // A lone address may be a load balancer's, with a different sentinel behind it each time.
            Some(_) => {
                (agreeing == all && all > 1) || (2 * agreeing > all && waited >= EPOCH_MEMORY)
            }
        };
        if accepts {
            (self.accepted, self.backed_at) = (Some(best.clone()), Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENT: Option<(u64, u16)> = None;

    /// Gives the primary's port after a sentinel has reported an epoch and a port.
    fn hear(
        verdict: &mut Verdict,
        now: u64,
        sentinel: usize,
        said: Option<(u64, u16)>,
    ) -> Option<u16> {
        let report =
            |(epoch, port)| Report { epoch, primary: Address::Tcp { host: "a".into(), port } };
        verdict.hear(sentinel, said.map(report), Time(now));
        match verdict.primary()? {
            Address::Tcp { port, .. } => Some(*port),
            _ => None,
        }
    }

    fn after_failover() -> Verdict {
        let mut verdict = Verdict::new(3);
        (0..3).for_each(|sentinel| _ = hear(&mut verdict, 0, sentinel, Some((1, 1))));
        assert_eq!(hear(&mut verdict, 0, 0, Some((2, 2))), Some(2));
        verdict
    }

    #[test]
    fn the_first_answer_waits_for_a_majority_but_not_for_long() {
        let mut verdict = Verdict::new(3);
        assert_eq!(hear(&mut verdict, 0, 0, Some((1, 1))), None);
        assert_eq!(hear(&mut verdict, 1, 1, Some((2, 2))), Some(2));

        let mut verdict = Verdict::new(3);
        assert_eq!(hear(&mut verdict, 0, 0, Some((1, 1))), None);
        assert_eq!(hear(&mut verdict, 250, 0, Some((1, 1))), Some(1));
    }

    #[test]
    fn sentinels_that_are_behind_do_not_lead_back() {
        let mut verdict = after_failover();
        assert_eq!(hear(&mut verdict, 60_000, 1, Some((1, 1))), Some(2));
        assert_eq!(hear(&mut verdict, 60_001, 0, SILENT), Some(2));
        // As from the small side of a partition.
        assert_eq!(hear(&mut verdict, 60_002, 1, SILENT), Some(2));
        assert_eq!(hear(&mut verdict, 120_000, 2, Some((1, 1))), Some(2));
    }

    #[test]
    fn sentinels_that_were_set_up_anew_are_believed_when_all_agree_or_most_persist() {
        let mut verdict = after_failover();
        hear(&mut verdict, 1, 2, Some((0, 3)));
        assert_eq!(hear(&mut verdict, 2, 1, Some((0, 3))), Some(2));
        assert_eq!(hear(&mut verdict, 3, 0, SILENT), Some(2));
        assert_eq!(hear(&mut verdict, 6_000, 1, Some((0, 3))), Some(3));

        let mut verdict = after_failover();
        let ports = [2, 1, 0].map(|sentinel| hear(&mut verdict, 1, sentinel, Some((0, 3))));
        assert_eq!(ports, [Some(2), Some(2), Some(3)]);
    }

    #[test]
    fn two_names_for_one_epoch_cause_no_flapping() {
        let mut verdict = after_failover();
        for sentinel in [1, 2, 1] {
            assert_eq!(hear(&mut verdict, 60_000, sentinel, Some((2, 9))), Some(2));
        }
    }
}

//! When a shared link writes. Each write costs Redis and the sidecar as much as some twenty
//! commands, so a busy link first lets the requests that have arrived meanwhile join. No timer is
//! involved: it waits only while the thread has other work.

/// After a write with fewer entries than this, the link is not busy.
const BUSY_FROM: usize = 3;
const FULL: usize = 32;
const MAX_ROUNDS: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Batching {
    is_busy: bool,
    rounds: u8,
    queued: usize,
}

impl Batching {
    /// Whether to check the clients' sockets once more before writing what is `queued`.
    pub fn waits_for_more(&mut self, queued: usize) -> bool {
        if self.is_busy && self.rounds < MAX_ROUNDS && (self.queued + 1..FULL).contains(&queued) {
            (self.rounds, self.queued) = (self.rounds + 1, queued);
            return true;
        }
        if queued > 0 {
            self.is_busy = queued >= BUSY_FROM;
        }
        (self.rounds, self.queued) = (0, 0);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_link_waits_and_only_while_its_queue_grows() {
        let waits = |queued: &[usize]| -> Vec<bool> {
            let mut batching = Batching::default();
            queued.iter().map(|&queued| batching.waits_for_more(queued)).collect()
        };
        assert_eq!(waits(&[1, 2, 1]), [false; 3]);
        assert_eq!(waits(&[5, 1, 1, 1]), [false, true, false, false]);
        assert_eq!(waits(&[5, 1, 2, 3, 4]), [false, true, true, true, false]);
        assert_eq!(waits(&[5, FULL]), [false; 2]);
    }
}

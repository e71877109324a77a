//! The hot path: a run of one-key reads that L1 answers, with nothing under way ahead of them.
//!
//! They are looked up a batch at a time, so that their waits for memory overlap. The first
//! request that is anything else ends the run, and takes the general path.

use smallvec::SmallVec;

use crate::{
    cache::{BATCH, Body, Partition, Slot, Tag},
    clock::Time,
    command::{Kind, lookup},
    fill::Read,
    resp::{Output, Request, RequestLimits, RequestScanner, Scan},
    upstream::Profile,
};

pub struct Run<'a> {
    pub profile: &'a Profile,
    pub limits: RequestLimits,
    /// The run also ends when the output has grown to this.
    pub output_limit: usize,
    pub now: Time,
}

impl Run<'_> {
    /// Gives the number of hits, and of bytes that their requests took. `l1_of` gives the part of
    /// L1 that may be trusted for a key.
    pub fn serve<'l>(
        &self,
        l1_of: impl Fn(&[u8]) -> Option<&'l Partition>,
        input: &[u8],
        scanner: &mut RequestScanner,
        output: &mut Output,
    ) -> (u64, usize) {
        let (mut hits, mut served) = (0, 0);
        // Pipelines mostly repeat one command, which is then looked up once.
        let mut last: Option<(&[u8], Tag)> = None;
        let mut slots = SmallVec::<[(&Partition, Slot<'_>); BATCH]>::new();
        let mut ends = [0; BATCH];
        loop {
            let mut at = served;
            while slots.len() < BATCH
                && let bytes @ [b'*', ..] = &input[at..]
                && let Ok(Scan::Request(request)) = scanner.scan(bytes, self.limits)
                && request.count() > 1
            {
                let (name, key) = (&bytes[request.range(0)], request.range(1));
                let tag = match last {
                    Some((known, tag)) if known.len() == name.len() && known.iter().eq(name) => tag,
                    _ => match self.tag_of(&request) {
                        Some(tag) => last.insert((name, tag)).1,
                        None => break,
                    },
                };
                let Some(l1) = l1_of(&bytes[key.clone()]) else { break };
                at += request.wire_len();
                ends[slots.len()] = at;
                let arguments = &bytes[key.end + 2..request.wire_len()];
                slots.push((l1, Slot::new(&bytes[key], tag, arguments)));
            }
            if slots.is_empty() {
                return (hits, served);
            }
            scanner.restart();
            let found = Partition::get_run(&slots, self.now, |body| {
                match body {
                    Body::Small(bytes) => output.push(bytes),
                    Body::Large(bytes) => output.push_shared(bytes),
                }
                output.len() < self.output_limit
            });
            hits += found as u64;
            served = found.checked_sub(1).map_or(served, |last| ends[last]);
            if found < BATCH || output.len() >= self.output_limit {
                return (hits, served);
            }
            slots.clear();
        }
    }

    /// A form that its options make another kind of command needs no check: L1 never holds it.
    fn tag_of(&self, request: &Request<'_>) -> Option<Tag> {
        let command = lookup(request);
        let Kind::Read(reading) = command.kind else { return None };
        let read = Read::new(*request, command, reading, self.profile.protocol, self.profile.db)?;
        read.has_one_key().then_some(read.tag)
    }
}

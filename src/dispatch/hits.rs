//! The hot path: a run of reads that L1 answers, with nothing under way ahead of them.
//!
//! They are looked up a batch at a time, so that their waits for memory overlap. The first
//! request that is anything else ends the run, and takes the general path.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    cache::{BATCH, Body, KeyHash, Partition, Position, Saving, Slot, Tag},
    clock::Time,
    command::{Kind, Reading, lookup},
    fill::Read,
    resp::{Output, Request, RequestLimits, RequestScanner, Scan, write},
    upstream::{Link, Profile},
};

pub struct Run<'a> {
    pub profile: &'a Profile,
    pub limits: RequestLimits,
    /// The run also ends when the output has grown to this.
    pub output_limit: usize,
    pub now: Time,
}

type Batch<'l, 'a> = SmallVec<[(&'l Partition, Slot<'a>); BATCH]>;

/// What a command's name says about its requests.
#[derive(Clone, Copy)]
struct Known {
    tag: Tag,
    is_per_key: bool,
}

impl Run<'_> {
    /// Gives the number of hits, and of bytes that their requests took. `link_of` gives the link
    /// whose part of L1 may be trusted for a key.
    pub fn serve<'l>(
        &self,
        link_of: impl Fn(&[u8]) -> Option<&'l Arc<Link>>,
        input: &[u8],
        scanner: &mut RequestScanner,
        output: &mut Output,
    ) -> (u64, usize) {
        let (mut hits, mut served) = (0, 0);
        // Pipelines mostly repeat one command, which is then looked up once.
        let mut last: Option<(&[u8], Known)> = None;
        let mut slots = Batch::new();
        let mut ends = [0; BATCH];
        loop {
            let (mut at, mut more) = (served, false);
            while !more
                && let bytes @ [b'*', ..] = &input[at..]
                && let Ok(Scan::Request(request)) = scanner.scan(bytes, self.limits)
                && request.count() > 1
            {
                let (name, key) = (&bytes[request.range(0)], request.range(1));
                let Known { tag, is_per_key } = match last {
                    Some((seen, known)) if seen.len() == name.len() && seen.iter().eq(name) => {
                        known
                    }
                    _ => match self.recognise(&request) {
                        Some(known) => last.insert((name, known)).1,
                        None => break,
                    },
                };
                at += request.wire_len();
                if is_per_key {
                    // The batch so far goes first.
                    more = !slots.is_empty();
                    if more || !self.serve_per_key(&link_of, &request, tag, output) {
                        break;
                    }
                    (hits, served) = (hits + request.count() as u64 - 1, at);
                    continue;
                }
                let Some(link) = link_of(&bytes[key.clone()]) else { break };
                ends[slots.len()] = at;
                let arguments = &bytes[key.end + 2..request.wire_len()];
                slots.push((&link.l1, Slot::new(&bytes[key], tag, arguments)));
                more = slots.len() == BATCH;
            }
            if slots.is_empty() {
                return (hits, served);
            }
            scanner.restart();
            let saving =
                if more || at == input.len() { Saving::RoundTrip } else { Saving::Command };
            let found = Partition::get_run(&slots, self.now, saving, |body| {
                match body {
                    Body::Small(bytes) => output.push(bytes),
                    Body::Large(bytes) => output.push_shared(bytes),
                }
                output.len() < self.output_limit
            });
            hits += found as u64;
            served = found.checked_sub(1).map_or(served, |last| ends[last]);
            if !more || found < slots.len() || output.len() >= self.output_limit {
                return (hits, served);
            }
            slots.clear();
        }
    }

    /// Answers a read such as MGET if L1 has every key, and each reply is small.
    #[inline(never)]
    fn serve_per_key<'l>(
        &self,
        link_of: impl Fn(&[u8]) -> Option<&'l Arc<Link>>,
        request: &Request<'_>,
        tag: Tag,
        output: &mut Output,
    ) -> bool {
        let start = output.tail().len();
        write::header(output.tail(), b'*', request.count() - 1);
        let (mut keys, mut slots, mut is_whole) = (request.args_from(1), Batch::new(), true);
        let mut positions = SmallVec::<[(&Partition, Position); 4]>::new();
        while is_whole && keys.len() > 0 {
            let wanted = keys.len().min(BATCH);
            slots.clear();
            for key in keys.by_ref().take(BATCH) {
                let Some(link) = link_of(key) else { break };
                let l1 = &link.l1;
                if !positions.iter().any(|(known, _)| std::ptr::eq(*known, l1)) {
                    if request.count() > 2 && !link.may_combine_keys(self.now) {
                        break;
                    }
                    positions.push((l1, l1.position()));
                }
                slots.push((l1, Slot::new(key, tag, &[])));
            }
            let found = Partition::get_run(&slots, self.now, Saving::RoundTrip, |body| {
                match body {
                    Body::Small(bytes) if output.len() < self.output_limit => output.push(bytes),
                    _ => is_whole = false,
                }
                is_whole
            });
            is_whole &= found == wanted;
        }
        // One node's items must be true at one moment, though another thread may be reading its link.
        let hashes = || request.args_from(1).map(KeyHash::of).collect::<Vec<_>>();
        is_whole = is_whole
            && positions.into_iter().all(|(l1, from)| {
                let to = l1.position();
                from == to || l1.unchanged(&hashes(), from, to)
            });
        if !is_whole {
            output.tail().truncate(start);
        }
        is_whole
    }

    /// A form that its options make another kind of command needs no check: L1 never holds it.
    fn recognise(&self, request: &Request<'_>) -> Option<Known> {
        let command = lookup(request);
        let Kind::Read(reading) = command.kind else { return None };
        let read = Read::new(*request, command, reading, self.profile.protocol, self.profile.db)?;
        let is_per_key = reading == Reading::PerKey;
        (is_per_key || read.has_one_key()).then_some(Known { tag: read.tag, is_per_key })
    }
}

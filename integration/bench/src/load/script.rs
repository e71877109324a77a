//! Requests encoded ahead of a run, each with the reply that it must get.

use std::ops::Range;

/// What a reply must be.
#[derive(Clone, Copy)]
pub enum Expect {
    /// These bytes of the script's replies; made by [`Script::exactly`].
    Bytes { start: u32, end: u32 },
    /// An array of this many items, with no error inside.
    Array { min: u32, max: u32 },
    /// Any one reply but an error.
    Success,
}

struct Step {
    request_end: u32,
    expect: Expect,
}

#[derive(Default)]
pub struct Script {
    requests: Vec<u8>,
    replies: Vec<u8>,
    steps: Vec<Step>,
}

impl Script {
    /// A script of one command, to be repeated.
    pub fn of(command: &[&[u8]], reply: &[u8]) -> Self {
        let mut script = Self::default();
        let expect = script.exactly(reply);
        script.push(command, expect);
        script
    }

    /// Stores a reply that any number of steps may then expect.
    pub fn exactly(&mut self, reply: &[u8]) -> Expect {
        let start = end_of(&self.replies);
        self.replies.extend_from_slice(reply);
        let end = end_of(&self.replies);
        Expect::Bytes { start, end }
    }

    pub fn push(&mut self, command: &[&[u8]], expect: Expect) {
        self.push_all(&[command], expect);
    }

    /// Adds several commands as one step, which is timed and counted as one request.
    pub fn push_all(&mut self, commands: &[&[&[u8]]], expect: Expect) {
        for command in commands {
            put_array(&mut self.requests, command);
        }
        self.steps.push(Step {
            request_end: end_of(&self.requests),
            expect,
        });
    }

    /// The same requests, all expecting one reply.
    pub fn answered_with(&self, reply: &[u8]) -> Self {
        let mut script = Self::default();
        let expect = script.exactly(reply);
        script.requests.clone_from(&self.requests);
        script.steps.extend(self.steps.iter().map(|step| Step {
            request_end: step.request_end,
            expect,
        }));
        script
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn requests(&self, steps: Range<usize>) -> &[u8] {
        let start_of = |step: usize| {
            step.checked_sub(1)
                .map_or(0, |before| self.steps[before].request_end as usize)
        };
        &self.requests[start_of(steps.start)..start_of(steps.end)]
    }

    pub(super) fn expect(&self, step: usize) -> Expect {
        self.steps[step].expect
    }

    pub(super) fn replies(&self) -> &[u8] {
        &self.replies
    }
}

fn end_of(bytes: &[u8]) -> u32 {
    u32::try_from(bytes.len()).expect("a script holds less than 4 GiB")
}

pub fn bulk(item: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(item.len() + 16);
    put_bulk(&mut out, item);
    out
}

pub fn array(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::new();
    put_array(&mut out, items);
    out
}

fn put_array(out: &mut Vec<u8>, items: &[impl AsRef<[u8]>]) {
    put_header(out, b'*', items.len());
    for item in items {
        put_bulk(out, item.as_ref());
    }
}

fn put_bulk(out: &mut Vec<u8>, item: &[u8]) {
    put_header(out, b'$', item.len());
    out.extend_from_slice(item);
    out.extend_from_slice(b"\r\n");
}

fn put_header(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

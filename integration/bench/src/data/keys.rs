//! Strings and hashes whose values follow from their keys, so that each reply is known in advance.

use std::ops::Range;

use rand::RngExt;
use rand_distr::Zipf;

use super::seeded;
use crate::load::{Expect, Script, Stream, array, bulk};
use crate::workload::{Warm, Workload};

/// Enough that a script reaches nearly every key of the usual set before it repeats.
const DRAWS: usize = 2_000_000;
/// Past this many bytes, keys share values, so that checking replies stays cheap.
const DISTINCT_VALUE_BYTES: usize = 32 << 20;
pub const OK: &[u8] = b"+OK\r\n";

/// The set that the workloads use unless they say otherwise.
pub const USUAL: Strings = Strings::new(100_000, 100);

pub fn key(id: usize) -> Vec<u8> {
    format!("key:{id:08}").into_bytes()
}

fn value(id: usize, size: usize) -> Vec<u8> {
    let mut value = format!("{id:08}").into_bytes();
    value.resize(size, b'v');
    value
}

/// Key ids that follow a Zipf law, with the hot keys scattered rather than loaded side by side.
pub fn zipf(keys: usize) -> impl Iterator<Item = usize> {
    const SCATTERING_PRIME: usize = 15_485_863;
    let law = Zipf::new(keys as f64, 0.99).expect("a set has keys");
    (seeded(1).sample_iter(law)).map(move |rank: f64| rank as usize * SCATTERING_PRIME % keys)
}

#[derive(Clone, Copy)]
pub struct Strings {
    pub keys: usize,
    pub size: usize,
}

impl Strings {
    pub const fn new(keys: usize, size: usize) -> Self {
        Self { keys, size }
    }

    fn distinct_values(self) -> usize {
        self.keys.min(DISTINCT_VALUE_BYTES / self.size)
    }

    pub fn value(self, id: usize) -> Vec<u8> {
        value(id % self.distinct_values(), self.size)
    }

    pub fn zipf(self) -> impl Iterator<Item = usize> {
        zipf(self.keys).take(DRAWS.min(self.keys * 100))
    }

    pub fn uniform(self) -> impl Iterator<Item = usize> {
        let mut random = seeded(2);
        (0..DRAWS).map(move |_| random.random_range(0..self.keys))
    }

    /// Stores some of the keys.
    pub fn store(self, ids: Range<usize>) -> Stream {
        Stream::new(self.script(ids, 1.0)).over(1).at_depth(1000)
    }

    /// GETs of the given keys, with a share of them turned into SETs.
    pub fn script(self, ids: impl Iterator<Item = usize>, writes: f64) -> Script {
        let mut random = seeded(3);
        let mut script = Script::default();
        let stored = script.exactly(OK);
        let mut replies = vec![None; self.distinct_values()];
        for id in ids {
            if random.random_bool(writes) {
                script.push(&[b"SET", &key(id), &self.value(id)], stored);
            } else {
                let reply = replies[id % self.distinct_values()]
                    .get_or_insert_with(|| script.exactly(&bulk(&self.value(id))));
                script.push(&[b"GET", &key(id)], *reply);
            }
        }
        script
    }

    /// A workload on this set, with no warm-up.
    pub fn under(self, stream: Stream) -> Workload {
        Workload {
            typical_reply: bulk(&self.value(0)),
            ..Workload::new(self.store(0..self.keys), stream)
        }
    }

    /// A workload on this set, with every key in L1.
    pub fn resident_under(self, stream: Stream) -> Workload {
        Workload {
            warm: Warm::Sweep(Stream::sweep(self.script(0..self.keys, 0.0))),
            ..self.under(stream)
        }
    }

    pub fn get(self, depth: usize) -> Workload {
        self.resident_under(Stream::new(self.script(self.zipf(), 0.0)).at_depth(depth))
    }

    pub fn get_and_set(self, depth: usize) -> Workload {
        // Unpipelined traffic would take a minute to reach the colder keys. By then, one key in ten
        // has been written since its last read.
        let last_read = (0..self.keys).filter(|id| id % 10 > 0);
        Workload {
            warm: match depth {
                1 => Warm::Sweep(Stream::sweep(self.script(last_read, 0.0))),
                _ => Warm::Traffic,
            },
            ..self.under(Stream::new(self.script(self.zipf(), 0.1)).at_depth(depth))
        }
    }

    pub fn set(self, depth: usize) -> Workload {
        let script = self.script(self.zipf().take(DRAWS / 4), 1.0);
        Workload {
            typical_reply: OK.to_vec(),
            ..self.under(Stream::new(script).at_depth(depth))
        }
    }

    pub fn mget(self, width: usize) -> Workload {
        let values = |ids: &[usize]| ids.iter().map(|&id| self.value(id)).collect::<Vec<_>>();
        let ids: Vec<_> = self.zipf().take(DRAWS / 2).collect();
        let reads = |ids: &[usize]| {
            let mut script = Script::default();
            for ids in ids.chunks(width) {
                let keys: Vec<_> = ids.iter().map(|&id| key(id)).collect();
                let mut command: Vec<&[u8]> = vec![b"MGET"];
                command.extend(keys.iter().map(Vec::as_slice));
                let reply = script.exactly(&array(&values(ids)));
                script.push(&command, reply);
            }
            script
        };
        Workload {
            warm: Warm::Sweep(Stream::sweep(reads(&Vec::from_iter(0..self.keys)))),
            typical_reply: array(&values(&ids[..width])),
            ..self.under(Stream::new(reads(&ids)))
        }
    }

    /// Unpipelined traffic in which `step` adds one request, given a key and its value.
    pub fn each_request(self, step: impl Fn(&mut Script, &[u8], &[u8])) -> Stream {
        let mut script = Script::default();
        for id in self.zipf().take(DRAWS / 4) {
            step(&mut script, &key(id), &self.value(id));
        }
        Stream::new(script)
    }
}

/// HGETALL of hashes small enough that Redis keeps their fields in order.
pub fn hgetall(keys: usize, fields: usize, depth: usize) -> Workload {
    const FIELD_VALUE_SIZE: usize = 16;
    let hash = |id: usize| -> Vec<Vec<u8>> {
        let name = |field| format!("field:{field:02}").into_bytes();
        (0..fields)
            .flat_map(|field| [name(field), value(id * fields + field, FIELD_VALUE_SIZE)])
            .collect()
    };
    let reads = |ids: &mut dyn Iterator<Item = usize>| {
        let mut script = Script::default();
        let replies: Vec<_> = (0..keys)
            .map(|id| script.exactly(&array(&hash(id))))
            .collect();
        ids.for_each(|id| script.push(&[b"HGETALL", &key(id)], replies[id]));
        script
    };

    let mut store = Script::default();
    for id in 0..keys {
        let (key, hash) = (key(id), hash(id));
        let mut command: Vec<&[u8]> = vec![b"HSET", &key];
        command.extend(hash.iter().map(Vec::as_slice));
        store.push(&command, Expect::Success);
    }
    let traffic = Stream::new(reads(&mut zipf(keys).take(DRAWS / 2))).at_depth(depth);
    Workload {
        warm: Warm::Sweep(Stream::sweep(reads(&mut (0..keys)))),
        typical_reply: array(&hash(0)),
        ..Workload::new(Stream::new(store).over(1).at_depth(1000), traffic)
    }
}

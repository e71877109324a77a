//! What Redis can bear. The state machines here are handed the time and open no sockets.
//!
//! [`Admission`] holds them for one node. The sampler feeds it, and it is asked before
//! anything optional takes Redis's memory or CPU: a fill, a lease, a tracked name, a renewal.

mod cpu;
mod memory;
mod scripts;
mod sketch;

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cpu::Governor;
use memory::Memory;
pub use memory::Sample;
use metrics::Gauge;
use parking_lot::Mutex;
use scripts::Scripts;
use sketch::{Sketch, Subject};
use tokio::sync::Notify;

use crate::{
    clock::Time,
    config::AdmissionSettings,
    telemetry::{declare_metrics, node_gauge},
};

declare_metrics! {
    pub static METRICS: Metrics {
        counter memory_samples "Times that Redis was asked for its memory and CPU.",
        counter slowed_fills "Fills that were held back to spare CPU.",
        counter refused_writes "Writes answered OOM because Redis is past admission.budget.",
    }
}

/// Just short of full pressure, the smallest value must have been read this often to be stored.
const HEAT_AT_FULL_PRESSURE: f64 = 4.0;
const SMALLEST_VALUE: f64 = 256.0;
/// So many reads make a key hot. Holding its fill back would only bring more misses.
const HOT: u8 = 4;
/// A sample takes one round trip. If it takes this long, the fill that waits for it is shed.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// Sampling for the sake of background work goes on for this long after the last of it.
const BACKGROUND_INTEREST: Duration = Duration::from_secs(120);

/// A generous guess at the memory that Redis takes for a request: its allocator rounds sizes up
/// by as much as a quarter, and each key and each member has its own bookkeeping.
pub fn footprint(bytes: usize, arguments: usize) -> u64 {
    (bytes + bytes / 4 + 40 * arguments) as u64
}

pub struct Admission {
    pub scripts: Scripts,
    state: Mutex<State>,

    guards_memory: AtomicBool,
    has_budget: bool,
    memory_pressure: Gauge,
    cpu_step: Gauge,
    past_budget: AtomicBool,
    sample_wanted: Notify,
    sampled: Notify,
}

struct State {
    memory: Memory,
    sketch: Sketch,
    governor: Governor,
    background_until: Time,
}

/// Bytes on their way to Redis. Drop it once Redis has answered, so that the next sample has them.
pub struct Charge {
    admission: Arc<Admission>,
    bytes: u64,
}

impl State {
    /// A value must be the hotter the larger it is: twice at 1 KiB, five times at 64 KiB.
    fn is_worth(&self, heat: u8, bytes: u64, now: Time) -> bool {
        let pressure = self.memory.pressure(now);
        let weight = 1.0 + (bytes as f64 / SMALLEST_VALUE).max(1.0).log2() / 2.0;
        pressure < 1.0 && f64::from(heat) >= pressure * HEAT_AT_FULL_PRESSURE * weight
    }
}

impl Admission {
    pub fn new(settings: AdmissionSettings, node: u16) -> Arc<Self> {
        LazyLock::force(&METRICS);
        let has_budget = settings.budget.is_some();
        let state = State {
            memory: Memory::new(settings),
            sketch: Sketch::default(),
            governor: Governor::new(settings.cpu_threshold),
            background_until: Time::default(),
        };
        Arc::new(Self {
            scripts: Scripts::default(),
            state: Mutex::new(state),
            guards_memory: has_budget.into(),
            memory_pressure: node_gauge(
                "memory_pressure",
                "0 while no fill is shed, up to 100 when all are.",
                node,
            ),
            cpu_step: node_gauge("cpu_step", "0 while nothing is slowed, up to 4.", node),
            has_budget,
            past_budget: false.into(),
            sample_wanted: Notify::new(),
            sampled: Notify::new(),
        })
    }

    /// Memory is watched only where there are cache keys, or a budget.
    pub fn set_has_cache_keys(&self, has_cache_keys: bool) {
        let guards = has_cache_keys || self.has_budget;
        if !self.guards_memory.swap(guards, Relaxed) && guards {
            self.sample_wanted.notify_one();
        }
    }

    /// L1 could not answer a read of this cache key.
    pub fn note_read(&self, key: &[u8]) {
        self.state.lock().sketch.count(Subject::Fill(key), 1);
    }

    /// L1 has been answering for this cache key, and those hits were not counted.
    pub fn note_hot(&self, key: &[u8]) {
        self.state.lock().sketch.count(Subject::Fill(key), 4 * HOT);
    }

    /// Whether a fill of `bytes` is worth its memory. With no bytes: whether any fill could be.
    pub fn wants(&self, key: &[u8], bytes: u64, now: Time) -> bool {
        let state = self.state.lock();
        state.is_worth(state.sketch.heat(Subject::Fill(key)), bytes, now)
    }

    /// How long to hold this key's fill, to spare CPU.
    pub fn delay_for(&self, key: &[u8]) -> Option<Duration> {
        let state = self.state.lock();
        state.governor.delay().filter(|_| state.sketch.heat(Subject::Fill(key)) < HOT)
    }

    pub fn needs_sample_for(&self, bytes: u64, now: Time) -> bool {
        self.state.lock().memory.needs_sample_for(bytes, now)
    }

    /// Resolves when it is known whether `bytes` fit, or when that has taken too long.
    pub async fn await_sample_for(&self, bytes: u64) {
        let waiting = async {
            loop {
                let sampled = self.sampled.notified();
                if !self.needs_sample_for(bytes, Time::now()) {
                    return;
                }
                self.sample_wanted.notify_one();
                sampled.await;
            }
        };
        let _ = tokio::time::timeout(LONGEST_WAIT, waiting).await;
    }

    /// An empty charge, for one write.
    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { admission: Arc::clone(self), bytes: 0 }
    }

    /// Whether Redis may be asked to track one more name. Under pressure only hot ones are.
    pub fn may_track(&self, name: &[u8], now: Time) -> bool {
        if !self.guards_memory() {
            return true;
        }
        let (mut state, bytes) = (self.state.lock(), footprint(name.len(), 3));
        state.sketch.count(Subject::Tracking(name), 1);
        let heat = state.sketch.heat(Subject::Tracking(name));
        let may = state.is_worth(heat, bytes, now) && state.memory.has_room(bytes, 0);
        drop(state);
        if may {
            self.note_write(bytes);
        }
        may
    }

    /// Counts bytes that are written whatever the pressure, and whose reply nobody reports.
    pub fn note_write(&self, bytes: u64) {
        let memory = &mut self.state.lock().memory;
        if memory.charge(bytes) {
            self.sample_wanted.notify_one();
        }
        memory.settle(bytes);
    }

    /// Redis has refused something for want of memory.
    pub fn note_oom(&self, now: Time) {
        self.state.lock().memory.note_oom(now);
        self.sample_wanted.notify_one();
    }

    /// Looks out for such a refusal.
    #[inline]
    pub fn note_reply(&self, reply: &[u8], now: Time) {
        if reply.starts_with(b"-OOM") {
            self.note_oom(now);
        }
    }

    #[inline]
    pub fn has_budget(&self) -> bool {
        self.has_budget
    }

    /// Whether writes that can take memory are to be refused.
    pub fn is_past_budget(&self) -> bool {
        self.past_budget.load(Relaxed)
    }

    /// The memory that Redis uses and may use, as last sampled. Asking keeps the samples coming.
    pub fn headroom(&self, now: Time) -> (Option<u64>, Option<f64>) {
        self.background_allowance(1, now);
        let memory = &self.state.lock().memory;
        (memory.used(), memory.limit())
    }

    /// How many of `usual` background jobs, such as renewals, may run now. At least one of them may.
    pub fn background_allowance(&self, usual: usize, now: Time) -> usize {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.background_until, now + BACKGROUND_INTEREST) <= now {
            self.sample_wanted.notify_one();
        }
        state.governor.allowance(usual)
    }
}

/// The sampler's side.
impl Admission {
    pub fn guards_memory(&self) -> bool {
        self.guards_memory.load(Relaxed)
    }

    /// `None` if nothing depends on samples for now.
    pub fn sample_every(&self, now: Time) -> Option<Duration> {
        let state = self.state.lock();
        match self.guards_memory() {
            true => Some(state.memory.sample_every(now)),
            false => (now < state.background_until || state.governor.step() > 0)
                .then_some(Duration::from_secs(1)),
        }
    }

    pub async fn sample_wanted(&self) {
        self.sample_wanted.notified().await;
    }

    /// The bytes that a sample asked for now is sure to include.
    pub fn settled(&self) -> u64 {
        self.state.lock().memory.settled()
    }

    pub fn observe(&self, sample: Sample, settled: u64, now: Time) {
        self.update(now, |memory| memory.observe(sample, settled, now));
    }

    /// `for_good` if Redis will not give one to this user.
    pub fn miss_sample(&self, for_good: bool, now: Time) {
        self.update(now, |memory| memory.miss_sample(for_good));
    }

    /// `load` is the larger of Redis's and this container's, since the last call.
    pub fn observe_cpu(&self, load: f64) {
        let governor = &mut self.state.lock().governor;
        governor.observe(load);
        self.cpu_step.set(governor.step());
    }

    fn update(&self, now: Time, change: impl FnOnce(&mut Memory)) {
        let mut state = self.state.lock();
        change(&mut state.memory);
        self.past_budget.store(state.memory.is_past_budget(), Relaxed);
        if self.guards_memory() {
            self.memory_pressure.set((state.memory.pressure(now) * 100.0).floor());
        }
        drop(state);
        self.sampled.notify_waiters();
    }
}

impl Charge {
    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    /// Adds `bytes` if there is room for them, and tells whether there was.
    pub fn add(&mut self, bytes: u64, now: Time) -> bool {
        let memory = &mut self.admission.state.lock().memory;
        let fits = memory.pressure(now) < 1.0 && memory.has_room(self.bytes + bytes, self.bytes);
        if fits {
            self.bytes += bytes;
            if memory.charge(bytes) {
                self.admission.sample_wanted.notify_one();
            }
        }
        fits
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.admission.state.lock().memory.settle(self.bytes);
        }
    }
}

//! How short of memory Redis is, and what may be written before it is asked again.
//!
//! No sidecar knows how many others there are. So each may have only a fixed *share* of bytes that
//! its last sample has not seen, and [`FLEET`] shares fit between the high mark and the limit,
//! however old the samples are.

use std::time::Duration;

use crate::{clock::Time, config::AdmissionSettings};

const FLEET: f64 = 64.0;
/// A write larger than a share may take this much of the headroom, by a sample this fresh.
const LARGEST_WRITE: f64 = 0.25;
const FRESH: Duration = Duration::from_millis(50);
/// An evicting Redis can always make this share of its memory free.
const EVICTABLE: f64 = 0.25;
/// Shares of the keys, evicted beyond the allowed rate, at which shedding starts and peaks.
const EXCESS_EVICTIONS: (f64, f64) = (0.01, 0.05);
/// Where Redis evicts, a hot key is always worth more than the one that makes way for it.
const MOST_EVICTION_PRESSURE: f64 = 0.5;
/// After an OOM error that no sample follows, all is shed for so long, and then less and less.
const ALARM: (f64, f64) = (2.0, 10.0);
/// From half full to the high mark.
const SAMPLE_EVERY: (f64, f64) = (1.0, 0.1);

/// What INFO says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// The bytes that count against `maxmemory`.
    pub used: u64,
    pub maxmemory: u64,
    /// How many keys Redis could evict. `None` if it answers OOM instead.
    pub evictable: Option<u64>,
    pub evicted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sampler {
    Starting,
    Working,
    Failing,
}

pub(super) struct Memory {
    settings: AdmissionSettings,
    sampler: Sampler,
    sample: Option<Sample>,
    sampled_at: Time,
    excess_evictions: f64,
    last_oom: Option<Time>,
    /// Running totals of bytes: let through, answered by Redis, and answered before the last sample.
    admitted: u64,
    settled: u64,
    seen: u64,
}

impl Memory {
    pub fn new(settings: AdmissionSettings) -> Self {
        let (sample, sampled_at, excess_evictions, last_oom, admitted, settled, seen) =
            Default::default();
        let sampler = Sampler::Starting;
        Self {
            settings,
            sampler,
            sample,
            sampled_at,
            excess_evictions,
            last_oom,
            admitted,
            settled,
            seen,
        }
    }

    /// `settled` is what [`Self::settled`] was when Redis was asked.
    pub fn observe(&mut self, mut sample: Sample, settled: u64, now: Time) {
        sample.evictable.take_if(|_| sample.maxmemory == 0);
        self.excess_evictions = match (self.sample, sample.evictable) {
            (Some(last), Some(keys)) if sample.used >= sample.maxmemory / 2 => {
                let evicted = sample.evicted.saturating_sub(last.evicted) as f64;
                let minutes = now.since(self.sampled_at).as_secs_f64() / 60.0;
                let allowed = self.settings.evictions_per_minute * minutes;
                (self.excess_evictions + evicted / keys.max(1) as f64 - allowed)
                    .clamp(0.0, EXCESS_EVICTIONS.1)
            }
            _ => 0.0,
        };
        (self.sampler, self.sample, self.sampled_at) = (Sampler::Working, Some(sample), now);
        (self.seen, self.last_oom) = (settled, None);
    }

    /// The last sample stands, unless there will be no more.
    pub fn miss_sample(&mut self, for_good: bool) {
        self.sampler = Sampler::Failing;
        self.sample.take_if(|_| for_good);
    }

    pub fn note_oom(&mut self, now: Time) {
        self.last_oom = Some(now);
    }

    pub fn used(&self) -> Option<u64> {
        self.sample.map(|sample| sample.used)
    }

    pub fn limit(&self) -> Option<f64> {
        match self.sample?.maxmemory {
            0 => self.settings.budget.map(|budget| budget as f64),
            maxmemory => Some(maxmemory as f64),
        }
    }

    pub fn is_past_budget(&self) -> bool {
        let sample = self.sample.filter(|sample| sample.maxmemory == 0);
        sample.zip(self.settings.budget).is_some_and(|(sample, budget)| sample.used > budget as u64)
    }

    /// Zero where nothing is shed, and one where everything is.
    pub fn pressure(&self, now: Time) -> f64 {
        let AdmissionSettings { soft_mark, high_mark, .. } = self.settings;
        let sampled = match self.evicts() {
            true => MOST_EVICTION_PRESSURE * progress(self.excess_evictions, EXCESS_EVICTIONS),
            false => progress(self.fullness(), (soft_mark, high_mark)),
        };
        let alarm = |oom| 1.0 - progress(now.since(oom).as_secs_f64(), ALARM);
        sampled.max(self.last_oom.map_or(0.0, alarm))
    }

    /// Whether one write may take `bytes`, of which `charged` are admitted already.
    pub fn has_room(&self, bytes: u64, charged: u64) -> bool {
        let Some(limit) = self.limit() else { return true };
        let free = (1.0 - self.fullness()).max(if self.evicts() { EVICTABLE } else { 0.0 });
        let headroom = free * limit + charged as f64;
        self.unseen() - (charged as f64) < self.share() && bytes as f64 <= headroom * LARGEST_WRITE
    }

    /// Whether a write of `bytes` should wait for the next sample. It does so with some of the
    /// share left, for writes on other threads that have just been told to go ahead.
    pub fn needs_sample_for(&self, bytes: u64, now: Time) -> bool {
        let is_risky = bytes as f64 > self.share() && now.since(self.sampled_at) > FRESH;
        match self.sampler {
            Sampler::Starting => true,
            Sampler::Working => is_risky || self.unseen() >= self.share() * 0.75,
            Sampler::Failing => false,
        }
    }

    /// Tells whether it is time to ask for a sample, so that nothing has to wait for one.
    pub fn charge(&mut self, bytes: u64) -> bool {
        self.admitted += bytes;
        self.unseen() >= self.share() / 2.0
    }

    pub fn settle(&mut self, bytes: u64) {
        self.settled += bytes;
    }

    pub fn settled(&self) -> u64 {
        self.settled
    }

    pub fn sample_every(&self, now: Time) -> Duration {
        let high_mark = self.settings.high_mark;
        let tightness = match self.evicts() {
            true => self.pressure(now) / MOST_EVICTION_PRESSURE,
            false => progress(self.fullness(), (high_mark.min(0.5), high_mark)),
        };
        let (slowest, fastest) = SAMPLE_EVERY;
        Duration::from_secs_f64(slowest + (fastest - slowest) * tightness.min(1.0))
    }

    fn evicts(&self) -> bool {
        self.sample.is_some_and(|sample| sample.evictable.is_some())
    }

    fn fullness(&self) -> f64 {
        let known = self.sample.zip(self.limit());
        known.map_or(0.0, |(sample, limit)| (sample.used as f64 + self.unseen()) / limit)
    }

    fn unseen(&self) -> f64 {
        (self.admitted - self.seen) as f64
    }

    fn share(&self) -> f64 {
        self.limit().map_or(f64::INFINITY, |limit| limit * (1.0 - self.settings.high_mark) / FLEET)
    }
}

/// How far `value` has come on the way `from` one bound `to` the other.
fn progress(value: f64, (from, to): (f64, f64)) -> f64 {
    if value >= to { 1.0 } else { ((value - from) / (to - from)).max(0.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 64_000_000;
    const NOW: Time = Time(1000);

    fn at(percent: u64) -> Sample {
        Sample { used: LIMIT / 100 * percent, maxmemory: LIMIT, ..Sample::default() }
    }

    fn after(sample: Sample) -> Memory {
        let mut memory = Memory::new(AdmissionSettings::default());
        memory.observe(sample, 0, NOW);
        memory
    }

    /// Writes for as long as it may, and gives the bytes.
    fn spend(memory: &mut Memory) -> u64 {
        let before = memory.admitted;
        while memory.pressure(NOW) < 1.0 && memory.has_room(1000, 0) {
            memory.charge(1000);
        }
        memory.admitted - before
    }

    #[test]
    fn pressure_and_the_pace_of_samples_rise_with_the_memory_used() {
        let pressures = [10, 75, 81, 90, 120].map(|percent| after(at(percent)).pressure(NOW));
        assert_eq!(
            pressures.map(|pressure| (pressure * 100.0).round() as u8),
            [0, 0, 40, 100, 100]
        );
        let gaps = [10, 70, 95].map(|percent| after(at(percent)).sample_every(NOW));
        assert!(gaps[0] > gaps[1] && gaps[1] > gaps[2], "{gaps:?}");
    }

    #[test]
    fn sixty_sidecars_with_old_samples_stay_within_the_limit() {
        let spent: u64 = (0..60).map(|_| spend(&mut after(at(0)))).sum();
        assert!(spent > 0 && at(90).used + spent < LIMIT, "{spent}");
    }

    #[test]
    fn a_sample_frees_only_the_bytes_that_redis_had_answered_for() {
        let mut memory = after(at(0));
        let spent = spend(&mut memory);
        memory.observe(at(0), memory.settled(), NOW);
        assert!(memory.needs_sample_for(1, NOW));
        assert_eq!(spend(&mut memory), 0);
        memory.settle(spent);
        memory.observe(at(0), memory.settled(), NOW);
        assert_eq!(spend(&mut memory), spent);
    }

    #[test]
    fn a_large_write_needs_a_fresh_sample_and_ample_headroom() {
        let memory = after(at(60));
        assert!(!memory.needs_sample_for(LIMIT / 20, NOW));
        assert!(memory.needs_sample_for(LIMIT / 20, NOW + Duration::from_secs(1)));
        assert!(memory.has_room(LIMIT / 20, 0) && !memory.has_room(LIMIT / 5, 0));
    }

    #[test]
    fn a_full_redis_that_evicts_is_under_pressure_only_while_it_evicts_fast() {
        let full = |evicted| Sample { evictable: Some(100_000), evicted, ..at(100) };
        let (mut memory, mut now, mut evicted) = (after(full(0)), NOW, 0);
        let pressures = [100, 5000, 100].map(|each_second| {
            for _ in 0..120 {
                (now, evicted) = (now + Duration::from_secs(1), evicted + each_second);
                memory.observe(full(evicted), 0, now);
            }
            memory.pressure(now)
        });
        assert_eq!(pressures, [0.0, MOST_EVICTION_PRESSURE, 0.0]);
    }

    #[test]
    fn without_samples_an_oom_error_sheds_everything_and_then_wears_off() {
        let mut memory = after(at(0));
        memory.miss_sample(true);
        memory.note_oom(NOW);
        let later = |seconds| memory.pressure(NOW + Duration::from_secs(seconds));
        assert_eq!([1, 6, 10].map(later), [1.0, 0.5, 0.0]);
    }
}

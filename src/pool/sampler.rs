//! Asks Redis for its memory and CPU, as often as admission needs.

use std::{future::pending, time::Duration};

use redis::InfoDict;
use tokio::time::{sleep, timeout};

use super::{ControlError, Pool, container::Container};
use crate::{
    admission::{Admission, METRICS, Sample},
    clock::Time,
    telemetry::Throttle,
};

/// Shorter spans of CPU time are mostly noise.
const CPU_SPAN: Duration = Duration::from_millis(500);
const RETRY_UNANSWERED: Duration = Duration::from_millis(100);
/// Each refusal is an entry in the ACL log.
const RETRY_REFUSED: Duration = Duration::from_secs(30);
/// A `volatile-*` policy with a smaller share of keys that have a TTL is about to answer OOM.
const LEAST_VOLATILE_SHARE: f64 = 0.1;

pub struct Sampler<'a> {
    admission: &'a Admission,
    pool: &'a Pool,
    container: Container,
    /// When the span began, and Redis's CPU seconds then.
    cpu_span: (Time, Option<f64>),
    refused_until: Time,
    limit_log: Throttle,
    refusal_log: Throttle,
}

impl<'a> Sampler<'a> {
    pub fn new(admission: &'a Admission, pool: &'a Pool, threads: usize) -> Self {
        let (cpu_span, refused_until, limit_log, refusal_log) = Default::default();
        let container = Container::own(threads);
        Self { admission, pool, container, cpu_span, refused_until, limit_log, refusal_log }
    }

    /// Runs for as long as the sidecar does.
    pub async fn run(mut self) {
        let mut last_settled = None;
        loop {
            if self.admission.sample_every(Time::now()).is_none() {
                self.admission.sample_wanted().await;
            }
            let settled = self.admission.settled();
            let info = self.sample(settled).await;
            self.measure_cpu(info.as_ref());
            if info.is_none() {
                sleep(RETRY_UNANSWERED).await;
            } else if last_settled.replace(settled) == Some(settled) {
                // Redis has answered no write since the last one, so asking again at once is no use.
                sleep(Duration::from_millis(1)).await;
            }
            let period = self.admission.sample_every(Time::now()).unwrap_or_default();
            let wanted = async {
                match Time::now() < self.refused_until {
                    true => pending().await,
                    false => self.admission.sample_wanted().await,
                }
            };
            let _ = timeout(period, wanted).await;
        }
    }

    async fn sample(&mut self, settled: u64) -> Option<InfoDict> {
        if Time::now() < self.refused_until {
            self.admission.miss_sample(true, Time::now());
            return None;
        }
        METRICS.memory_samples.increment(1);
        let mut command = redis::cmd("INFO");
        let info = self.pool.query(command.arg(&["memory", "stats", "cpu", "keyspace"])).await;
        let cause = match info {
            Ok(info) if let Some(sample) = memory_in(&info) => {
                self.admission.observe(sample, settled, Time::now());
                self.explain_limit(sample);
                return Some(info);
            }
            Ok(_) => "its reply has no used_memory".to_owned(),
            Err(ControlError::Refused(cause)) if !cause.contains("BUSY") => cause,
            Err(_) => {
                self.admission.miss_sample(false, Time::now());
                return None;
            }
        };
        self.refused_until = Time::now() + RETRY_REFUSED;
        self.admission.miss_sample(true, Time::now());
        if self.admission.guards_memory() && self.refusal_log.allows_once() {
            tracing::warn!(
                %cause,
                "the upstream URL's user gets no INFO, so fills are shed only after an OOM error, and no budget is enforced"
            );
        }
        None
    }

    fn explain_limit(&self, sample: Sample) {
        match (sample.maxmemory > 0, self.admission.has_budget()) {
            (false, false) if self.admission.guards_memory() && self.limit_log.allows_once() => {
                tracing::warn!(
                    "Redis has no maxmemory and admission.budget is not set, so no fill is shed for memory"
                );
            }
            (true, true) if self.limit_log.allows_once() => {
                tracing::warn!("admission.budget is ignored, since Redis has a maxmemory");
            }
            _ => {}
        }
    }

    fn measure_cpu(&mut self, info: Option<&InfoDict>) {
        let (now, (began, before)) = (Time::now(), self.cpu_span);
        let span = now.since(began);
        if span < CPU_SPAN {
            return;
        }
        let seconds = info.and_then(cpu_seconds_in);
        let redis = seconds.zip(before).map_or(0.0, |(after, before)| after - before);
        self.admission.observe_cpu(self.container.load(span).max(redis / span.as_secs_f64()));
        self.cpu_span = (now, seconds);
    }
}

fn memory_in(info: &InfoDict) -> Option<Sample> {
    let number = |field| info.get::<u64>(field).unwrap_or(0);
    let dbs: Vec<String> =
        info.keys().filter(|name| name.starts_with("db")).filter_map(|db| info.get(db)).collect();
    let total = |label: &str| -> u64 {
        let parts = dbs.iter().flat_map(|db| db.split(','));
        parts.filter_map(|part| part.strip_prefix(label)?.parse::<u64>().ok()).sum()
    };
    let (keys, volatile) = (total("keys="), total("expires="));
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    let evictable = match policy.split('-').next() {
        Some("allkeys") => Some(keys),
        Some("volatile") if volatile as f64 >= keys as f64 * LEAST_VOLATILE_SHARE => Some(volatile),
        _ => None,
    };
    Some(Sample {
        used: info.get::<u64>("used_memory")?.saturating_sub(number("mem_not_counted_for_evict")),
        maxmemory: number("maxmemory"),
        evictable,
        evicted: number("evicted_keys"),
    })
}

/// Commands run on one thread, so that is the one that can run out.
fn cpu_seconds_in(info: &InfoDict) -> Option<f64> {
    let seconds = |mode| {
        let field = |suffix| info.get::<f64>(&format!("used_cpu_{mode}{suffix}"));
        field("_main_thread").or_else(|| field(""))
    };
    Some(seconds("user")? + seconds("sys")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volatile_policy_evicts_only_while_enough_keys_have_a_ttl() {
        let evictable = |policy: &str, expires: u64| {
            let text = format!(
                "used_memory:9\r\nmaxmemory_policy:{policy}\r\n\
                 db0:keys=900,expires=0,subexpiry=7\r\ndb3:keys=100,expires={expires}\r\n"
            );
            memory_in(&InfoDict::new(&text)).unwrap().evictable
        };
        assert_eq!(evictable("allkeys-lfu", 5), Some(1000));
        assert_eq!(evictable("volatile-lru", 100), Some(100));
        assert_eq!(evictable("volatile-lru", 5), None);
        assert_eq!(evictable("noeviction", 100), None);
    }
}

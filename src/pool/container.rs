//! How much of the CPU that the sidecar may use is in use.

use std::{
    fs,
    num::NonZero,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::config::Cgroup;

/// The unit of `/proc/self/stat`, on every architecture that Linux still has.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Container {
    meters: Vec<Meter>,
}

/// A running total of CPU time, and the cores that it has to share.
struct Meter {
    source: Source,
    cores: f64,
    last: Option<f64>,
}

enum Source {
    CgroupV2(PathBuf),
    CgroupV1(PathBuf),
    Process(PathBuf),
}

impl Container {
    pub fn own(threads: usize) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self::under(Path::new("/"), threads.min(cores))
    }

    /// The process's own threads can run out, and so can the quota of any cgroup that it is in.
    /// A cgroup with no quota may be the whole machine, whose load is not the sidecar's concern.
    fn under(root: &Path, threads: usize) -> Self {
        let process = (Source::Process(root.join("proc/self/stat")), threads as f64);
        let quotas = Cgroup::all(root, "cpu").into_iter().filter_map(|group| match group {
            Cgroup::V2(group) => quota_v2(&group),
            Cgroup::V1 { mount, path } => quota_v1(&mount, &path),
        });
        let meter = |(source, cores)| Meter { source, cores, last: None };
        Self { meters: [process].into_iter().chain(quotas).map(meter).collect() }
    }

    /// The share in use of whichever is scarcest, over the `span` since the last call.
    pub fn load(&mut self, span: Duration) -> f64 {
        let load = |meter: &mut Meter| {
            let before = std::mem::replace(&mut meter.last, meter.source.seconds());
            Some((meter.last? - before?) / (span.as_secs_f64() * meter.cores))
        };
        self.meters.iter_mut().filter_map(load).fold(0.0, f64::max)
    }
}

impl Source {
    fn seconds(&self) -> Option<f64> {
        match self {
            Self::CgroupV2(stat) => {
                let text = read(stat);
                let micros = text.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
                Some(number(micros)? / 1e6)
            }
            Self::CgroupV1(usage) => Some(number(&read(usage))? / 1e9),
            Self::Process(stat) => {
                // The program's name comes in brackets, and may hold anything.
                let text = read(stat);
                let user_and_system = text.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
                Some(user_and_system.map(number).sum::<Option<f64>>()? / TICKS_PER_SECOND)
            }
        }
    }
}

fn quota_v2(group: &Path) -> Option<(Source, f64)> {
    let limit = read(&group.join("cpu.max"));
    let (quota, period) = limit.split_once(' ')?;
    Some((Source::CgroupV2(group.join("cpu.stat")), number(quota)? / number(period)?))
}

fn quota_v1(mount: &Path, group: &Path) -> Option<(Source, f64)> {
    let setting = |name| number(&read(&mount.join("cpu").join(group).join(name)));
    let cores = setting("cpu.cfs_quota_us")? / setting("cpu.cfs_period_us")?;
    let usage = mount.join("cpuacct").join(group).join("cpuacct.usage");
    (cores > 0.0).then_some((Source::CgroupV1(usage), cores))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Files<'a> = &'a [(&'a str, &'a str)];

    /// The load of two threads over a second in which some files change.
    fn load(before: Files<'_>, after: Files<'_>) -> f64 {
        let root = tempfile::tempdir().unwrap();
        let write = |files| Cgroup::write_files(root.path(), files);
        write(before);
        let mut container = Container::under(root.path(), 2);
        assert_eq!(container.load(Duration::from_secs(1)), 0.0);
        write(after);
        container.load(Duration::from_secs(1))
    }

    #[test]
    fn a_v2_quota_counts_even_on_a_parent() {
        let before = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("@/pod/app/cpu.max", "max 100000\n"),
            ("@/pod/cpu.max", "50000 100000\n"),
            ("@/pod/cpu.stat", "usage_usec 1000000\nuser_usec 5\n"),
        ];
        assert_eq!(load(&before, &[("@/pod/cpu.stat", "usage_usec 1250000\n")]), 0.5);
    }

    #[test]
    fn a_v1_quota_is_found_under_the_host_s_name() {
        let before = [
            ("proc/self/cgroup", "4:cpuset:/x\n3:cpu,cpuacct:/docker/abc\n"),
            ("@/cpu/cpu.cfs_quota_us", "200000\n"),
            ("@/cpu/cpu.cfs_period_us", "100000\n"),
            ("@/cpuacct/cpuacct.usage", "0\n"),
        ];
        assert_eq!(load(&before, &[("@/cpuacct/cpuacct.usage", "1500000000\n")]), 0.75);
    }

    #[test]
    fn without_a_quota_only_the_process_counts() {
        let before = [
            ("proc/self/cgroup", "1:cpu:/\n"),
            ("@/cpu/cpu.cfs_quota_us", "-1\n"),
            ("@/cpu/cpu.cfs_period_us", "100000\n"),
            ("proc/self/stat", "7 (a) b) S 1 7 7 0 -1 0 0 0 0 0 100 100 9 9"),
        ];
        let after = [("proc/self/stat", "7 (a) b) S 1 7 7 0 -1 0 0 0 0 0 130 120 9 9")];
        assert_eq!(load(&before, &after), 0.25);
    }
}

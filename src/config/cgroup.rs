//! The control groups that this process is in, and the memory that they allow it.

use std::fs;
use std::path::{Path, PathBuf};

/// What version 1 shows for no limit depends on the page size, and is always above this.
const UNLIMITED: u64 = 1 << 60;

pub enum Cgroup {
    /// Its directory.
    V2(PathBuf),
    /// Each controller has its own tree under `mount`, with the group at `path` in it.
    V1 { mount: PathBuf, path: PathBuf },
}

impl Cgroup {
    /// The process's groups that may have `controller`, and their parents, whose limits hold too.
    pub fn all(root: &Path, controller: &str) -> Vec<Self> {
        let (mount, mut groups) = (root.join("sys/fs/cgroup"), Vec::new());
        for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            // A container may see its own cgroup at the top of the mount, under the host's name.
            for path in Path::new(path.trim_start_matches('/')).ancestors() {
                if controllers.is_empty() {
                    groups.push(Self::V2(mount.join(path)));
                } else if controllers.split(',').any(|one| one == controller) {
                    groups.push(Self::V1 { mount: mount.clone(), path: path.into() });
                }
            }
        }
        groups
    }

    /// The bytes past which this process is killed or throttled, if there is such a limit.
    pub fn memory_limit() -> Option<usize> {
        memory_limit_under(Path::new("/"))
    }
}

/// A default size, cut down to one of so many `parts` of the memory limit.
pub(super) fn fit(size: usize, parts: usize) -> usize {
    Cgroup::memory_limit().map_or(size, |limit| size.min(limit / parts))
}

fn memory_limit_under(root: &Path) -> Option<usize> {
    let files = Cgroup::all(root, "memory").into_iter().flat_map(|group| match group {
        Cgroup::V2(group) => vec![group.join("memory.max"), group.join("memory.high")],
        Cgroup::V1 { mount, path } => {
            vec![mount.join("memory").join(path).join("memory.limit_in_bytes")]
        }
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|limit| (1..UNLIMITED).contains(limit)).min()?.try_into().ok()
}

#[cfg(test)]
impl Cgroup {
    /// In a name, `@` stands for the mount.
    pub(crate) fn write_files(root: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = root.join(name.replace('@', "sys/fs/cgroup"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        Cgroup::write_files(root.path(), &[("proc/self/cgroup", groups)]);
        Cgroup::write_files(root.path(), files);
        memory_limit_under(root.path())
    }

    #[test]
    fn the_lowest_v2_limit_counts_even_on_a_parent() {
        let (own, parent) = (("@/pod/app/memory.max", "900\n"), ("@/pod/memory.max", "700\n"));
        let high = ("@/pod/app/memory.high", "500\n");
        assert_eq!(limit("0::/pod/app\n", &[own]), Some(900));
        assert_eq!(limit("0::/pod/app\n", &[own, parent]), Some(700));
        assert_eq!(limit("0::/pod/app\n", &[own, parent, high]), Some(500));
        assert_eq!(limit("0::/\n", &[("@/memory.max", "300\n")]), Some(300));
    }

    #[test]
    fn a_v1_memory_limit_is_found_under_the_host_s_name() {
        let files = [("@/memory/memory.limit_in_bytes", "4096\n")];
        assert_eq!(limit("4:memory:/docker/abc\n0::/\n", &files), Some(4096));
    }

    #[test]
    fn each_way_to_have_no_limit_is_none() {
        let v1 = [("@/memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit("4:memory:/\n", &v1), None);
        assert_eq!(limit("0::/\n", &[("@/memory.max", "max\n")]), None);
        assert_eq!(limit("", &[]), None);
    }
}

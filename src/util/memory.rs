//! Refuses a job that the memory cannot hold, before it starts.
//!
//! A failed allocation aborts the process, and a cgroup kills it with no message at all, so neither
//! can be caught afterwards. The limits are read from Linux's `/proc` and `/sys`.

use anyhow::Result;
use std::fmt;
use std::fs;
use std::path::Path;

/// A smaller need is not worth the time that it takes to read the limits.
const NEGLIGIBLE: usize = 32 << 20;

/// A job needs more memory than the process can get. Python raises `MemoryError` for it.
#[derive(Debug)]
pub struct OutOfMemory(String);

impl OutOfMemory {
    pub(crate) fn on_gpu() -> Self {
        let advice = "lower <train.batch_size> or <model.hidden>, or use <train.device=cpu>";
        Self(format!("the GPU has too little free memory; {advice}"))
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for OutOfMemory {}

/// Fails unless `bytes` more can be had. `job` begins the message, and `advice` ends it.
pub(crate) fn check(job: &str, bytes: usize, advice: &str) -> Result<()> {
    if bytes < NEGLIGIBLE {
        return Ok(());
    }
    match least_room(Path::new("/")) {
        Some(room) if room.bytes < bytes => {
            let need = gigabytes(bytes);
            let left = gigabytes(room.bytes);
            let limit = room.limit;
            let message = format!(
                "{job} needs about {need} of memory, and {limit} has {left} left; {advice}"
            );
            Err(OutOfMemory(message).into())
        }
        _ => Ok(()),
    }
}

fn gigabytes(bytes: usize) -> String {
    format!("{:.2} GB", bytes as f64 / 1e9)
}

/// What one limit leaves to this process.
#[derive(Debug, PartialEq)]
struct Room {
    bytes: usize,
    limit: &'static str,
}

/// The tightest of the limits in the file system at `root`.
fn least_room(root: &Path) -> Option<Room> {
    let process = root.join("proc/self");
    let rooms = [
        on_machine(&root.join("proc/meminfo")),
        under_rlimit(&process, "Max address space", "VmSize:", "the limit of `ulimit -v`"),
        under_rlimit(&process, "Max data size", "VmData:", "the limit of `ulimit -d`"),
    ];
    rooms.into_iter().flatten().chain(in_cgroups(root)).min_by_key(|room| room.bytes)
}

/// The number after `key` at the start of a line. `None` for a word such as `unlimited` or `max`.
fn number(file: &Path, key: &str) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn on_machine(meminfo: &Path) -> Option<Room> {
    let kilobytes = number(meminfo, "MemAvailable:")? + number(meminfo, "SwapFree:")?;
    Some(Room { bytes: 1024 * kilobytes, limit: "the machine" })
}

fn under_rlimit(process: &Path, name: &str, usage: &str, limit: &'static str) -> Option<Room> {
    let most = number(&process.join("limits"), name)?;
    let used = 1024 * number(&process.join("status"), usage)?;
    Some(Room { bytes: most.saturating_sub(used), limit })
}

/// Containers and Slurm jobs are cgroups. The limit of every group above our own applies too.
fn in_cgroups(root: &Path) -> Vec<Room> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut rooms = Vec::new();
    for line in memberships.lines() {
        // Only anonymous memory counts as used, since the system drops cached files to make room.
        let (mount, group, limit_file, usage) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", group, "memory.max", "anon "),
            [_, "memory", group] => {
                ("sys/fs/cgroup/memory", group, "memory.limit_in_bytes", "total_rss ")
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            let Some(most) = number(&folder.join(limit_file), "") else { continue };
            let used = number(&folder.join("memory.stat"), usage).unwrap_or(0);
            rooms.push(Room { bytes: most.saturating_sub(used), limit: "the container or cgroup" });
        }
    }
    rooms
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The room on a machine with 1,024,000 bytes free, and with these further files.
    fn room_with(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        let meminfo =
            ("proc/meminfo", "MemTotal: 5000 kB\nMemAvailable: 900 kB\nSwapFree: 100 kB\n");
        for (name, text) in files.iter().chain([&meminfo]) {
            crate::util::files::replace_with(&root.path().join(name), text).unwrap();
        }
        least_room(root.path()).unwrap().bytes
    }

    #[test]
    fn a_cgroup_without_a_limit_leaves_the_machines_memory() {
        let files = [("proc/self/cgroup", "0::/job\n"), ("sys/fs/cgroup/job/memory.max", "max\n")];
        assert_eq!(room_with(&files), 1_024_000);
    }

    #[test]
    fn the_limit_of_a_parent_cgroup_applies_and_cached_files_are_free() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "9000\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n"),
        ];
        assert_eq!(room_with(&files), 4000);
    }

    #[test]
    fn a_container_on_cgroups_version_1_finds_its_group_at_the_mount() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a1\n4:memory:/docker/a1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 5\ntotal_cache 3000\ntotal_rss 2000\n"),
        ];
        assert_eq!(room_with(&files), 3000);
    }
}

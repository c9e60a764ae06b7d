//! What the computer under the mock has to give.

use std::fs;
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use zerocopy::{FromBytes, IntoBytes};

/// The bytes of memory that this process can still take, within its control group's limit.
pub fn available_memory() -> u64 {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let system = field(&meminfo, "MemAvailable:").map(|kib| kib << 10);
    system
        .into_iter()
        .chain(group_room())
        .min()
        .unwrap_or(u64::MAX)
}

pub(crate) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, NonZero::get) as u32
}

/// A time that all processes of this computer share.
pub(crate) fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

pub(crate) fn random<T: FromBytes + IntoBytes>() -> jumar_hal::Result<T> {
    let lacking = |error| format!("the system has no random numbers: {error}");
    let mut value = T::new_zeroed();
    let filled = getrandom::fill(value.as_mut_bytes());
    filled.map_err(|error| jumar_hal::ErrorKind::Runtime.because(lacking(error)))?;
    Ok(value)
}

/// The least room that this process's control group, or one above it, has left.
fn group_room() -> Option<u64> {
    const VERSION_2: [&str; 4] = ["0::", "", "memory.max", "memory.current"];
    const VERSION_1: [&str; 4] = [
        ":memory:",
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
    ];
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let rooms = [VERSION_2, VERSION_1].map(|[marker, mount, limit, usage]| {
        let (_, own) = groups.lines().find_map(|line| line.split_once(marker))?;
        let mount = Path::new("/sys/fs/cgroup").join(mount);
        let folders = Path::new(own.trim_start_matches('/')).ancestors();
        let room = |folder| room_in(&mount.join(folder), limit, usage);
        folders.filter_map(room).min()
    });
    rooms.into_iter().flatten().min()
}

fn room_in(folder: &Path, limit: &str, usage: &str) -> Option<u64> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let number = |name| read(name)?.trim().parse::<u64>().ok();
    let limit = number(limit)?;
    // The kernel gives up cached files before it refuses memory.
    let cached = field(&read("memory.stat").unwrap_or_default(), "inactive_file ").unwrap_or(0);
    Some(limit.saturating_sub(number(usage)?.saturating_sub(cached)))
}

fn field(text: &str, label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_room_is_its_limit_less_what_cannot_be_reclaimed() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        write("max", "1000\n");
        write("current", "700\n");
        write("memory.stat", "active_file 5\ninactive_file 200\n");
        assert_eq!(room_in(folder.path(), "max", "current"), Some(500));
        write("max", "max\n");
        assert_eq!(room_in(folder.path(), "max", "current"), None);
    }
}

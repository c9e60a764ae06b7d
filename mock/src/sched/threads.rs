//! Whether any thread of this process could still call.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{env, fs, thread};

use jumar_hal::diagnostics::Watch;
use nix::libc::{FUTEX_CMD_MASK, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, SYS_futex};

/// What the system says about a thread. Nothing, if it does not.
fn read(thread: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).unwrap_or_default()
}

/// Whether this is a test's thread. Cargo keeps tests in `deps`, and they run on threads with names.
pub(super) fn is_a_test() -> bool {
    let is_in_deps = |program: PathBuf| program.parent().is_some_and(|it| it.ends_with("deps"));
    thread::current().name().is_some_and(|name| name != "main")
        && env::current_exe().is_ok_and(is_in_deps)
}

/// Whether every thread waits in jumar, is one of jumar's own, or sleeps until another wakes it.
///
/// In a test the main thread is the harness, whose timed sleep between tests does not count.
pub(super) fn none_can_call(is_in_a_test: bool) -> bool {
    let Ok(entries) = fs::read_dir("/proc/self/task") else {
        return false;
    };
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let (threads, waiting): (HashSet<u32>, _) = (ids.collect(), Watch::waiting_threads());
    let main = std::process::id();
    // A thread without a name of its own has the program's.
    let program = read(main, "comm");
    threads
        .iter()
        .filter(|id| !waiting.contains(id))
        .all(|&thread| {
            let name = read(thread, "comm");
            let is_harness = thread == main && is_in_a_test;
            (name.starts_with("jumar-") && name != program)
                || sleeps_for_a_sibling(&read(thread, "syscall"), &threads, is_harness)
        })
}

/// Whether `syscall`, its number and then its arguments, is a wait on a lock, a channel or a join.
fn sleeps_for_a_sibling(syscall: &str, threads: &HashSet<u32>, may_be_timed: bool) -> bool {
    let mut words = syscall.split_whitespace();
    let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(SYS_futex);
    let arguments = words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let [_, op, value, timeout, ..] = arguments.collect::<Vec<_>>()[..] else {
        return false;
    };
    let op = op as i32;
    // A join waits on a word that holds the thread's id.
    let is_local = op & FUTEX_PRIVATE_FLAG != 0 || threads.contains(&(value as u32));
    is_futex
        && [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(op & FUTEX_CMD_MASK))
        && is_local
        && (timeout == 0 || may_be_timed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_endless_wait_on_this_process_counts_as_asleep() {
        let threads = HashSet::from([0x77]);
        let asleep =
            |rest| sleeps_for_a_sibling(&format!("{SYS_futex} 0x10 {rest}"), &threads, false);
        assert!(asleep("0x89 0x1 0x0 0x0 0xffffffff"), "a channel");
        assert!(asleep("0x109 0x77 0x0 0x0 0xffffffff"), "a join");
        assert!(!asleep("0x89 0x1 0x7ffc00 0x0 0xffffffff"), "a timed wait");
        assert!(
            !asleep("0x109 0x0 0x0 0x0 0xffffffff"),
            "another process's semaphore"
        );
        for other in ["running", "", "0 0x3 0x80 0x0 0x0 0x0 0x0"] {
            assert!(!sleeps_for_a_sibling(other, &threads, true), "{other}");
        }
    }
}

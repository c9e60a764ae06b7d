//! How long a host serves, and what ends with it. Some tests run this program as a second process.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use jumar::ErrorKind::{Aborted, Network};
use jumar::{Rendezvous, RootInfo};

use super::{Job, call};
use crate::support::{PATIENCE, assert_error};

const CHILD_MARK: &str = "JUMAR_TEST_IS_CHILD";

/// Another process that runs one test. Its standard input ends when the parent says so.
struct Twin(Child);

impl Twin {
    /// Runs the test whose name contains `test`. `None` in that other process.
    fn start(test: &str) -> Option<Self> {
        if env::var_os(CHILD_MARK).is_some() {
            return None;
        }
        let child = Command::new(env::current_exe().unwrap())
            .args([test, "--nocapture"])
            .env(CHILD_MARK, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        Some(Self(child.unwrap()))
    }

    /// The next line that it prints.
    fn line(&mut self) -> String {
        let (stderr, mut line) = (self.0.stderr.as_mut().unwrap(), String::new());
        let mut unbuffered = BufReader::with_capacity(1, stderr);
        unbuffered.read_line(&mut line).unwrap();
        line
    }

    fn meeting(&mut self) -> Rendezvous {
        Rendezvous::from_root_info(&self.line().parse::<RootInfo>().unwrap())
    }

    fn assert_passes(mut self) {
        until("the other process ends", || self.has_ended());
        let output = [(); 3].map(|()| self.line()).concat();
        assert!(self.0.wait().unwrap().success(), "{output}");
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Hosts as rank 0 of 2, makes one call, and leaves when its standard input ends.
fn be_the_host() {
    let (host, info) = Rendezvous::host().unwrap();
    let comm = Job::new(2).join(&host, 0).unwrap();
    call(&comm, 0).unwrap();
    eprintln!("{info}");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    eprintln!("leaving");
}

#[test]
fn a_host_that_has_finished_serves_until_other_processes_have_left() {
    let Some(mut twin) = Twin::start("a_host_that_has_finished") else {
        return be_the_host();
    };
    let comm = Job::new(2).join(&twin.meeting(), 1).unwrap();
    call(&comm, 0).unwrap();
    twin.0.stdin = None;
    assert_eq!(twin.line(), "leaving\n");
    thread::sleep(Duration::from_millis(300));
    assert!(!twin.has_ended());
    assert_error(call(&comm, 8), Aborted, "rank 0 left the communicator");
    drop(comm);
    twin.assert_passes();
}

#[test]
fn a_host_that_is_killed_fails_the_ranks() {
    let Some(mut twin) = Twin::start("a_host_that_is_killed") else {
        return be_the_host();
    };
    let comm = Job::new(2).join(&twin.meeting(), 1).unwrap();
    call(&comm, 0).unwrap();
    drop(twin);
    let words = "rank 1 has lost the bootstrap's host at 127.0.0.1:";
    assert_error(call(&comm, 8), Network, words);
}

#[test]
fn a_host_that_was_dropped_stops_after_the_timeout() {
    let (host, info) = Rendezvous::host().unwrap();
    let job = Job::new(1).with_timeout(Duration::from_secs(3));
    let comm = job.join(&Rendezvous::from_root_info(&info), 0).unwrap();
    call(&comm, 0).unwrap();
    let dropped = Instant::now();
    drop(host);
    until("the host stops", || call(&comm, 0).is_err());
    assert!(dropped.elapsed() >= job.config.timeout);
    assert_error(call(&comm, 0), Network, "has lost the bootstrap's host");
}

#[test]
#[cfg(target_os = "linux")]
fn threads_and_sockets_end_with_the_communicators() {
    if let Some(mut twin) = Twin::start("threads_and_sockets_end") {
        assert_eq!(twin.line(), "all ended\n");
        return twin.assert_passes();
    }
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let held = || [count("/proc/self/task"), count("/proc/self/fd")];
    let before = held();
    drop(Rendezvous::host().unwrap());
    let (job, (host, _)) = (Job::new(4), Rendezvous::host().unwrap());
    let cluster = job.with_timeout(Duration::MAX).cluster(&host);
    drop(host);
    cluster.run_threads(|rank| call(&rank.comm, 8)).unwrap();
    assert!(held() > before);
    drop(cluster);
    until("threads and sockets have ended", || held() == before);
    eprintln!("all ended");
}

//! One run of a program, with a time limit.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// How long a launcher has to end its ranks.
const GRACE: Duration = Duration::from_secs(5);
const QUOTED_LINES: usize = 6;

/// What a program that succeeded has cost, from its start to its exit.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time_us: f64,
    /// The most that any one of its processes had resident.
    pub peak_bytes: f64,
}

pub struct Outcome {
    /// The times of a call that it reported, even if it failed later.
    pub times_us: Vec<f64>,
    pub cost: Result<Cost>,
}

pub fn command(program: impl AsRef<OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace());
    command
}

pub fn run(command: Result<Command>, timeout_s: u32) -> Outcome {
    let mut output = String::new();
    let cost = command.and_then(|command| capture(command, timeout_s, &mut output));
    let times_us = reported_times(&output);
    Outcome { times_us, cost }
}

/// From `jumar bench` as JSON, or from a C program as lines.
fn reported_times(output: &str) -> Vec<f64> {
    match serde_json::from_str::<serde_json::Value>(output) {
        Ok(json) => Vec::from_iter(json["rows"][0]["wall_us"].as_f64()),
        Err(_) => (output.lines())
            .filter_map(|line| line.strip_prefix("time_us ")?.parse().ok())
            .collect(),
    }
}

fn capture(mut command: Command, timeout_s: u32, output: &mut String) -> Result<Cost> {
    // Not pipes, which a rank that outlives its launcher would hold open.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let started = Instant::now();
    let child =
        (command.spawn()).with_context(|| format!("cannot run {:?}", command.get_program()));
    let pid = Pid::from_raw(child?.id() as i32);
    let (sender, ended) = mpsc::channel();
    thread::spawn(move || sender.send(wait(pid, started)));
    let end = ended.recv_timeout(Duration::from_secs(timeout_s.into()));
    if end.is_err() {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if kill(pid, signal).is_err() || ended.recv_timeout(GRACE).is_ok() {
                break;
            }
        }
    }
    *output = read(stdout)?;
    let (status, cost) = end.map_err(|_| anyhow!("not done within --timeout {timeout_s}"))??;
    if !status.success() {
        let errors = read(stderr)?;
        let lines =
            (errors.lines().map(str::trim)).filter(|line| line.contains(char::is_alphabetic));
        let mut quoted = vec![status.to_string()];
        quoted.extend(lines.take(QUOTED_LINES).map(String::from));
        bail!("{}", quoted.join("; "));
    }
    Ok(cost)
}

/// Only `wait4` tells the peak memory of one child.
#[allow(unsafe_code)]
fn wait(pid: Pid, started: Instant) -> io::Result<(ExitStatus, Cost)> {
    let mut status = 0;
    // SAFETY: it holds only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: it writes only `status` and `usage`.
    if unsafe { libc::wait4(pid.as_raw(), &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let cost = Cost {
        time_us: started.elapsed().as_secs_f64() * 1e6,
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    };
    Ok((ExitStatus::from_raw(status), cost))
}

fn read(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

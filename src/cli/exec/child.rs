//! Runs the program as if this process were not in between.
#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{self, SI_KERNEL};
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};

const FORWARDED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTERM,
];

/// How long the processes that a failed program has left are chased.
const CHASE: Duration = Duration::from_secs(10);

/// The signals that are meant for the program.
pub struct Signals {
    arrivals: SignalFd,
    inherited_mask: SigSet,
}

impl Signals {
    /// Keeps them from this thread, and from those that it starts.
    pub fn hold() -> Result<Self> {
        let set = SigSet::from_iter(FORWARDED);
        Ok(Self {
            inherited_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            arrivals: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?,
        })
    }

    fn forward(self, child: Pid) {
        while let Ok(Some(info)) = self.arrivals.read_signal() {
            let signal = Signal::try_from(info.ssi_signo as i32).ok();
            // The keys of a terminal signal the whole process group, so the program has those.
            let is_typed = info.ssi_code == SI_KERNEL
                && matches!(signal, Some(Signal::SIGINT | Signal::SIGQUIT));
            if !is_typed {
                let _ = kill(child, signal);
            }
        }
    }
}

/// Gives the program's status as a shell would: 128 + N if signal N ended it.
pub fn run(mut command: Command, signals: Signals) -> Result<u8> {
    let (parent, mask) = (Pid::this(), signals.inherited_mask);
    let prepare = move || {
        // The machine goes with this process, so the program cannot usefully outlive it.
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != parent {
            return Err(Errno::ESRCH.into());
        }
        mask.thread_set_mask().map_err(io::Error::from)
    };
    // SAFETY: it makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    // What the program leaves behind then becomes this process's to end.
    set_child_subreaper(true).context("cannot adopt the program's children")?;
    let spawned = command.spawn();
    let child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let pid = Pid::from_raw(child.id() as i32);
    let forwarder = thread::Builder::new().name("jumar-signals".into());
    forwarder
        .spawn(move || signals.forward(pid))
        .context("cannot start a thread")?;
    let status = loop {
        match reap(0) {
            Ok((ended, status)) if ended == pid => break status,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for the program"),
        }
    };
    if !status.success() {
        end_orphans();
    }
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8)
}

/// Any child that has ended. nix's own call fails on a real-time signal.
fn reap(flags: i32) -> nix::Result<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: it writes only `status`.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) })?;
    Ok((Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

/// Kills this process's children, and theirs as it inherits them.
fn end_orphans() {
    let (started, own) = (Instant::now(), Pid::this().to_string());
    let child = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name, in brackets, is followed by the state and the parent.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        (parent == own).then(|| Pid::from_raw(pid))
    };
    while let Ok((ended, _)) = reap(libc::WNOHANG)
        && started.elapsed() < CHASE
    {
        if ended.as_raw() == 0 {
            for pid in fs::read_dir("/proc")
                .into_iter()
                .flatten()
                .filter_map(child)
            {
                let _ = kill(pid, Signal::SIGKILL);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

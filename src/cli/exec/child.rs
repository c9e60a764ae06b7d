//! Runs the program as if this process were not in between.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::SI_KERNEL;
use nix::sys::prctl::set_pdeathsig;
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
    let spawned = command.spawn();
    let mut child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let pid = Pid::from_raw(child.id() as i32);
    let forwarder = thread::Builder::new().name("jumar-signals".into());
    forwarder
        .spawn(move || signals.forward(pid))
        .context("cannot start a thread")?;
    let status = child.wait().context("cannot wait for the program")?;
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8)
}

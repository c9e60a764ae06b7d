//! `--callers processes` on the mock: the command keeps the machine and the rendezvous, and runs
//! itself once for each rank.
//!
//! The children share one socket to it as their standard input. They send their errors there, so
//! that only the first is shown, and they exit when it ends.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use jumar::mock::Machine;
use jumar::testing::Mode;
use jumar::topology::Topology;
use jumar::{Communicator, Rendezvous};
use serde::{Deserialize, Serialize};

use super::joined::Member;
use super::{Job, classify};
use crate::faults::{FaultArgs, warn_of};
use crate::watch::Watch;
use crate::{Fault, is_closed_pipe};

/// Holds a child's [`Ticket`]. Unlike an argument, it is hidden from other users.
const TICKET_VARIABLE: &str = "JUMAR_BENCH_TICKET";
/// Long enough for the looks not to show in the timing.
const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// The period once all children are ending.
const EXIT_PERIOD: Duration = Duration::from_micros(100);
/// How long the other children get to end by themselves after one has failed.
const GRACE: Duration = Duration::from_secs(3);

/// What makes this process a rank of its parent's job.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    rank: usize,
    machine: String,
    root_info: String,
}

#[derive(Serialize, Deserialize)]
enum Complaint {
    ClosedOutput,
    Fault(String),
    Refusal(String),
}

/// By rank. None outlives this.
struct Children(Vec<Child>);

/// Runs the job in children, of which rank 0 prints the results.
pub fn launch(topology: &Topology, mode: Mode, watch: &Watch, faults: &FaultArgs) -> Result<()> {
    let machine = watch.machine(topology, mode).map_err(classify)?;
    faults.inject(&machine)?;
    // Each child has a thread that waits for this process, and never calls.
    machine.set_stall_patience(Duration::ZERO);
    let (_host, root_info) = Rendezvous::host().map_err(classify)?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(LOOK_PERIOD))?;
    let mut children = Children(Vec::new());
    for rank in 0..topology.ranks() {
        let (machine, root_info) = (machine.locator(), root_info.to_string());
        let ticket = serde_json::to_string(&Ticket {
            rank,
            machine,
            root_info,
        })?;
        let child = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(TICKET_VARIABLE, ticket)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .spawn();
        children
            .0
            .push(child.with_context(|| format!("cannot start a process for rank {rank}"))?);
    }
    // The socket now ends when the last child does, which cuts the last look short.
    drop(theirs);
    let outcome = children.watch(&ours);
    warn_of(&machine.report().unfired);
    outcome
}

impl Children {
    fn watch(&mut self, socket: &UnixStream) -> Result<()> {
        let (mut reader, mut line) = (BufReader::new(socket), Vec::new());
        let (mut death, mut troubled_at) = (None, None);
        loop {
            let statuses = self.0.iter_mut().map(Child::try_wait);
            let statuses = statuses.collect::<io::Result<Vec<_>>>()?;
            let died = |(rank, status): (usize, &Option<ExitStatus>)| {
                Some((rank, status.filter(|status| !status.success())?))
            };
            death = death.or_else(|| statuses.iter().enumerate().find_map(died));
            // The only error is that the period has passed.
            if line.ends_with(b"\n") {
                thread::sleep(LOOK_PERIOD);
            } else if reader
                .read_until(b'\n', &mut line)
                .is_ok_and(|len| len == 0)
            {
                thread::sleep(EXIT_PERIOD);
            }
            let is_troubled = death.is_some() || !line.is_empty();
            if statuses.iter().all(Option::is_some)
                || (is_troubled && troubled_at.get_or_insert_with(Instant::now).elapsed() > GRACE)
            {
                break;
            }
        }
        let complaint = (!line.is_empty()).then(|| serde_json::from_slice(&line));
        match (death, complaint) {
            (None, None) => Ok(()),
            // Rank 0 cannot flush an output that it has complained of, and exits with a status.
            (Some((rank, status)), complaint) if complaint.is_none() || status.code().is_none() => {
                let pid = self.0[rank].id();
                Err(Fault(format!(
                    "rank {rank} has died: process {pid} ended with {status}"
                ))
                .into())
            }
            (_, complaint) => match complaint.transpose()? {
                None | Some(Complaint::ClosedOutput) => Ok(()),
                Some(Complaint::Fault(text)) => Err(Fault(text).into()),
                Some(Complaint::Refusal(text)) => Err(anyhow!(text)),
            },
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
        }
        for child in &mut self.0 {
            let _ = child.wait();
        }
    }
}

impl Ticket {
    /// `None` unless this process is a child.
    pub fn of_this_process() -> Result<Option<Self>> {
        let text = env::var(TICKET_VARIABLE).ok();
        let ticket = text.map(|text| serde_json::from_str(&text)).transpose();
        ticket.with_context(|| format!("{TICKET_VARIABLE} is for the command's own use: unset it"))
    }

    /// Acts as the rank. The parent reports what goes wrong.
    pub fn serve(&self, job: &Job, out: &mut dyn Write) -> Result<()> {
        let parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        thread::Builder::new().spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(1);
        })?;
        let join = || {
            let machine = Machine::attach(&self.machine)?;
            let (npu, config) = (machine.npu(self.rank)?, job.args.usual_config());
            let rendezvous = Rendezvous::from_root_info(&self.root_info.parse()?);
            let comm = Communicator::join(&npu, &job.topology, &rendezvous, self.rank, &config)?;
            Ok((machine, comm, npu.stream()?))
        };
        let (machine, comm, stream) = match join() {
            Ok(joined) => joined,
            Err(error) => return complain(&parent, &classify(error)),
        };
        let mut member = Member::new(job, &comm, &stream, Some(&machine));
        member.run(out).or_else(|error| {
            // The complaint goes first, or that of a peer could overtake it.
            complain(&parent, &error)?;
            member.abort(&error);
            Ok(())
        })
    }
}

fn complain(mut parent: &UnixStream, error: &anyhow::Error) -> Result<()> {
    let complaint = match format!("{error:#}") {
        _ if is_closed_pipe(error) => Complaint::ClosedOutput,
        text if error.is::<Fault>() => Complaint::Fault(text),
        text => Complaint::Refusal(text),
    };
    // One write, so that lines do not mix.
    Ok(parent.write_all((serde_json::to_string(&complaint)? + "\n").as_bytes())?)
}

//! A rank joins with the topology of all, but HCCL tells it only its own device. So the ranks first
//! answer a roll call, which the first of them holds.
//!
//! It is on a socket of the abstract namespace, which leaves no file. The name has the machine's
//! number, so two jobs never meet, and only the same user is heard.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use jumar::Rendezvous;
use jumar::topology::id_ranges;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::settings::Settings;
use super::translate;
use crate::abi::constants::*;
use crate::entry;
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Cause, Refusal, Result, refuse};
use crate::runtime::backlog::WARN_AFTER;

const LAZY: &str =
    "under PyTorch a rank joins at its first collective, so it may have skipped that";
const POLL_PERIOD: Duration = Duration::from_millis(1);
/// How long a roll call that has failed stays open, so that late ranks hear why.
const GRACE: Duration = Duration::from_secs(3);
/// How long a rank that has connected may take to speak or to listen.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a rank says of itself.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Entry {
    rank: u32,
    device: u32,
    /// As [`SHARED`] names them.
    shared: [u32; 4],
}

/// What all ranks must have alike.
const SHARED: [&str; 4] = [
    "the number of ranks",
    "the buffer size (HCCL_BUFFSIZE)",
    "the level of determinism",
    "the expansion mode",
];

/// Each rank's device, and where they go on to meet.
pub(super) type Outcome = (Vec<usize>, Rendezvous);

struct Guest {
    line: UnixStream,
    is_here: bool,
}

impl Entry {
    pub(super) fn new(ranks: u32, rank: u32, device: usize, settings: &Settings) -> Self {
        Self {
            rank,
            device: device as u32,
            shared: [
                ranks,
                settings.buffer_mb,
                settings.deterministic,
                settings.expansion_mode,
            ],
        }
    }

    fn ranks(&self) -> usize {
        self.shared[0] as usize
    }

    fn check_against(&self, earlier: &[Self]) -> Result<()> {
        let rank = self.rank;
        for other in earlier {
            if let Some(index) = (0..SHARED.len()).find(|&i| self.shared[i] != other.shared[i]) {
                let [own, theirs] = [self, other].map(|entry| entry.shared[index]);
                refuse!(
                    Invalid,
                    "EI0016: {} differs: rank {} has {theirs}; rank {rank} has {own}",
                    SHARED[index],
                    other.rank
                );
            }
            if other.rank == rank {
                let [a, b] = [other.device, self.device];
                refuse!(
                    Invalid,
                    "EI0015: devices {a} and {b} both join as rank {rank}"
                );
            }
            if other.device == self.device {
                let ([a, b], device) = ([other.rank.min(rank), other.rank.max(rank)], self.device);
                refuse!(
                    Invalid,
                    "EI0015: ranks {a} and {b} both use device {device}"
                );
            }
        }
        Ok(())
    }
}

/// Blocks until all ranks have come to the roll call called `name`.
pub(super) fn attend(
    process: &Process,
    name: &str,
    own: Entry,
    timeout: Duration,
) -> Result<Outcome> {
    let (address, started) = (
        SocketAddr::from_abstract_name(name).map_err(broken)?,
        Instant::now(),
    );
    loop {
        match UnixListener::bind_addr(&address) {
            Ok(listener) => return hold(process, listener, own, (started, timeout)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(broken(error)),
        }
        // Without an answer the holder has left, and another takes over.
        match ask(&address, own, timeout + PATIENCE) {
            Ok(answer) if answer.ends_with('\n') => return understand(process, answer.trim_end()),
            _ if started.elapsed() < timeout => thread::sleep(POLL_PERIOD),
            _ => refuse!(
                Code(HCCL_E_TIMEOUT),
                "EI0015: no other rank has answered within {timeout:?}"
            ),
        }
    }
}

fn ask(address: &SocketAddr, own: Entry, timeout: Duration) -> io::Result<String> {
    let (mut line, mut answer) = (UnixStream::connect_addr(address)?, String::new());
    process_of(&line)?;
    line.set_read_timeout(Some(timeout))?;
    send(&line, own.as_bytes())?;
    line.read_to_string(&mut answer).map(|_| answer)
}

/// An answer is `CODE REASON`, or `0 DEVICES PLACE`. The place is a root info, or the number of
/// this process's invitations.
fn understand(process: &Process, answer: &str) -> Result<Outcome> {
    let parse = || {
        let (code, rest) = answer.split_once(' ')?;
        if let code @ 1.. = code.parse().ok()? {
            return Some(Err(Cause::Code(code).because(rest)));
        }
        let (devices, place) = rest.split_once(' ')?;
        let devices = devices.split(',').map(|device| device.parse().ok());
        let rendezvous = match place.parse::<u64>() {
            Ok(number) => {
                let invitations = &mut process.runtime().hccl.invitations;
                let index = invitations.iter().position(|it| it.0 == number)?;
                invitations.swap_remove(index).1
            }
            Err(_) => Rendezvous::from_root_info(&place.parse().ok()?),
        };
        Some(Ok((devices.collect::<Option<_>>()?, rendezvous)))
    };
    parse().unwrap_or_else(|| refuse!(Internal, "another rank's answer makes no sense"))
}

fn hold(
    process: &Process,
    listener: UnixListener,
    own: Entry,
    limit: (Instant, Duration),
) -> Result<Outcome> {
    let mut guests = Vec::new();
    let devices = gather(&listener, own, &mut guests, limit);
    // Whoever comes from now on wants the next communicator of this name.
    drop(listener);
    let outcome = devices.and_then(|devices| Ok((devices, invite(process, &guests)?)));
    let answer = match &outcome {
        Ok((devices, (_, place))) => {
            let devices: Vec<_> = devices.iter().map(usize::to_string).collect();
            format!("{HCCL_SUCCESS} {} {place}\n", devices.join(","))
        }
        Err(refusal) => format!("{} {}\n", refusal.cause.hccl_code(), refusal.reason),
    };
    for guest in guests {
        // One that has left is missed when the ranks join.
        let _ = send(&guest.line, answer.as_bytes());
    }
    outcome.map(|(devices, (rendezvous, _))| (devices, rendezvous))
}

fn gather(
    listener: &UnixListener,
    own: Entry,
    guests: &mut Vec<Guest>,
    (started, timeout): (Instant, Duration),
) -> Result<Vec<usize>> {
    listener.set_nonblocking(true).map_err(broken)?;
    let (mut entries, mut expected) = (vec![own], own.ranks());
    let (mut verdict, mut last_came) = (Ok(()), started);
    let mut has_warned = false;
    while entries.len() < expected && started.elapsed() < timeout {
        if last_came.elapsed() > WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
            let who = absentees(&entries, expected).unwrap_or_default();
            entry::warn(format_args!("still waiting for {who} to join; {LAZY}"));
        }
        match listener.accept() {
            Ok((line, _)) => {
                let Ok((guest, entry)) = hear(line) else {
                    continue;
                };
                verdict = verdict.and_then(|()| entry.check_against(&entries));
                (expected, last_came) = (expected.max(entry.ranks()), Instant::now());
                entries.push(entry);
                guests.push(guest);
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(broken(error)),
            Err(_) if verdict.is_err() && last_came.elapsed() > GRACE => break,
            Err(_) => thread::sleep(POLL_PERIOD),
        }
    }
    verdict?;
    entries.sort_by_key(|entry| entry.rank);
    if let Some(who) = absentees(&entries, expected) {
        refuse!(
            Code(HCCL_E_TIMEOUT),
            "EI0015: {who} did not join within {timeout:?}, with the same root info or rank \
             table; {LAZY}"
        );
    }
    Ok(entries.iter().map(|entry| entry.device as usize).collect())
}

fn absentees(entries: &[Entry], expected: usize) -> Option<String> {
    let present: HashSet<_> = entries.iter().map(|entry| entry.rank as usize).collect();
    let absent = Vec::from_iter((0..expected).filter(|rank| !present.contains(rank)));
    let ranks = if absent.len() == 1 { "rank" } else { "ranks" };
    (!absent.is_empty()).then(|| format!("{ranks} {} of {expected}", id_ranges(&absent)))
}

fn hear(mut line: UnixStream) -> io::Result<(Guest, Entry)> {
    let (is_here, mut entry) = (process_of(&line)? == std::process::id(), Entry::default());
    line.set_read_timeout(Some(PATIENCE))?;
    line.set_write_timeout(Some(PATIENCE))?;
    line.read_exact(entry.as_mut_bytes())?;
    Ok((Guest { line, is_here }, entry))
}

fn invite(process: &Process, guests: &[Guest]) -> Result<(Rendezvous, String)> {
    if !guests.iter().all(|guest| guest.is_here) {
        let (rendezvous, root_info) = Rendezvous::host().map_err(|error| translate(&error))?;
        return Ok((rendezvous, root_info.to_string()));
    }
    let (number, rendezvous) = (Handle::fresh().0, Rendezvous::in_process());
    let invitations = guests.iter().map(|_| (number, rendezvous.clone()));
    process.runtime().hccl.invitations.extend(invitations);
    Ok((rendezvous, number.to_string()))
}

/// The process at the other end, if it is this user's.
fn process_of(line: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (line.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `place` has room for `len` bytes, and `geteuid` asks for nothing.
    let (status, user) = unsafe {
        let status = libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len);
        (status, libc::geteuid())
    };
    match status == 0 && peer.uid == user {
        true => Ok(peer.pid as u32),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// A C program does not ignore SIGPIPE, so this must not raise it.
fn send(line: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let (socket, start) = (line.as_raw_fd(), bytes.as_ptr().cast());
        // SAFETY: the pointer and the length are those of `bytes`.
        match unsafe { libc::send(socket, start, bytes.len(), libc::MSG_NOSIGNAL) } {
            sent @ 0.. => bytes = &bytes[sent as usize..],
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    Ok(())
}

fn broken(error: io::Error) -> Refusal {
    Cause::Code(HCCL_E_SYSCALL).because(format_args!("EI0015: the ranks cannot meet: {error}"))
}

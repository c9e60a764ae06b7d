//! Making and destroying communicators, and asking about them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::{env, fs};

use jumar::topology::{FileErrorKind, RankTable, TopoFile, Topology};
use jumar::{Chip, Communicator, ErrorKind, Rendezvous};
use zerocopy::FromZeros;

use super::roll_call::{self, Entry};
use super::settings::Settings;
use super::{Comm, closing, groups, translate};
use crate::abi::constants::*;
use crate::abi::hccl::{HcclCommConfig, HcclRootInfo};
use crate::abi::{Char, Enum, Out, Ptr};
use crate::entry;
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Cause, Result, refuse, within};

/// What a root info starts with. The number is its format's version.
const PREFIX: &str = "jumar-hccl-1/";
const MAX_MEETING: usize = 48;
const MAX_NAME: usize = 127;
const MAX_PATH: usize = 4095;
/// The `subCommId` of a rank that is not in the sub-communicator.
const NO_MEMBER: u64 = 0xffff_ffff;

type Config = Ptr<HcclCommConfig>;

/// A rank that is about to meet the others.
pub(super) struct Joining {
    meeting: String,
    name: String,
    ranks: u32,
    rank: u32,
    device: usize,
    settings: Settings,
    out: Out<Handle>,
}

impl Joining {
    fn start(self, process: &'static Process) -> Result<()> {
        within(
            "the number of ranks",
            self.ranks as usize,
            1..=process.machine.devices(),
        )?;
        within("the rank", self.rank, 0..=self.ranks - 1)?;
        check_name(process, &self.name, self.device)?;
        groups::join(process, self)
    }

    pub(super) fn finish(self, process: &Process) -> Result<()> {
        let Self {
            settings, device, ..
        } = &self;
        let own = Entry::new(self.ranks, self.rank, *device, settings);
        let (devices, rendezvous) =
            roll_call::attend(process, &self.meeting, own, settings.connect_timeout)?;
        let comm = join(
            process,
            &devices,
            self.rank as usize,
            &rendezvous,
            self.name.clone(),
            settings,
        )?;
        // Only a rank that has its seat is missed when it ends.
        comm.inner.wait_for_all(settings.connect_timeout);
        self.out
            .set(process.runtime().hccl.comms.add(Arc::new(comm)));
        Ok(())
    }
}

fn join(
    process: &Process,
    devices: &[usize],
    rank: usize,
    rendezvous: &Rendezvous,
    name: String,
    settings: &Settings,
) -> Result<Comm> {
    let topology = whole_machine(process)?.subset(devices);
    let topology = topology.map_err(|error| translate(&error.into()))?;
    if rank == 0 && settings.names_algorithm && topology.placement().servers().len() > 1 {
        entry::warn("HCCL_ALGO is not followed: jumar picks its own algorithms");
    }
    if rank == 0 && settings.deterministic == 2 {
        entry::warn(
            "reductions repeat exactly, but their order depends on the size, even if strict",
        );
    }
    let (npu, config) = (
        process.device(devices[rank])?.npu,
        settings.config(process, &name),
    );
    let inner = Communicator::join(&npu, &topology, rendezvous, rank, &config);
    Ok(Comm {
        inner: inner.map_err(|error| translate(&error))?,
        name,
        device: devices[rank],
        topology,
        is_part: false,
        logs_calls: settings.logs_calls,
    })
}

/// The machine as `jumar exec` describes it.
fn whole_machine(process: &Process) -> Result<Topology> {
    let load = || -> jumar::Result<_> {
        let table = RankTable::load(env::var_os("JUMAR_RANK_TABLE").unwrap_or_default())?;
        let file = env::var_os("JUMAR_TOPO_FILE")
            .map(TopoFile::load)
            .transpose()?;
        Ok(Topology::from_rank_table_on(
            process.chip(),
            &table,
            file.as_ref(),
        )?)
    };
    match &mut process.runtime().hccl.machine {
        Some(known) => Ok(known.clone()),
        unknown => match load() {
            Ok(loaded) => Ok(unknown.insert(loaded).clone()),
            Err(error) => refuse!(NoMachine, "JUMAR_RANK_TABLE and JUMAR_TOPO_FILE: {error}"),
        },
    }
}

/// The start of the name of every meeting on this machine, and on no other.
fn machine_prefix(process: &Process) -> Result<String> {
    match fs::metadata(process.machine.locator()) {
        Ok(file) => Ok(format!("{PREFIX}{:x}/", file.ino())),
        Err(error) => refuse!(NoMachine, "cannot identify the machine: {error}"),
    }
}

fn fresh_name() -> String {
    format!("comm_{}_{}", std::process::id(), Handle::fresh().serial())
}

fn check_name(process: &Process, name: &str, device: usize) -> Result<()> {
    within(
        "the length of the communicator's name",
        name.len(),
        1..=MAX_NAME,
    )?;
    let comms = &process.runtime().hccl.comms;
    if comms
        .values()
        .any(|comm| comm.name == name && comm.device == device)
    {
        refuse!(
            Invalid,
            "device {device} has a communicator called {name:?} already"
        );
    }
    Ok(())
}

pub fn root_info(process: &Process, info: Ptr<HcclRootInfo>) -> Result<()> {
    let (out, mut made) = (info.out("rootInfo")?, HcclRootInfo::new_zeroed());
    let text = machine_prefix(process)? + &fresh_name();
    made.internal[..text.len()].copy_from_slice(text.as_bytes());
    out.set(made);
    Ok(())
}

pub fn from_root_info(
    process: &'static Process,
    ranks: u32,
    info: Ptr<HcclRootInfo>,
    rank: u32,
    comm: Ptr<Handle>,
) -> Result<()> {
    join_root(process, [ranks, rank], info, None, comm)
}

pub fn from_root_info_with(
    process: &'static Process,
    ranks: u32,
    info: Ptr<HcclRootInfo>,
    rank: u32,
    config: Config,
    comm: Ptr<Handle>,
) -> Result<()> {
    join_root(process, [ranks, rank], info, Some(config), comm)
}

fn join_root(
    process: &'static Process,
    [ranks, rank]: [u32; 2],
    info: Ptr<HcclRootInfo>,
    config: Option<Config>,
    comm: Ptr<Handle>,
) -> Result<()> {
    let (info, out) = (info.read("rootInfo")?, comm.out("comm")?);
    let (settings, prefix) = (Settings::new(process, config)?, machine_prefix(process)?);
    let meeting = info
        .internal
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    let meeting = String::from_utf8_lossy(meeting).into_owned();
    let Some(name) = meeting
        .strip_prefix(&prefix)
        .filter(|name| name.len() <= MAX_MEETING)
    else {
        refuse!(
            Invalid,
            "EI0015: rootInfo did not come from HcclGetRootInfo in this job"
        );
    };
    let name = settings.name.clone().unwrap_or_else(|| name.into());
    let device = process.runtime().current()?.device.index;
    Joining {
        meeting,
        name,
        ranks,
        rank,
        device,
        settings,
        out,
    }
    .start(process)
}

pub fn from_table(
    process: &'static Process,
    path: Ptr<Char>,
    rank: u32,
    comm: Ptr<Handle>,
) -> Result<()> {
    join_table(process, path, rank, None, comm)
}

pub fn from_table_with(
    process: &'static Process,
    path: Ptr<Char>,
    rank: u32,
    config: Config,
    comm: Ptr<Handle>,
) -> Result<()> {
    join_table(process, path, rank, Some(config), comm)
}

/// The table says who meets, and on which device ids. The wiring is the machine's.
fn join_table(
    process: &'static Process,
    path: Ptr<Char>,
    rank: u32,
    config: Option<Config>,
    comm: Ptr<Handle>,
) -> Result<()> {
    let (path, out) = (path.read_text("clusterInfo", MAX_PATH)?, comm.out("comm")?);
    let settings = Settings::new(process, config)?;
    let table = RankTable::load(&path).map_err(|error| match error.kind() {
        FileErrorKind::Unreadable => {
            Cause::Code(HCCL_E_OPEN_FILE_FAILURE).because(format_args!("EI0004: {error}"))
        }
        _ => Cause::Invalid.because(format_args!("EI0014: {error}")),
    })?;
    if let Err(error) = table.format().check_chip(process.chip()) {
        refuse!(Invalid, "EI0014: {path}: {error}");
    }
    let (context, places) = (process.runtime().current()?, table.placement().places());
    let own = context.device.seat.physical_id;
    if let Some(listed) = places
        .get(rank as usize)
        .filter(|place| place.device_id != own)
    {
        refuse!(
            Invalid,
            "EI0014: {path} puts rank {rank} on device {}, but this thread has set device {own}",
            listed.device_id
        );
    }
    let name = settings
        .name
        .clone()
        .unwrap_or_else(|| "hccl_world_group".into());
    let (servers, mut digest) = (table.placement().servers(), DefaultHasher::new());
    places.hash(&mut digest);
    servers
        .iter()
        .for_each(|server| server.id.hash(&mut digest));
    let meeting = format!("{}table_{:x}", machine_prefix(process)?, digest.finish());
    let (ranks, device) = (places.len() as u32, context.device.index);
    Joining {
        meeting,
        name,
        ranks,
        rank,
        device,
        settings,
        out,
    }
    .start(process)
}

pub fn on_devices(process: &Process, count: u32, ids: Ptr<i32>, comms: Ptr<Handle>) -> Result<()> {
    comms.out("comms")?;
    let ids = ids.read_list("devices", count.into(), process.visible.len() as u64)?;
    let mut devices = Vec::new();
    for id in ids {
        let device = process
            .index_of(id)
            .map_err(|it| it.with_code(HCCL_E_PARA))?;
        if devices.contains(&device) {
            refuse!(Invalid, "device {id} is listed twice");
        }
        devices.push(device);
    }
    let (settings, name) = (Settings::new(process, None)?, fresh_name());
    let rendezvous = Rendezvous::in_process();
    let join = |rank| {
        join(
            process,
            &devices,
            rank,
            &rendezvous,
            name.clone(),
            &settings,
        )
    };
    let made = (0..devices.len()).map(join).collect::<Result<Vec<_>>>()?;
    for (rank, comm) in made.into_iter().enumerate() {
        let handle = process.runtime().hccl.comms.add(Arc::new(comm));
        comms.at(rank).write("comms", handle)?;
    }
    Ok(())
}

#[allow(clippy::too_many_arguments, reason = "the vendor's signature")]
pub fn part_of(
    process: &Process,
    parent: Ptr<Handle>,
    count: u32,
    ranks: Ptr<u32>,
    id: u64,
    rank: u32,
    config: Config,
    comm: Ptr<Handle>,
) -> Result<()> {
    let out = comm.out("subComm")?;
    if ranks.is_null() && id == NO_MEMBER {
        out.set(Handle::NULL);
        return Ok(());
    }
    if id == NO_MEMBER {
        refuse!(
            Invalid,
            "subCommId {id:#x} says that the caller is no member, but rankIds is set"
        );
    }
    let parent = find(process, parent.read("comm")?)?;
    if parent.is_part {
        refuse!(
            Unsupported,
            "{:?} is a sub-communicator, and cannot be split",
            parent.name
        );
    }
    let settings = Settings::new(process, Some(config))?;
    let ranks = ranks.read_list("rankIds", count.into(), parent.inner.ranks() as u64)?;
    let ranks: Vec<_> = ranks.into_iter().map(|rank| rank as usize).collect();
    within("subCommRankId", rank, 0..=count - 1)?;
    let (listed, own) = (ranks[rank as usize], parent.inner.rank());
    if listed != own {
        refuse!(
            Invalid,
            "rankIds[subCommRankId] is {listed}, but the caller is rank {own}"
        );
    }
    let name = (settings.name.clone()).unwrap_or_else(|| format!("{}_sub_{id}", parent.name));
    check_name(process, &name, parent.device)?;
    let topology = parent.topology.subset(&ranks);
    let topology = topology.map_err(|error| parent.explain(error.into()))?;
    let inner = parent
        .inner
        .tagged_subgroup(&ranks, &settings.config(process, &name), id);
    let part = Comm {
        inner: inner.map_err(|error| parent.explain(error))?,
        name,
        device: parent.device,
        topology,
        is_part: true,
        logs_calls: settings.logs_calls,
    };
    out.set(process.runtime().hccl.comms.add(Arc::new(part)));
    Ok(())
}

fn find(process: &Process, comm: Handle) -> Result<Arc<Comm>> {
    process.runtime().hccl.comms.get(comm).cloned()
}

pub fn destroy(process: &Process, comm: Handle) -> Result<()> {
    groups::note(groups::Kind::Communicators)?;
    let comm = process.runtime().hccl.comms.remove(comm)?;
    closing::start(process, comm);
    Ok(())
}

pub fn size(process: &Process, comm: Handle, out: Ptr<u32>) -> Result<()> {
    out.write("rankSize", find(process, comm)?.inner.ranks() as u32)
}

pub fn rank(process: &Process, comm: Handle, out: Ptr<u32>) -> Result<()> {
    out.write("rank", find(process, comm)?.inner.rank() as u32)
}

pub fn name(process: &Process, comm: Handle, out: Ptr<Char>) -> Result<()> {
    out.out("commName")?.set_text(&find(process, comm)?.name);
    Ok(())
}

/// Ranks that are threads share a name, so the one on this thread's device comes first.
pub fn by_name(process: &Process, name: Ptr<Char>, comm: Ptr<Handle>) -> Result<()> {
    let (name, out) = (name.read_text("commName", MAX_NAME)?, comm.out("comm")?);
    let runtime = process.runtime();
    let (comms, device) = (
        &runtime.hccl.comms,
        runtime.current().ok().map(|it| it.device.index),
    );
    let own = comms.find(|comm| comm.name == name && Some(comm.device) == device);
    match own.or_else(|| comms.find(|comm| comm.name == name)) {
        Some(handle) => out.set(handle),
        None => refuse!(Invalid, "this process has no communicator called {name:?}"),
    }
    Ok(())
}

/// The 950 has no such report, and writes nothing.
pub fn async_error(process: &Process, comm: Handle, error: Ptr<Enum>) -> Result<()> {
    let (comm, out) = (find(process, comm)?, error.out("asyncError")?);
    if process.chip() != Chip::Ascend950 {
        out.set(match comm.inner.failure().map(|error| error.kind()) {
            None => HCCL_SUCCESS,
            Some(ErrorKind::Mismatch) => HCCL_E_PARA,
            Some(_) => HCCL_E_REMOTE,
        });
    }
    Ok(())
}

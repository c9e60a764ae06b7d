//! The HAL's CCU: fills the dies' tables, as the firmware's requests do.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use jumar_hal::net::Eid;
use jumar_hal::{
    Ccu, CcuDie, ConnectionId, Device, DeviceAddr, Error, ErrorKind, Exported, FaultStatus, Result,
    Span,
};
use jumar_tables::ccu::{
    self, ChannelEntry, INSTRUCTION_BYTES, Launch, MissionContext, Resource, Token,
};

use super::Driver;
use super::connections::Wire;
use super::encode::refusal;
use super::exports::Subject;
use super::streams::{Stream, StreamTable};
use crate::firmware::{Grant, lock};
use crate::host;
use crate::map::{ANYONE, Die, FIRST_ADDR, Rights, Route, WindowKind, ccu_window, token_id_of};

/// What the driver holds while it has the CCU.
pub(super) struct Opened {
    /// All the device's addresses.
    memory: Offer,
    /// By die and id.
    channels: HashMap<(u8, u16), End>,
}

/// A region that is open to whoever has its token.
#[derive(Clone, Copy)]
struct Offer {
    key: u32,
    token: Token,
}

struct End {
    /// The die's window, for this channel's peer alone, so that it can be withdrawn.
    window: Offer,
    via: Option<ConnectionId>,
    is_connected: bool,
    /// A route that was opened for this channel.
    own_tpn: Option<u32>,
}

fn invalid(why: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidArgument.because(why)
}

/// Refuses ids that a die does not have.
fn check_ids(resource: Resource, first: u16, count: usize) -> Result<Range<usize>> {
    let (ids, supply) = (
        usize::from(first)..usize::from(first) + count,
        resource.count(),
    );
    match ids.end <= supply.into() {
        true => Ok(ids),
        false => Err(invalid(format_args!(
            "{resource} {ids:?} lie beyond the {supply} of a die"
        ))),
    }
}

impl Driver {
    /// Acts on one die, if this driver has the CCU.
    fn with_die<T>(
        &self,
        die: u8,
        action: impl FnOnce(&mut Opened, &Die) -> Result<T>,
    ) -> Result<T> {
        let dies = &self.platform.map.ccu(self.device).dies;
        let tables = dies.get(usize::from(die));
        let tables = tables.ok_or_else(|| {
            invalid(format_args!(
                "there is no CCU die {die}: a device has {}",
                dies.len()
            ))
        })?;
        action(
            lock(&self.ccu).as_mut().ok_or_else(|| self.not_open())?,
            tables,
        )
    }

    fn not_open(&self) -> Error {
        invalid(format_args!("device {}: the CCU is not open", self.device))
    }

    pub(super) fn mission_key(&self, die: u8) -> Result<u32> {
        self.with_die(die, |_, tables| Ok(tables.key.load(Relaxed)))
    }

    /// Loads the instructions that lie in pinned memory.
    pub(super) fn load_from(&self, die: u8, first: u16, from: Span) -> Result<()> {
        let map = &self.platform.map;
        let source = match map.locate(self.device, from.addr.0, from.len) {
            Ok((_, WindowKind::Pinned, backing)) => map.bytes(backing, from.len),
            _ => None,
        };
        let source = source
            .ok_or_else(|| invalid(format_args!("the code, {from}, is not in pinned memory")))?;
        check_ids(
            Resource::Instruction,
            first,
            source.len() / INSTRUCTION_BYTES,
        )?;
        let mut code = vec![0; source.len()];
        // SAFETY: whoever submitted the task rules out racing writes.
        unsafe { source.read(&mut code) };
        // SAFETY: whoever submitted the task vouches for the code.
        unsafe { self.ccu()?.load(die, first, &code) }
    }

    /// Writes an entry of the channel table as it is.
    pub(crate) fn write_channel(&self, die: u8, channel: u16, entry: [u64; 8]) -> Result<()> {
        let channel = check_ids(Resource::Channel, channel, 1)?.start;
        self.with_die(die, |_, tables| {
            tables.set_channel(channel, entry);
            Ok(())
        })
    }

    pub(crate) fn mission_context(&self, die: u8, mission: u8) -> Result<[u64; 8]> {
        let id = check_ids(Resource::Mission, mission.into(), 1)?.start;
        self.with_die(die, |_, tables| {
            let (mission, map) = (&tables.missions[id], &self.platform.map);
            let status = mission.status.load(Acquire) as u16;
            let at = if status == 0 {
                &mission.pc
            } else {
                &mission.stopped_at
            };
            let [at, start, end] =
                [at, &mission.range[0], &mission.range[1]].map(|id| id.load(Relaxed) as u16);
            let valid = map.mission_runner(mission.holder.load(Acquire)).is_some();
            MissionContext {
                die,
                status,
                at,
                start,
                end,
                valid,
            }
            .encode()
            .map_err(refusal)
        })
    }

    fn offer(&self, span: Span) -> Result<Offer> {
        let grant = Grant {
            owner: self.device,
            peer: ANYONE,
            route: Route::Ub,
            rights: Rights::BOTH,
            token: host::random()?,
        };
        let key = self.platform.firmware.register_addresses(grant, span)?;
        let token = Token::new(token_id_of(key), grant.token);
        Ok(Offer { key, token })
    }

    /// Makes an end that offers the window of die `offered`.
    fn open_end(
        &self,
        [die, offered]: [u8; 2],
        channel: u16,
        via: Option<ConnectionId>,
    ) -> Result<Exported> {
        check_ids(Resource::Channel, channel, 1)?;
        via.map(|via| self.ub_route(via)).transpose()?;
        self.with_die(die, |opened, _| {
            if opened.channels.contains_key(&(die, channel)) {
                return Err(ErrorKind::InUse.because(format_args!(
                    "channel {channel} of CCU die {die} exists already"
                )));
            }
            let addr = ccu_window(offered);
            let window = self.offer(DeviceAddr(addr).span(ccu::WINDOW_BYTES))?;
            let end = End {
                window,
                via,
                is_connected: false,
                own_tpn: None,
            };
            opened.channels.insert((die, channel), end);
            let Token { id, value, .. } = window.token;
            Ok(self.export(
                Subject::Channel,
                [self.device.into(), addr, id.into(), value.into()],
            ))
        })
    }

    /// The peer of a UB connection, its port, and the TP that leads there.
    fn ub_route(&self, via: ConnectionId) -> Result<(u32, Eid, u32)> {
        self.with_connection(via, |connection| match &connection.wire {
            Wire::Ub(jetty) => Ok((connection.peer()?, jetty.ports.remote, jetty.tpn)),
            _ => Err(invalid("a CCU channel goes over UB")),
        })
    }

    fn close_end(&self, tables: &Die, channel: u16, end: End) -> Result<()> {
        let firmware = &self.platform.firmware;
        tables.set_channel(channel.into(), [0; 8]);
        let unrouted = end
            .own_tpn
            .map_or(Ok(()), |tpn| firmware.close_route(self.device, tpn));
        firmware
            .deregister(self.device, end.window.key)
            .and(unrouted)
    }
}

impl StreamTable {
    /// The context of the mission that the failed launch at `head` had started.
    pub(super) fn mission_status(&self, stream: &Stream, head: u16) -> Option<FaultStatus> {
        let map = &self.platform.map;
        let ring = map.ring(map.engine(stream.engine()));
        let slots = [head.into(), ring.next(head.into())].map(|index| ring.read(index));
        let (Launch { die, mission, .. }, _) = Launch::decode(&slots).ok()?;
        let context = &map.ccu(self.device).dies[usize::from(die)].missions[usize::from(mission)];
        Some(FaultStatus::Ccu {
            die,
            mission,
            status: context.status.load(Acquire) as u16,
            instruction: context.stopped_at.load(Relaxed) as u16,
        })
    }
}

fn no_channel(die: u8, channel: u16) -> Error {
    invalid(format_args!("CCU die {die} has no channel {channel}"))
}

impl Ccu for Driver {
    fn open(&self) -> Result<Vec<CcuDie>> {
        let (map, mut opened) = (&self.platform.map, lock(&self.ccu));
        let (block, random) = (map.ccu(self.device), host::random::<u64>()?);
        let memory = self.offer(DeviceAddr(FIRST_ADDR).span(FIRST_ADDR))?;
        // What an ended process held is withdrawn, which frees its CCU too.
        let take = |key| map.live_region(key).is_err().then_some(memory.key);
        if block.opener.fetch_update(AcqRel, Acquire, take).is_err() {
            self.platform.firmware.deregister(self.device, memory.key)?;
            return Err(ErrorKind::InUse.because(format_args!(
                "the CCU of device {} is open already, in this process or another",
                self.device
            )));
        }
        *opened = Some(Opened {
            memory,
            channels: HashMap::new(),
        });
        let reset = |(die, tables): (u8, &Die)| {
            let key = (random >> (32 * die)) as u32 | 1;
            tables
                .cke
                .iter()
                .for_each(|cell| cell.word.store(0, Relaxed));
            tables
                .channels
                .as_flattened()
                .iter()
                .for_each(|cell| cell.store(0, Relaxed));
            tables.key.store(key, Release);
            CcuDie::new(DeviceAddr(ccu_window(die)), key)
        };
        Ok((0..).zip(&block.dies).map(reset).collect())
    }

    unsafe fn close(&self) -> Result<()> {
        let mut opened = lock(&self.ccu);
        let Opened { memory, channels } = opened.take().ok_or_else(|| self.not_open())?;
        let dies = &self.platform.map.ccu(self.device).dies;
        dies.iter().for_each(|die| die.key.store(0, SeqCst));
        let closed = (channels.into_iter())
            .map(|((die, channel), end)| self.close_end(&dies[usize::from(die)], channel, end))
            .fold(Ok(()), Result::and);
        closed.and(self.platform.firmware.deregister(self.device, memory.key))
    }

    unsafe fn load(&self, die: u8, first: u16, code: &[u8]) -> Result<()> {
        let (instructions, []) = code.as_chunks::<INSTRUCTION_BYTES>() else {
            let len = code.len();
            return Err(invalid(format_args!(
                "{len} bytes are not whole instructions of {INSTRUCTION_BYTES}"
            )));
        };
        let ids = check_ids(Resource::Instruction, first, instructions.len())?;
        self.with_die(die, |_, tables| {
            for (id, mission) in tables.missions.iter().enumerate() {
                let is_running = self.platform.map.mission_runner(mission.holder.load(Acquire)).is_some();
                let [start, end] = mission.range.each_ref().map(|id| id.load(Relaxed) as usize);
                if is_running && start.max(ids.start) < end.min(ids.end) {
                    return Err(ErrorKind::InUse.because(format_args!(
                        "cannot load instructions {ids:?} of CCU die {die}: mission {id} is running {start}..{end}"
                    )));
                }
            }
            for (cells, &bytes) in tables.code[ids].iter().zip(instructions) {
                let words: [u64; 4] = zerocopy::transmute!(bytes);
                (cells.iter().zip(words)).for_each(|(cell, word)| cell.store(word, Relaxed));
            }
            Ok(())
        })
    }

    fn read_registers(&self, die: u8, file: Resource, ids: Range<u16>) -> Result<Vec<u64>> {
        let ids = check_ids(file, ids.start, ids.len())?;
        self.with_die(die, |_, tables| match file {
            Resource::Cke => Ok(tables.cke[ids]
                .iter()
                .map(|cell| cell.value().into())
                .collect()),
            Resource::Gsa | Resource::Xn => Ok(tables.registers(file)[ids]
                .iter()
                .map(|cell| cell.load(Acquire))
                .collect()),
            _ => Err(invalid(format_args!("{file} are not registers"))),
        })
    }

    unsafe fn clear_flags(&self, die: u8, ckes: Range<u16>) -> Result<()> {
        let ids = check_ids(Resource::Cke, ckes.start, ckes.len())?;
        self.with_die(die, |_, tables| {
            (tables.cke[ids].iter())
                .for_each(|cell| self.platform.map.change_notify(self.device, cell, |_| 0));
            Ok(())
        })
    }

    fn token(&self, span: Span) -> Result<Token> {
        let in_window = |die| {
            let offset = span.addr.0.wrapping_sub(ccu_window(die));
            offset.saturating_add(span.len) <= ccu::WINDOW_BYTES
        };
        if !(0..ccu::DIES).any(in_window) {
            let reached = self
                .platform
                .map
                .ccu_memory(self.device, span.addr.0, span.len);
            reached.map_err(|why| {
                invalid(format_args!(
                    "device {} has no token for {span}: {why}",
                    self.device
                ))
            })?;
        }
        self.with_die(0, |opened, _| Ok(opened.memory.token))
    }

    fn create_loopback(&self, die: u8, channel: u16) -> Result<()> {
        let record = self.open_end([die, die ^ 1], channel, None)?;
        (self.connect_channel(die, channel, &record))
            // SAFETY: the channel was made just now.
            .or_else(|error| unsafe { self.destroy_channel(die, channel) }.and(Err(error)))
    }

    fn create_channel(&self, die: u8, channel: u16, via: Option<ConnectionId>) -> Result<Exported> {
        self.open_end([die, die], channel, via)
    }

    fn connect_channel(&self, die: u8, channel: u16, remote: &Exported) -> Result<()> {
        let [peer, window, id, value] = Driver::open(self, Subject::Channel, remote)?;
        let peer = self.platform.check_device(peer as usize)?;
        self.with_die(die, |opened, tables| {
            let end = opened.channels.get_mut(&(die, channel)).ok_or_else(|| no_channel(die, channel))?;
            if end.is_connected {
                return Err(invalid("a channel connects only once"));
            }
            let token = Token::new(id as u32, value as u32);
            let mut entry = ChannelEntry { die, window, token, ..ChannelEntry::default() };
            entry.encode().map_err(refusal)?;
            match end.via.map(|via| self.ub_route(via)).transpose()? {
                Some((far, eid, tpn)) if far == peer => (entry.eid, entry.tpn) = (eid.0, tpn),
                Some((far, ..)) => {
                    return Err(invalid(format_args!(
                        "the channel's connection leads to device {far}, but its other end is on device {peer}"
                    )));
                }
                None => {
                    entry.tpn = self.platform.firmware.open_route(self.device, peer, Eid(entry.eid))?;
                    end.own_tpn = Some(entry.tpn);
                }
            }
            tables.set_channel(channel.into(), entry.encode().map_err(refusal)?);
            end.is_connected = true;
            Ok(())
        })
    }

    unsafe fn destroy_channel(&self, die: u8, channel: u16) -> Result<()> {
        self.with_die(die, |opened, tables| {
            let end = opened.channels.remove(&(die, channel));
            self.close_end(
                tables,
                channel,
                end.ok_or_else(|| no_channel(die, channel))?,
            )
        })
    }
}

//! The commands of the CCU's driver.
//!
//! The model's dies move data without jetties, so the tables that lead from a channel to its jetty
//! are kept here, and a channel is taken only if they do.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use jumar::hal::{CcuDie, Span};
use jumar::tables::ccu::{
    self, Capacities, ChannelEntry, JettyContext, MissionContext, PortEntry, Resource, Token,
};
use jumar::tables::{SLOT_BYTES, Slot, slot_from_bytes, slot_to_bytes};
use zerocopy::{FromZeros, IntoBytes};

use super::Hccp;
use crate::abi::ccu::*;
use crate::abi::constants::*;
use crate::abi::{Addr, Ptr};
use crate::process::{Device, Process};
use crate::refusal::{Result, one_of, refuse, within};

const REGISTER_BYTES: u32 = 8;

pub struct Die {
    id: u8,
    facts: CcuDie,
    has_slice_token: bool,
    is_killed: bool,
    ports: BTreeMap<u16, PortEntry>,
    jetties: BTreeMap<u16, JettyContext>,
}

impl Die {
    pub(super) fn new((id, facts): (u8, CcuDie)) -> Self {
        Self {
            id,
            facts,
            has_slice_token: false,
            is_killed: false,
            ports: BTreeMap::new(),
            jetties: BTreeMap::new(),
        }
    }

    pub(super) fn window(&self) -> Span {
        self.facts.window.span(ccu::WINDOW_BYTES)
    }

    /// Refuses a launch that it could not run.
    pub(super) fn admit(&self, key: u32) -> Result<()> {
        let why = match self {
            _ if key != self.facts.key => "has another mission key",
            Self {
                is_killed: true, ..
            } => "awaits CCU_U_OP_CLEAN_TASKKILL_STATE",
            Self {
                has_slice_token: false,
                ..
            } => "awaits CCU_U_OP_SET_MSID_TOKEN",
            _ => return Ok(()),
        };
        refuse!(Invalid, "CCU die {} {why}", self.id)
    }
}

/// The entries of a command about a table of `supply`, with their indices.
fn entries(asked: &ChannelInfoIn, each_bytes: u32, supply: u16) -> Result<Vec<(u16, Slot)>> {
    let data = &asked.data.data_info;
    let (count, most) = (data.data_array_size, data.data_array.len() as u32);
    within("data_array_size", count, 1..=most)?;
    one_of("data_array_len", data.data_array_len, &[count * each_bytes])?;
    let last = u32::from(supply) - count;
    within("offset_start", asked.offset_start, 0..=last)?;
    let indexed = (asked.offset_start as u16..).zip(data.data_array);
    Ok(indexed.take(count as usize).collect())
}

fn word(value: u64) -> Slot {
    [value, 0, 0, 0, 0, 0, 0, 0]
}

impl Hccp {
    pub(super) fn obey(
        &mut self,
        process: &Process,
        device: &Device,
        asked: Ptr<ChannelInfoIn>,
        answer: Ptr<ChannelInfoOut>,
    ) -> Result<()> {
        let (asked, out) = (asked.read("in")?, answer.out("out")?);
        let die = asked.data.data_info.udie_idx;
        within("udie_idx", die, 0..=u32::from(ccu::DIES) - 1)?;
        let mut answer = ChannelInfoOut::new_zeroed();
        let data = &mut answer.data.data_info;
        match self.read(device, die as u8, &asked)? {
            Some(values) => {
                data.data_array[..values.len()].copy_from_slice(&values);
                data.data_array_size = values.len() as u32;
            }
            None => self.write(process, device, die as u8, &asked)?,
        }
        data.udie_idx = die;
        answer.offset_next = asked.offset_start.wrapping_add(data.data_array_size);
        out.set(answer);
        Ok(())
    }

    /// `None` if the command is not one that reads.
    fn read(&self, device: &Device, id: u8, asked: &ChannelInfoIn) -> Result<Option<Vec<Slot>>> {
        let die = &self.ccu_dies(device)?[usize::from(id)];
        let registers = |file: Resource| -> Result<Vec<Slot>> {
            let ids = entries(asked, REGISTER_BYTES, file.count())?;
            let ids = ids[0].0..ids[0].0 + ids.len() as u16;
            let values = device.raw.ccu()?.read_registers(id, file, ids)?;
            Ok(values.into_iter().map(word).collect())
        };
        Ok(Some(match asked.op {
            CCU_U_OP_GET_VERSION => vec![word(CCU_V1)],
            CCU_U_OP_GET_DIE_WORKING => vec![word(1)],
            CCU_U_OP_GET_BASIC_INFO => {
                let (mut info, mut slot) = (CcuBaseinfo::new_zeroed(), Slot::default());
                (info.mission_key, info.resource_addr) = (die.facts.key, die.facts.window.0);
                info.caps = Capacities::whole().0;
                slot.as_mut_bytes()[..size_of_val(&info)].copy_from_slice(info.as_bytes());
                vec![slot]
            }
            CCU_U_OP_GET_GSA => registers(Resource::Gsa)?,
            CCU_U_OP_GET_XN => registers(Resource::Xn)?,
            CCU_U_OP_GET_CKE => registers(Resource::Cke)?,
            CCU_U_OP_GET_MISSION_CTX => {
                let missions = entries(asked, SLOT_BYTES as u32, Resource::Mission.count())?;
                let context = |(mission, _)| mission_context(device, id, mission);
                missions.into_iter().map(context).collect::<Result<_>>()?
            }
            _ => return Ok(None),
        }))
    }

    fn write(
        &mut self,
        process: &Process,
        device: &Device,
        id: u8,
        asked: &ChannelInfoIn,
    ) -> Result<()> {
        match asked.op {
            CCU_U_OP_SET_INSTRUCTION => load(process, device, id, asked)?,
            CCU_U_OP_SET_CKE => {
                for (cke, value) in entries(asked, REGISTER_BYTES, Resource::Cke.count())? {
                    if value[0] != 0 {
                        refuse!(Unsupported, "the mock's host can only clear a CKE");
                    }
                    // SAFETY: the C caller keeps the ids of its programs apart.
                    unsafe { device.raw.ccu()?.clear_flags(id, cke..cke + 1) }?;
                }
            }
            CCU_U_OP_SET_MSID_TOKEN => {
                let mut info = CcuBaseinfo::new_zeroed();
                let given = asked.data.data_info.data_array.as_bytes();
                info.as_mut_bytes()
                    .copy_from_slice(&given[..size_of::<CcuBaseinfo>()]);
                let window = self.die(device, id)?.window();
                if !self.is_registered(device, window, Token::new(info.token_id, info.token_value))
                {
                    refuse!(Invalid, "the token is not that of the die's window");
                }
                self.die(device, id)?.has_slice_token = true;
            }
            CCU_U_OP_SET_TASKKILL => {
                for mission in 0..Resource::Mission.count() {
                    if MissionContext::decode(&mission_context(device, id, mission)?).valid {
                        refuse!(Unsupported, "mission {mission} runs: abort its stream");
                    }
                }
                self.die(device, id)?.is_killed = true;
            }
            CCU_U_OP_CLEAN_TASKKILL_STATE => self.die(device, id)?.is_killed = false,
            CCU_U_OP_SET_PFE => {
                let first = u16::from(id) * ccu::PORTS;
                for (index, slot) in entries(asked, PortEntry::BYTES, first + ccu::PORTS)? {
                    within("offset_start", index, first..=first + ccu::PORTS - 1)?;
                    let ports = &mut self.die(device, id)?.ports;
                    ports.insert(index - first, PortEntry::decode(&slot));
                }
            }
            CCU_U_OP_SET_JETTY_CTX => {
                for (index, slot) in entries(asked, JettyContext::BYTES, ccu::JETTIES)? {
                    let jetties = &mut self.die(device, id)?.jetties;
                    jetties.insert(index, JettyContext::decode(&slot));
                }
            }
            CCU_U_OP_SET_CHANNEL => {
                for (index, slot) in entries(asked, SLOT_BYTES as u32, Resource::Channel.count())? {
                    self.check_channel(device, id, &ChannelEntry::decode(&slot))?;
                    // SAFETY: the C caller keeps its channels apart.
                    unsafe { (device.raw).write_ccu_channel(id, index, &slot_to_bytes(&slot)) }?;
                }
            }
            other => refuse!(Unsupported, "the mock's CCU has no command {other}"),
        }
        Ok(())
    }

    fn die(&mut self, device: &Device, id: u8) -> Result<&mut Die> {
        let line = self.lines.get_mut(self.ccu_line(device)?)?;
        Ok(&mut line.dies[usize::from(id)])
    }

    fn check_channel(&self, device: &Device, id: u8, entry: &ChannelEntry) -> Result<()> {
        if !entry.token.valid {
            return Ok(());
        }
        let die = &self.ccu_dies(device)?[usize::from(id)];
        one_of("the channel's die", entry.die, &[id])?;
        let (first, pfe) = (entry.first_jetty, entry.pfe);
        for jetty in first..=first.saturating_add(entry.extra_jetties.into()) {
            let port = die.ports.get(&pfe.into());
            let Some(index) = port.and_then(|port| port.context_of(jetty)) else {
                refuse!(Invalid, "PFE {pfe} of die {id} has no jetty {jetty}");
            };
            let context = die.jetties.get(&index);
            let Some(context) = context.filter(|it| (it.die, it.pfe) == (id, pfe)) else {
                refuse!(Invalid, "jetty context {index} is not set for PFE {pfe}");
            };
            let mut made = self.ccu_jetties(device);
            if !made.any(|it| (it.die, it.id) == (id, jetty) && it.matches(context)) {
                refuse!(
                    Invalid,
                    "context {index} lacks the doorbell, token or ring size of a live jetty {jetty}"
                );
            }
        }
        Ok(())
    }
}

fn mission_context(device: &Device, die: u8, mission: u16) -> Result<Slot> {
    let bytes = device.raw.read_ccu_mission(die, mission as u8)?;
    Ok(slot_from_bytes(&bytes))
}

fn load(process: &Process, device: &Device, die: u8, asked: &ChannelInfoIn) -> Result<()> {
    let data = &asked.data.data_info;
    one_of("data_array_size", data.data_array_size, &[1])?;
    let most = u32::from(Resource::Instruction.count());
    within("offset_start", asked.offset_start, 0..=most - 1)?;
    let most_bytes = most * ccu::INSTRUCTION_BYTES as u32;
    within("data_array_len", data.data_array_len, 1..=most_bytes)?;
    let (addr, len) = (Addr(data.data_array[0][0]), data.data_array_len);
    let source = (process.runtime()).device_range(device.index, addr, len.into())?;
    let mut code = vec![0; len as usize];
    // SAFETY: the C caller answers for races.
    unsafe { device.raw.read(source.addr, &mut code) }?;
    // SAFETY: the C caller vouches for its programs.
    Ok(unsafe { (device.raw.ccu()?).load(die, asked.offset_start as u16, &code) }?)
}

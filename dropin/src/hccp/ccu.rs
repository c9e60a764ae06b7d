//! The CCU: taking it over the service's message line, its tokens, and launches.
#![allow(unsafe_code)]

use std::env;

use jumar::ErrorKind;
use jumar::hal::{DeviceAddr, Task};
use jumar::tables::ccu::{ARGUMENTS, Launch};

use super::ccu_commands::Die;
use super::segments::TOKEN_ID_SHIFT;
use super::{Hccp, check_unused};
use crate::abi::ccu::*;
use crate::abi::constants::*;
use crate::abi::ub::RaInfo;
use crate::abi::{Addr, Enum, Ptr};
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Cause, Result, one_of, ra, refuse};

/// Makes the drop-in like the releases that take commands only as messages.
const NO_CUSTOM_CHANNEL: &str = "JUMAR_DROPIN_NO_CUSTOM_CHANNEL";
const TLV_VERSION: i32 = 1;

/// A line for messages to a device's service.
pub struct Line {
    pub(super) device: Device,
    /// Empty unless the CCU was taken over this line.
    pub(super) dies: Vec<Die>,
}

named!(Line = "TLV handle");

impl Hccp {
    /// The line that has the CCU of `device`.
    pub(super) fn ccu_line(&self, device: &Device) -> Result<Handle> {
        let has_it = |line: &Line| line.device.index == device.index && !line.dies.is_empty();
        match self.lines.find(has_it) {
            Some(handle) => Ok(handle),
            None => refuse!(Invalid, "MSG_TYPE_CCU_INIT has not taken the CCU"),
        }
    }

    pub(super) fn ccu_dies(&self, device: &Device) -> Result<&[Die]> {
        Ok(&self.lines.get(self.ccu_line(device)?)?.dies)
    }
}

pub fn open_line(
    process: &Process,
    info: Ptr<TlvInitInfo>,
    buffer_bytes: Ptr<u32>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let (mut hccp, info) = (process.hccp(), info.read("initInfo")?);
    let (buffer_bytes, out) = (buffer_bytes.out("bufferSize")?, handle.out("tlvHandle")?);
    one_of("version", info.version, &[TLV_VERSION])?;
    one_of("nicPosition", info.nic_position, &[NETWORK_OFFLINE as u32])?;
    let (device, dies) = (hccp.device(process, info.phy_id)?, Vec::new());
    if (hccp.lines.find(|line| line.device.index == device.index)).is_some() {
        refuse!(Code(ra::LINE_TAKEN), "this device has a TLV handle already");
    }
    buffer_bytes.set(size_of::<ChannelInfoIn>() as u32);
    out.set(hccp.lines.add(Line { device, dies }));
    Ok(())
}

pub fn close_line(process: &Process, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    let has_ccu = !hccp.lines.get(handle)?.dies.is_empty();
    check_unused("TLV handle", &[("the CCU", has_ccu)])?;
    hccp.lines.remove(handle).map(drop)
}

pub fn request(
    process: &Process,
    handle: Handle,
    module: u32,
    sent: Ptr<TlvMsg>,
    answer: Ptr<TlvMsg>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let device = hccp.lines.get(handle)?.device.clone();
    let (sent, answer) = (sent.read("sendMsg")?, answer.read("recvMsg")?);
    one_of("moduleType", module, &[TLV_MODULE_TYPE_CCU])?;
    if sent.r#type != MSG_TYPE_CCU_INIT && hccp.ccu_line(&device)? != handle {
        refuse!(Invalid, "the CCU was taken with another TLV handle");
    }
    match sent.r#type {
        MSG_TYPE_CCU_INIT => {
            let dies = device.raw.ccu()?.open().map_err(|why| match why.kind() {
                ErrorKind::InUse => Cause::Code(OTHERS_EUSERS).because(why).routine(),
                _ => why.into(),
            })?;
            hccp.lines.get_mut(handle)?.dies = (0..).zip(dies).map(Die::new).collect();
        }
        MSG_TYPE_CCU_UNINIT => {
            let has_jetty = hccp.ccu_jetties(&device).next().is_some();
            check_unused("CCU", &[("a jetty", has_jetty)])?;
            // SAFETY: a mission that still runs faults at its next step, since its key is gone.
            unsafe { device.raw.ccu()?.close() }?;
            hccp.lines.get_mut(handle)?.dies.clear();
        }
        MSG_TYPE_CCU_DISPATCH_CMD => {
            let bytes = [size_of::<ChannelInfoIn>() as u32];
            one_of("the length of sendMsg", sent.length, &bytes)?;
            one_of("the length of recvMsg", answer.length, &bytes)?;
            hccp.obey(process, &device, sent.data.cast(), answer.data.cast())?;
        }
        other => refuse!(Unsupported, "the mock takes no CCU message of type {other}"),
    }
    Ok(())
}

pub fn custom_channel(
    process: &Process,
    info: RaInfo,
    asked: Ptr<ChannelInfoIn>,
    answer: Ptr<ChannelInfoOut>,
) -> Result<()> {
    if env::var_os(NO_CUSTOM_CHANNEL).is_some() {
        let reason = format_args!("turned off by {NO_CUSTOM_CHANNEL}");
        return Err(Cause::Unsupported.because(reason).routine());
    }
    let mut hccp = process.hccp();
    let device = hccp.device_in(process, info)?;
    hccp.obey(process, &device, asked, answer)
}

pub fn query_token(process: &Process, query: Enum, info: Addr) -> Result<()> {
    let (mut runtime, info) = (process.runtime(), info.cast::<RtMemUbTokenInfo>());
    let device = runtime.current()?.device.clone();
    one_of("cmd", query, &[QUERY_PROCESS_TOKEN])?;
    let mut both = info.read("devInfo")?;
    runtime.device_range(device.index, Addr(both.va), both.size)?;
    let token = (device.raw.ccu()?).token(DeviceAddr(both.va).span(both.size))?;
    (both.token_id, both.token_value) = (token.id << TOKEN_ID_SHIFT, token.value);
    info.write("devInfo", both)
}

pub fn launch(process: &Process, info: Ptr<RtCcuTaskInfoT>, stream: Handle) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let info = info.read("taskInfo")?;
    one_of("argSize", info.arg_size, &[1, ARGUMENTS as u32])?;
    let launch = Launch {
        timeout_s: info.timeout,
        has_one_argument: info.arg_size == 1,
        arguments: info.args,
        ..Launch::new(
            info.die_id,
            info.mission_id,
            info.inst_start_id,
            info.inst_cnt,
        )
    };
    launch.check().map_err(|why| Cause::Invalid.because(why))?;
    process.hccp().ccu_dies(&stream.context.device)?[usize::from(launch.die)].admit(info.key)?;
    stream.push(Task::Ccu(launch)).map(drop)
}

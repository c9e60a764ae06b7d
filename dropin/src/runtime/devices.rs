//! What a program can ask about devices.

use jumar::Chip;
use jumar::mock::Seat;
use jumar::topology::super_device_id;

use crate::abi::constants::*;
use crate::abi::{Char, Enum, Ptr};
use crate::process::Process;
use crate::refusal::{Result, refuse, within};

/// Bits 5 to 7 tell the kind of board, and 1 is an ordinary server.
const MAINBOARD: i64 = 1 << 5;
/// The devices of a 910B module, which meet the other module's only over PCIe.
const MODULE: u32 = 8;

pub fn sdid(seat: Seat) -> u32 {
    super_device_id(seat.server, seat.physical_id)
}

/// The package that holds a device, and its die in it.
pub fn package_and_die(chip: Chip, seat: Seat) -> (u32, u32) {
    match chip {
        Chip::Ascend910_93 => (seat.physical_id / 2, seat.physical_id % 2),
        _ => (seat.physical_id, 0),
    }
}

pub fn count(process: &Process, count: Ptr<u32>) -> Result<()> {
    count.write("count", process.visible.len() as u32)
}

pub fn soc_name() -> Result<Ptr<Char>> {
    Ok(Ptr::to(match Process::get()?.chip() {
        Chip::Ascend910B => c"Ascend910B3",
        Chip::Ascend910_93 => c"Ascend910_9391",
        _ => c"Ascend950PR_9599",
    }))
}

pub fn physical_id(process: &Process, id: i32, out: Ptr<i32>) -> Result<()> {
    out.write(
        "phyDevId",
        process.seat(process.index_of(id)?)?.physical_id as i32,
    )
}

pub fn attribute(process: &Process, id: u32, attribute: Enum, value: Ptr<i64>) -> Result<()> {
    let (out, chip) = (value.out("value")?, process.chip());
    let seat = process.seat(process.index_of(id)?)?;
    out.set(match attribute {
        ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE => chip.limits().memory_bytes as i64,
        ACL_DEV_ATTR_PHY_CHIP_ID => package_and_die(chip, seat).0.into(),
        ACL_DEV_ATTR_SUPER_POD_DEVICE_ID => sdid(seat).into(),
        ACL_DEV_ATTR_SUPER_POD_SERVER_ID => seat.server.into(),
        ACL_DEV_ATTR_SUPER_POD_ID => seat.super_pod.into(),
        ACL_DEV_ATTR_MAINBOARD_ID => MAINBOARD,
        ACL_DEV_ATTR_IS_VIRTUAL => 0,
        _ => refuse!(Unsupported, "the mock has no device attribute {attribute}"),
    });
    Ok(())
}

/// AI cores, vector cores and bytes of L2 cache, of which the mock has none.
pub fn capability(process: &Process, id: u32, what: Enum, value: Ptr<i64>) -> Result<()> {
    process.index_of(id)?;
    within("deviceInfo", what, 0..=2)?;
    value.write("value", 0)
}

/// Devices of different servers have no link that this call knows of.
pub fn link_kind(process: &Process, a: u32, b: u32, value: Ptr<u64>) -> Result<()> {
    let (out, chip) = (value.out("value")?, process.chip());
    let [a, b] = [a, b].map(|id| process.seat(process.index_of(id)?));
    let (a, b) = (a?, b?);
    let shares_package = package_and_die(chip, a).0 == package_and_die(chip, b).0;
    out.set(match chip {
        _ if a.server != b.server => 0,
        Chip::Ascend910_93 if shares_package => ACL_RT_DEVS_TOPOLOGY_SIO,
        Chip::Ascend910_93 => ACL_RT_DEVS_TOPOLOGY_HCCS_SW,
        Chip::Ascend910B if a.physical_id / MODULE != b.physical_id / MODULE => {
            ACL_RT_DEVS_TOPOLOGY_PIX
        }
        _ => ACL_RT_DEVS_TOPOLOGY_HCCS,
    });
    Ok(())
}

pub fn bare_pid(_: &Process, pid: Ptr<i32>) -> Result<()> {
    pid.write("pid", std::process::id() as i32)
}

pub fn overflow_mode(process: &Process, mode: Ptr<Enum>) -> Result<()> {
    process.runtime().current()?;
    mode.write("mode", ACL_RT_OVERFLOW_MODE_INFNAN)
}

pub fn set_overflow_mode(process: &Process, mode: Enum) -> Result<()> {
    process.runtime().current()?;
    match mode {
        ACL_RT_OVERFLOW_MODE_INFNAN => Ok(()),
        ACL_RT_OVERFLOW_MODE_SATURATION => refuse!(Unsupported, "the mock's floats never saturate"),
        _ => refuse!(Invalid, "mode is {mode}, but must be 0 or 1"),
    }
}

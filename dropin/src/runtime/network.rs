//! What the runtime does for the network: its service, notifies' addresses and doorbells.

use std::sync::atomic::Ordering::Release;

use jumar::mock::RegisterBlock;
use jumar::tables::registers::{self, CountRegister};
use jumar::tables::stars::{JettyBell, JettyName, Op, write_label};

use super::Runtime;
use super::devices::package_and_die;
use super::notifies::table_offset;
use crate::abi::Ptr;
use crate::abi::bits::rt_ub_db_detail_info_t::{DIE_ID, FUNCTION_ID};
use crate::abi::constants::*;
use crate::abi::runtime::*;
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse, within};

const SERVICE_PARAMETER: &[u8] = b"--hdcType=18";
const NOTIFY_BYTES: u32 = 8;

pub fn open_service(process: &Process, args: Ptr<RtNetServiceOpenArgs>) -> Result<()> {
    let (context, args) = (process.runtime().current()?, args.read("args")?);
    one_of("extParamCnt", args.ext_param_cnt, &[1])?;
    let parameter = args.ext_param_list.read("extParamList")?;
    let text = parameter
        .param_info
        .read_list("paramInfo", parameter.param_len, 256)?;
    if text != SERVICE_PARAMETER {
        let [text, expected] = [&text, SERVICE_PARAMETER].map(String::from_utf8_lossy);
        refuse!(
            Invalid,
            "the parameter is {text:?}, but must be {expected:?}"
        );
    }
    context.has_net_service.store(true, Release);
    Ok(())
}

/// The address of a notify's register, and the count of its users.
fn resource<'a>(
    process: &Process,
    runtime: &'a mut Runtime,
    info: Ptr<RtDevResInfo>,
) -> Result<(u64, &'a mut u32)> {
    let (context, info) = (runtime.current()?, info.read("resInfo")?);
    one_of("dieId", info.die_id, &[0])?;
    one_of("procType", info.proc_type, &[RT_PROCESS_HCCP])?;
    let (id, counting) = (
        info.res_id,
        match info.res_type {
            RT_RES_TYPE_STARS_NOTIFY_RECORD => None,
            RT_RES_TYPE_STARS_CNT_NOTIFY_RECORD => Some(CountRegister::Status),
            RT_RES_TYPE_STARS_CNT_NOTIFY_BIT_WR => Some(CountRegister::BitWrite),
            RT_RES_TYPE_STARS_CNT_NOTIFY_ADD => Some(CountRegister::Add),
            RT_RES_TYPE_STARS_CNT_NOTIFY_BIT_CLR => Some(CountRegister::BitClear),
            other => refuse!(Unsupported, "the mock has no address for resType {other}"),
        },
    );
    let (block, offset, users) = match counting {
        None => (
            RegisterBlock::Notifies,
            table_offset(process, id).ok(),
            runtime
                .notify_numbered(&context, id)
                .map(|own| &mut own.addresses),
        ),
        Some(register) => (
            RegisterBlock::CountingNotifies,
            registers::counting_offset(process.chip(), id, register),
            runtime
                .count_numbered(&context, id)
                .map(|count| &mut count.addresses),
        ),
    };
    match (context.device.raw.register_span(block), offset, users) {
        (Some(table), Some(offset), Some(users)) => Ok((table.addr.offset(offset).0, users)),
        _ => refuse!(Invalid, "resId is {id}, and the context has no such notify"),
    }
}

pub fn take_address(
    process: &Process,
    info: Ptr<RtDevResInfo>,
    out: Ptr<RtDevResAddrInfo>,
) -> Result<()> {
    let mut runtime = process.runtime();
    let (addr, users) = resource(process, &mut runtime, info)?;
    let out = out.read("addrInfo")?;
    let (addr_out, len_out) = (out.res_address.out("resAddress")?, out.len.out("len")?);
    addr_out.set(addr);
    len_out.set(NOTIFY_BYTES);
    *users += 1;
    Ok(())
}

pub fn release_address(process: &Process, info: Ptr<RtDevResInfo>) -> Result<()> {
    match resource(process, &mut process.runtime(), info)? {
        (addr, 0) => refuse!(
            Invalid,
            "{addr:#x} is released more often than it was taken"
        ),
        (_, users) => *users -= 1,
    }
    Ok(())
}

pub fn ring_jetties(process: &Process, info: Ptr<RtUbDbInfoT>, stream: Handle) -> Result<()> {
    let (stream, info) = (process.runtime().stream(stream)?, info.read("dbInfo")?);
    within("dbNum", info.db_num, 1..=2)?;
    one_of("wrCqe", info.wr_cqe, &[0])?;
    let bell = |detail: RtUbDbDetailInfoT| JettyBell {
        jetty: JettyName {
            die: DIE_ID.get(&detail.bits) as u8,
            function: FUNCTION_ID.get(&detail.bits) as u8,
            id: detail.jetty_id,
        },
        pi: detail.pi_value,
    };
    let (first, second) = (
        bell(info.info[0]),
        (info.db_num == 2).then(|| bell(info.info[1])),
    );
    if second.is_some_and(|second| second.jetty == first.jetty) {
        refuse!(Invalid, "both doorbells name jetty {}", first.jetty.id);
    }
    stream.push_entry(Op::UbDoorbell { first, second })
}

pub fn ring_queue_pair(process: &Process, index: u32, value: u64, stream: Handle) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let (chip, seat) = (process.chip(), stream.context.device.seat);
    one_of("the function in dbIndex", index & 0xfff, &[0])?;
    one_of(
        "the die in dbIndex",
        index >> 16 & 0xff,
        &[package_and_die(chip, seat).1],
    )?;
    let Some(addr) = registers::physical_roce_doorbell(chip, seat.physical_id) else {
        refuse!(
            Unsupported,
            "physical id {} has no doorbell",
            seat.physical_id
        );
    };
    stream.push_entry(Op::WriteValue {
        addr,
        len: 8,
        physical: true,
        value: [value, 0, 0, 0],
        label: write_label::RDMA_DOORBELL,
    })
}

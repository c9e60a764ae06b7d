//! Asynchronous questions about TPs. Their outputs are written only when a poll finds them done.

use std::task::Poll;

use jumar::hal::net::Eid;
use jumar::hal::{TpAttributes, TpHandle, TpProtocol, TpQuery, TpReply, TpRequest};
use zerocopy::FromZeros;

use super::Hccp;
use super::ports::Tp;
use crate::abi::bits::get_tp_cfg_flag::{CTP, RTP, UBOE};
use crate::abi::bits::tp_attr::*;
use crate::abi::constants::*;
use crate::abi::ub::{GetTpCfg, HccpTpInfo, TpAttr};
use crate::abi::{Out, Ptr};
use crate::entry;
use crate::handles::{Handle, named};
use crate::process::Process;
use crate::refusal::{Cause, Result, one_of, refuse, within};

pub struct Request {
    pub(super) port: Handle,
    pub(super) id: TpRequest,
    outputs: Outputs,
}

/// The caller's memory, which must stay where it is until the request ends.
enum Outputs {
    List {
        tp: Tp,
        list: Out<HccpTpInfo>,
        count: Out<u32>,
    },
    Attributes {
        fields: u32,
        bitmap: Out<u32>,
        attributes: Out<TpAttr>,
    },
    Nothing,
}

named!(Request = "request");

impl Hccp {
    fn ask(
        &mut self,
        port: Handle,
        query: TpQuery,
        outputs: Outputs,
        request: Ptr<Handle>,
    ) -> Result<()> {
        let (device, out) = (&self.ports.get(port)?.device, request.out("reqHandle")?);
        if self.attached.get(&device.index) != Some(&true) {
            refuse!(Unsupported, "RaInit was not given enableHdcAsync");
        }
        let id = device.hal.request_tp(&query)?;
        out.set(self.requests.add(Request { port, id, outputs }));
        Ok(())
    }

    fn deliver(&mut self, request: Request, reply: TpReply) -> Result<()> {
        match (request.outputs, reply) {
            (Outputs::List { tp, list, count }, TpReply::Listed(Some(TpHandle(handle)))) => {
                let has_route = self.owner_of(tp.remote).is_some();
                let port = self.ports.get_mut(request.port)?;
                port.tps.insert(handle, tp);
                count.set(has_route.into());
                if !has_route {
                    return port.drop_tp(handle);
                }
                list.set(HccpTpInfo {
                    tp_handle: handle,
                    _rest: 0,
                });
            }
            (Outputs::List { count, .. }, _) => count.set(0),
            (
                Outputs::Attributes {
                    fields,
                    bitmap,
                    attributes,
                },
                TpReply::Attributes(values),
            ) => {
                bitmap.set(fields);
                attributes.set(pack(&values));
            }
            _ => {}
        }
        Ok(())
    }
}

fn pack(values: &TpAttributes) -> TpAttr {
    let mut attr = TpAttr::new_zeroed();
    let fields = [
        (RETRY_TIMES_INIT, values.retries.into()),
        (AT, values.ack_timeout.into()),
        (SIP, u128::from_le_bytes(values.source_ip)),
        (DIP, u128::from_le_bytes(values.destination_ip)),
        (DSCP, values.dscp.into()),
        (SL, values.service_level.into()),
        (SL_BITMAP, values.service_levels.into()),
        (DSCP_CONFIG_MODE, values.dscp_mode.into()),
    ];
    for (field, value) in fields {
        field.set(&mut attr.bits, value);
    }
    attr
}

/// Only the fields that can be written.
fn unpack(TpAttr { bits }: &TpAttr) -> TpAttributes {
    let mut values = TpAttributes::default();
    values.retries = RETRY_TIMES_INIT.get(bits) as u8;
    values.ack_timeout = AT.get(bits) as u8;
    values.source_ip = SIP.get(bits).to_le_bytes();
    values.destination_ip = DIP.get(bits).to_le_bytes();
    values.dscp = DSCP.get(bits) as u8;
    values.service_level = SL.get(bits) as u8;
    values
}

pub fn list(
    process: &Process,
    port: Handle,
    config: Ptr<GetTpCfg>,
    list: Ptr<HccpTpInfo>,
    count: Ptr<u32>,
    request: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (local, config) = (hccp.ports.get(port)?.eid, config.read("cfg")?);
    one_of("transMode", config.trans_mode, &[CONN_RM])?;
    within("num", count.read("num")?, 1..=HCCP_MAX_TPID_INFO_NUM)?;
    if config.local_eid.raw != local.0 {
        refuse!(
            Invalid,
            "localEid is {}, but the context's is {local}",
            Eid(config.local_eid.raw)
        );
    }
    let (protocol, import_types): (_, &[u32]) =
        match [CTP, RTP, UBOE].map(|bit| bit.is_set(config.flag)) {
            [true, false, false] => (TpProtocol::Ctp, &[1]),
            // Plain and routed TPs are asked for alike.
            [false, true, false] => (TpProtocol::Tp, &[0, 1]),
            [false, false, true] => (TpProtocol::Uboe, &[1]),
            _ => refuse!(
                Invalid,
                "flag is {:#x}, but must have one of ctp, rtp and uboe",
                config.flag
            ),
        };
    let remote = Eid(config.peer_eid.raw);
    let tp = Tp {
        remote,
        import_types,
        tpn: None,
        imports: 0,
    };
    let outputs = Outputs::List {
        tp,
        list: list.out("infoList")?,
        count: count.out("num")?,
    };
    hccp.ask(
        port,
        TpQuery::List {
            local,
            remote,
            protocol,
        },
        outputs,
        request,
    )
}

pub fn read(
    process: &Process,
    port: Handle,
    tp: u64,
    bitmap: Ptr<u32>,
    attributes: Ptr<TpAttr>,
    request: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (local, fields) = (hccp.ports.get(port)?.eid, bitmap.read("attrBitmap")?);
    let outputs = Outputs::Attributes {
        fields,
        bitmap: bitmap.out("attrBitmap")?,
        attributes: attributes.out("attr")?,
    };
    hccp.ask(
        port,
        TpQuery::Read {
            local,
            tp: TpHandle(tp),
            fields,
        },
        outputs,
        request,
    )
}

pub fn write(
    process: &Process,
    port: Handle,
    tp: u64,
    fields: u32,
    attributes: Ptr<TpAttr>,
    request: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (local, attributes) = (hccp.ports.get(port)?.eid, unpack(&attributes.read("attr")?));
    let query = TpQuery::Write {
        local,
        tp: TpHandle(tp),
        fields,
        attributes,
    };
    hccp.ask(port, query, Outputs::Nothing, request)
}

/// Succeeds once the request has ended, and then gives the request's own code in `result`.
pub fn poll(process: &Process, handle: Handle, result: Ptr<i32>) -> Result<()> {
    let mut hccp = process.hccp();
    let (request, out) = (hccp.requests.get(handle)?, result.out("reqResult")?);
    let reply = match hccp.ports.get(request.port)?.device.hal.poll_tp(request.id) {
        Ok(Poll::Pending) => {
            return Err(Cause::Code(OTHERS_EAGAIN)
                .because("the request is not done")
                .routine());
        }
        Ok(Poll::Ready(reply)) => Ok(reply),
        Err(error) => Err(error.into()),
    };
    let request = hccp.requests.remove(handle)?;
    let outcome = reply.and_then(|reply| hccp.deliver(request, reply));
    out.set(outcome.map_or_else(
        |refusal| entry::report("RaGetAsyncReqResult", &refusal),
        |()| 0,
    ));
    Ok(())
}

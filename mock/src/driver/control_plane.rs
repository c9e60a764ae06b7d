//! UB's control plane, which answers late.
//!
//! Addresses are labels here: any two ports have a route. Which device lies at its end is learnt
//! when a jetty on it connects.

use std::task::Poll;

use foldhash::HashMap;
use jumar_hal::net::Eid;
use jumar_hal::{ErrorKind, Result, TpAttributes, TpHandle, TpQuery, TpReply, TpRequest};

use super::Driver;
use crate::firmware::lock;
use crate::map::Resource;

/// Polls that find a request unfinished. Polls stand for time, so that a run can be repeated.
const LATE_POLLS: u8 = 2;
/// Levels 2 to 7. What a device offers is unknown.
const SERVICE_LEVELS: u16 = 0xfc;

#[derive(Default)]
pub(super) struct ControlPlane {
    /// With the polls that are left.
    requests: HashMap<u64, (TpQuery, u8)>,
    tps: HashMap<u64, Tp>,
}

struct Tp {
    ports: Ports,
    attributes: TpAttributes,
    is_listed: bool,
    jetties: u32,
    /// The peer and the `tpn`, from the first connection on.
    route: Option<(u32, u32)>,
}

/// The two ends of a TP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ports {
    pub(super) local: Eid,
    pub(super) remote: Eid,
}

/// `to`, with the `fields` of `from`.
fn merge(mut to: TpAttributes, from: &TpAttributes, fields: u32) -> TpAttributes {
    macro_rules! take {
        ($($bit:ident $field:ident),*) => {$(
            if fields & TpAttributes::$bit != 0 {
                to.$field = from.$field;
            }
        )*};
    }
    take!(
        RETRIES retries, ACK_TIMEOUT ack_timeout, SOURCE_IP source_ip, DESTINATION_IP destination_ip,
        DSCP dscp, SERVICE_LEVEL service_level, SERVICE_LEVELS service_levels, DSCP_MODE dscp_mode
    );
    to
}

impl Driver {
    pub(super) fn check_has_ub(&self) -> Result<()> {
        let lacking =
            || ErrorKind::Unsupported.because(format_args!("the {} has no UB", self.info.chip));
        self.info.capabilities.ub.map(drop).ok_or_else(lacking)
    }

    pub(super) fn ask(&self, query: &TpQuery) -> Result<TpRequest> {
        self.check_has_ub()?;
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        owned
            .control_plane
            .requests
            .insert(id, (*query, LATE_POLLS));
        self.platform.firmware.count_taken(Resource::Tp);
        Ok(TpRequest(id))
    }

    pub(super) fn poll_answer(&self, request: TpRequest) -> Result<Poll<TpReply>> {
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        let plane = &mut owned.control_plane;
        let pending = plane.requests.get_mut(&request.0);
        let (query, polls_left) =
            pending.ok_or_else(|| self.bad_handle("TP request", request.0))?;
        if let Some(fewer) = polls_left.checked_sub(1) {
            *polls_left = fewer;
            return Ok(Poll::Pending);
        }
        let query = *query;
        plane.requests.remove(&request.0);
        self.platform.firmware.count_returned(Resource::Tp);
        self.answer(plane, query, id).map(Poll::Ready)
    }

    fn answer(&self, plane: &mut ControlPlane, query: TpQuery, new_id: u64) -> Result<TpReply> {
        match query {
            TpQuery::List { local, remote, .. } => {
                let mut attributes = TpAttributes::default();
                (attributes.retries, attributes.ack_timeout) = (7, 1);
                (attributes.service_levels, attributes.service_level) = (SERVICE_LEVELS, 2);
                let ports = Ports { local, remote };
                plane.tps.insert(
                    new_id,
                    Tp {
                        ports,
                        attributes,
                        is_listed: true,
                        jetties: 0,
                        route: None,
                    },
                );
                self.platform.firmware.count_taken(Resource::Tp);
                Ok(TpReply::Listed(Some(TpHandle(new_id))))
            }
            TpQuery::Read { local, tp, fields } => {
                let held = &self.listed(plane, local, tp)?.attributes;
                Ok(TpReply::Attributes(merge(
                    TpAttributes::default(),
                    held,
                    fields,
                )))
            }
            TpQuery::Write {
                local,
                tp,
                fields,
                attributes,
            } => {
                let held = &mut self.listed(plane, local, tp)?.attributes;
                let new = merge(
                    *held,
                    &attributes,
                    fields & !(TpAttributes::SERVICE_LEVELS | TpAttributes::DSCP_MODE),
                );
                if SERVICE_LEVELS
                    .checked_shr(new.service_level.into())
                    .unwrap_or(0)
                    & 1
                    == 0
                {
                    let level = new.service_level;
                    return Err(ErrorKind::InvalidArgument.because(format_args!(
                        "service level {level} is not among the TP's, {SERVICE_LEVELS:#x}"
                    )));
                }
                *held = new;
                Ok(TpReply::Written)
            }
            _ => {
                Err(ErrorKind::Unsupported
                    .because(format_args!("the mock cannot answer {query:?}")))
            }
        }
    }

    fn listed<'a>(
        &self,
        plane: &'a mut ControlPlane,
        local: Eid,
        handle: TpHandle,
    ) -> Result<&'a mut Tp> {
        let tp = plane.tps.get_mut(&handle.0).filter(|tp| tp.is_listed);
        let tp = tp.ok_or_else(|| self.bad_handle("TP", handle.0))?;
        if tp.ports.local != local {
            let own = tp.ports.local;
            return Err(ErrorKind::InvalidArgument
                .because(format_args!("the TP starts at port {own}, not at {local}")));
        }
        Ok(tp)
    }

    pub(super) fn forget_request(&self, request: TpRequest) {
        if lock(&self.owned)
            .control_plane
            .requests
            .remove(&request.0)
            .is_some()
        {
            self.platform.firmware.count_returned(Resource::Tp);
        }
    }

    /// Keeps a TP for one more jetty.
    pub(super) fn use_tp(&self, local: Eid, handle: TpHandle) -> Result<Ports> {
        let mut owned = lock(&self.owned);
        let tp = self.listed(&mut owned.control_plane, local, handle)?;
        tp.jetties += 1;
        Ok(tp.ports)
    }

    /// The `tpn` by which a TP that a jetty keeps reaches `peer`.
    pub(super) fn route_tp(&self, handle: TpHandle, peer: u32) -> Result<u32> {
        let mut owned = lock(&self.owned);
        let tp = owned
            .control_plane
            .tps
            .get_mut(&handle.0)
            .ok_or_else(|| self.bad_handle("TP", handle.0))?;
        let (end, tpn) = match tp.route {
            Some(route) => route,
            None => *tp.route.insert((
                peer,
                self.platform
                    .firmware
                    .open_route(self.device, peer, tp.ports.remote)?,
            )),
        };
        if end != peer {
            let port = tp.ports.remote;
            return Err(ErrorKind::Network.because(format_args!(
                "devices {end} and {peer} both claim port {port}"
            )));
        }
        Ok(tpn)
    }

    /// Ends the listing of a TP, or one jetty's use of it. It goes with the last of these.
    pub(super) fn leave_tp(&self, handle: TpHandle, by_jetty: bool) -> Result<()> {
        let tps = &mut lock(&self.owned).control_plane.tps;
        let tp = tps.get_mut(&handle.0).filter(|tp| by_jetty || tp.is_listed);
        let tp = tp.ok_or_else(|| self.bad_handle("TP", handle.0))?;
        tp.jetties -= u32::from(by_jetty);
        tp.is_listed &= by_jetty;
        if tp.is_listed || tp.jetties > 0 {
            return Ok(());
        }
        let firmware = &self.platform.firmware;
        firmware.count_returned(Resource::Tp);
        let route = tps.remove(&handle.0).and_then(|tp| tp.route);
        route.map_or(Ok(()), |(_, tpn)| firmware.close_route(self.device, tpn))
    }
}

//! The UB control plane.

use std::net::IpAddr;
use std::task::Poll;

use super::expect::{Checked, eventually, invalid, refused, require, wrong};
use super::rig::{End, Held, Rig};
use crate::net::{Address, Eid, Path};
use crate::{
    ConnectionConfig, ErrorKind, JettyConfig, Result, TpAttributes, TpHandle, TpProtocol, TpQuery,
    TpReply, TpRequest,
};

checks! { control:
    Once a_device_without_ub_says_so,
    EachUbPath an_answer_ends_its_request,
    EachUbPath requests_are_answered_in_any_order,
    EachUbPath an_abandoned_request_is_gone,
    EachUbPath attributes_follow_their_mask,
    EachUbPath a_released_tp_goes_with_its_jetty,
}

/// One end of a UB path, as the control plane names it.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    end: End<'a>,
    local: Eid,
    remote: Eid,
    protocol: TpProtocol,
}

impl<'a> Route<'a> {
    pub(super) fn of(end: End<'a>) -> Checked<Self> {
        let Path::Ub(context) = end.path()? else {
            return Err(wrong("only one end of the path is UB").into());
        };
        let protocol = context.protocol().try_into()?;
        let eid = |port: Address| match (protocol, port.ip()) {
            (TpProtocol::Uboe, IpAddr::V4(ip)) => end.device().uboe_eid(ip),
            _ => Ok(port.eid()),
        };
        Ok(Self {
            end,
            local: eid(context.local())?,
            remote: eid(context.remote())?,
            protocol,
        })
    }

    fn request(self) -> Result<TpRequest> {
        self.end.device().request_tp(&TpQuery::List {
            local: self.local,
            remote: self.remote,
            protocol: self.protocol,
        })
    }

    fn answer(self, request: TpRequest) -> Result<TpReply> {
        let poll = || match self.end.device().poll_tp(request)? {
            Poll::Ready(reply) => Ok(Some(reply)),
            Poll::Pending => Ok(None),
        };
        eventually(self.end.rig.patience, "the control plane's answer", poll)
    }

    fn listed(self, request: TpRequest) -> Result<TpHandle> {
        match self.answer(request)? {
            TpReply::Listed(Some(tp)) if tp.0 != 0 => self.end.kept(Ok(tp), Held::Tp),
            other => Err(wrong(format_args!("the request for a TP got {other:?}"))),
        }
    }

    pub(super) fn list(self) -> Result<TpHandle> {
        self.listed(self.request()?)
    }

    pub(super) fn jetty(self, tp: TpHandle) -> ConnectionConfig {
        ConnectionConfig::Ub(JettyConfig::new(self.local, tp, self.protocol))
    }
}

fn a_device_without_ub_says_so(rig: &Rig) -> Checked {
    let (end, port) = (rig.first(), Eid::default());
    require(
        end.device().info().capabilities.ub.is_none(),
        "the device has UB",
    )?;
    let route = Route {
        end,
        local: port,
        remote: port,
        protocol: TpProtocol::Ctp,
    };
    refused(
        end.device().ub_port(port),
        ErrorKind::Unsupported,
        "describing a UB port",
    )?;
    Ok(refused(
        route.list(),
        ErrorKind::Unsupported,
        "asking for a TP",
    )?)
}

fn an_answer_ends_its_request(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let route = Route::of(end)?;
    let request = route.request()?;
    invalid(
        other.device().poll_tp(request),
        "polling another device's request",
    )?;
    let tp = Held::Tp(route.listed(request)?);
    invalid(end.device().poll_tp(request), "polling an answered request")?;
    invalid(other.release(tp), "releasing another device's TP")?;
    end.release(tp)?;
    Ok(invalid(end.release(tp), "releasing a TP twice")?)
}

fn requests_are_answered_in_any_order(rig: &Rig) -> Checked {
    let route = Route::of(rig.first())?;
    let requests = [route.request()?, route.request()?, route.request()?];
    for index in [2, 0, 1] {
        route.listed(requests[index])?;
    }
    Ok(())
}

fn an_abandoned_request_is_gone(rig: &Rig) -> Checked {
    let (device, route) = (rig.first().device(), Route::of(rig.first())?);
    let request = route.request()?;
    device.abandon_tp(request);
    invalid(device.poll_tp(request), "polling an abandoned request")?;
    Ok(route.list().map(drop)?)
}

fn attributes_follow_their_mask(rig: &Rig) -> Checked {
    let (device, route) = (rig.first().device(), Route::of(rig.first())?);
    let port = device.ub_port(route.local)?;
    require(
        port.has_tp_attributes,
        "the control plane has no TP attributes",
    )?;
    let (local, tp) = (route.local, route.list()?);
    let ask = |query| route.answer(device.request_tp(&query)?);
    let read = |fields| match ask(TpQuery::Read { local, tp, fields })? {
        TpReply::Attributes(attributes) => Ok(attributes),
        other => Err(wrong(format_args!("reading attributes got {other:?}"))),
    };
    let kept = TpAttributes::RETRIES | TpAttributes::SERVICE_LEVELS;
    let before = read(kept)?;
    ensure!(
        before.service_levels != 0,
        "the TP may use no service level"
    );
    let expected = TpAttributes {
        service_level: before.service_levels.ilog2() as u8,
        ..TpAttributes::default()
    };
    let reply = ask(TpQuery::Write {
        local,
        tp,
        fields: TpAttributes::SERVICE_LEVEL,
        attributes: TpAttributes {
            retries: before.retries ^ 1,
            ..expected
        },
    })?;
    ensure!(
        reply == TpReply::Written,
        "writing attributes got {reply:?}"
    );
    let (written, after) = (read(TpAttributes::SERVICE_LEVEL)?, read(kept)?);
    ensure!(
        written == expected,
        "read back {written:?}, not {expected:?}"
    );
    ensure!(
        after == before,
        "fields outside the mask went from {before:?} to {after:?}"
    );
    Ok(())
}

fn a_released_tp_goes_with_its_jetty(rig: &Rig) -> Checked {
    let (end, route) = (rig.first(), Route::of(rig.first())?);
    let tp = route.list()?;
    let make = || {
        let made = end.device().create_connection(&route.jetty(tp));
        end.kept(made.map(|(id, _)| id), Held::Connection)
    };
    let jetty = make()?;
    end.release(Held::Tp(tp))?;
    end.release(Held::Connection(jetty))?;
    Ok(invalid(make(), "making a jetty on a TP that is gone")?)
}

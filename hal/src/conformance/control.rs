//! The UB control plane.

use std::task::Poll;

use super::expect::{Checked, eventually, invalid, refused, require, wrong};
use super::rig::{End, Held, Rig, Route};
use crate::net::Eid;
use crate::{
    ConnectionConfig, ErrorKind, JettyConfig, Result, TpAttributes, TpHandle, TpProtocol, TpQuery,
    TpReply, TpRequest,
};

checks! { control:
    Once a_device_without_ub_says_so,
    Once an_answer_ends_its_request,
    Once requests_are_answered_in_any_order,
    Once an_abandoned_request_is_gone,
    Once an_unknown_port_has_no_route,
    Once attributes_follow_their_mask,
    Once a_released_tp_lasts_as_long_as_its_jetty,
}

/// No port has it.
const NOWHERE: Eid = Eid([0xfe; 16]);

impl Route {
    pub(super) fn reversed(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
            ..self
        }
    }

    fn query(self) -> TpQuery {
        TpQuery::List {
            local: self.local,
            remote: self.remote,
            protocol: self.protocol,
        }
    }
}

fn has_ub(end: End<'_>) -> bool {
    end.device().info().capabilities.ub.is_some()
}

fn each_route(rig: &Rig, check: impl Fn(End<'_>, Route) -> Result<()>) -> Checked {
    require(has_ub(rig.first()), "the device has no UB")?;
    require(!rig.routes.is_empty(), "no UB route was given")?;
    for &route in &rig.routes {
        let place = format!(
            "{:?} from {} to {}",
            route.protocol, route.local, route.remote
        );
        check(rig.first(), route).map_err(|error| error.context(place))?;
    }
    Ok(())
}

fn answer(end: End<'_>, request: TpRequest) -> Result<TpReply> {
    let poll = || match end.device().poll_tp(request)? {
        Poll::Ready(reply) => Ok(Some(reply)),
        Poll::Pending => Ok(None),
    };
    let reply = eventually(end.rig.patience, "the control plane's answer", poll)?;
    if let TpReply::Listed(Some(tp)) = reply {
        end.keep(Held::Tp(tp));
    }
    Ok(reply)
}

fn ask(end: End<'_>, query: TpQuery) -> Result<TpReply> {
    answer(end, end.device().request_tp(&query)?)
}

fn listed(reply: TpReply) -> Result<TpHandle> {
    match reply {
        TpReply::Listed(Some(tp)) if tp.0 != 0 => Ok(tp),
        other => Err(wrong(format_args!("the request for a TP got {other:?}"))),
    }
}

pub(super) fn list(end: End<'_>, route: Route) -> Result<TpHandle> {
    listed(ask(end, route.query())?)
}

fn a_device_without_ub_says_so(rig: &Rig) -> Checked {
    let end = rig.first();
    require(!has_ub(end), "the device has UB")?;
    let route = Route {
        local: NOWHERE,
        remote: NOWHERE,
        protocol: TpProtocol::Ctp,
    };
    refused(
        end.device().ub_port(NOWHERE),
        ErrorKind::Unsupported,
        "describing a UB port",
    )?;
    Ok(refused(
        ask(end, route.query()),
        ErrorKind::Unsupported,
        "asking for a TP",
    )?)
}

fn an_answer_ends_its_request(rig: &Rig) -> Checked {
    each_route(rig, |end, route| {
        let request = end.device().request_tp(&route.query())?;
        let foreign = rig.ends()[1].device().poll_tp(request);
        invalid(foreign, "polling another device's request")?;
        let tp = listed(answer(end, request)?)?;
        invalid(end.device().poll_tp(request), "polling an answered request")?;
        end.release(Held::Tp(tp))?;
        invalid(end.release(Held::Tp(tp)), "releasing a TP twice")
    })
}

fn requests_are_answered_in_any_order(rig: &Rig) -> Checked {
    each_route(rig, |end, route| {
        let requests = (0..4).map(|_| end.device().request_tp(&route.query()));
        let mut newest_first = requests.collect::<Result<Vec<_>>>()?.into_iter().rev();
        newest_first.try_for_each(|request| listed(answer(end, request)?).map(drop))
    })
}

fn an_abandoned_request_is_gone(rig: &Rig) -> Checked {
    each_route(rig, |end, route| {
        let request = end.device().request_tp(&route.query())?;
        end.device().abandon_tp(request);
        invalid(
            end.device().poll_tp(request),
            "polling an abandoned request",
        )?;
        list(end, route).map(drop)
    })
}

fn an_unknown_port_has_no_route(rig: &Rig) -> Checked {
    each_route(rig, |end, route| {
        let remote = NOWHERE;
        let reply = ask(end, Route { remote, ..route }.query())?;
        ensure!(
            reply == TpReply::Listed(None),
            "a route to an unknown port gave {reply:?}"
        );
        Ok(())
    })
}

fn attributes_follow_their_mask(rig: &Rig) -> Checked {
    if let Some(route) = rig.routes.first().filter(|_| has_ub(rig.first())) {
        let port = rig.first().device().ub_port(route.local)?;
        require(
            port.has_tp_attributes,
            "the control plane has no TP attributes",
        )?;
    }
    each_route(rig, |end, route| {
        let (local, tp) = (route.local, list(end, route)?);
        let read = |fields| match ask(end, TpQuery::Read { local, tp, fields })? {
            TpReply::Attributes(attributes) => Ok(attributes),
            other => Err(wrong(format_args!("reading attributes got {other:?}"))),
        };
        let kept = TpAttributes::RETRIES | TpAttributes::SERVICE_LEVELS;
        let before = read(kept)?;
        let Some(highest) = before.service_levels.checked_ilog2() else {
            return Err(wrong("the TP may use no service level"));
        };
        let expected = TpAttributes {
            service_level: highest as u8,
            ..TpAttributes::default()
        };
        let write = TpQuery::Write {
            local,
            tp,
            fields: TpAttributes::SERVICE_LEVEL,
            attributes: TpAttributes {
                retries: before.retries ^ 1,
                ..expected
            },
        };
        let reply = ask(end, write)?;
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
    })
}

fn a_released_tp_lasts_as_long_as_its_jetty(rig: &Rig) -> Checked {
    each_route(rig, |end, route| {
        let tp = list(end, route)?;
        let config = ConnectionConfig::Ub(JettyConfig::new(route.local, tp, route.protocol));
        let make = || {
            let (id, _) = end.device().create_connection(&config)?;
            end.keep(Held::Connection(id));
            Ok(id)
        };
        let jetty = make()?;
        end.release(Held::Tp(tp))?;
        end.release(Held::Connection(jetty))?;
        invalid(make(), "making a jetty on a TP that is gone")
    })
}

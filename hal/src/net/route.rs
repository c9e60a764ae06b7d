//! What a UB connection needs before its jetty can be made: a TP, and a timeout to suit it.

use std::task::Poll;

use super::tp::{TIMEOUT_FIELDS, outlast_retries};
use super::{AttributesAcquire, AttributesLease, TpAcquire, TpLease, UbContext};
use crate::{JettyConfig, Npu, Result, TpProtocol};

/// A jetty's share of a TP, from the first request until the connection goes.
#[derive(Debug)]
pub(super) struct Route {
    protocol: TpProtocol,
    depth: Option<u32>,
    configured_timeout: u8,
    acquire: TpAcquire,
    reading: Option<AttributesAcquire>,
    /// Held so that the next connection on this TP need not read them.
    attributes: Option<AttributesLease>,
    lease: Option<TpLease>,
}

impl Route {
    /// Refuses bad settings before the control plane is asked for anything.
    pub(super) fn new(npu: &Npu, context: &UbContext) -> Result<Self> {
        let (key, manager, device) = (context.tp_key()?, npu.tp_manager(), &**npu.device());
        if context.depth().is_some() {
            context.check_depth(&device.ub_port(key.eid(key.local, device)?)?)?;
        }
        Ok(Self {
            protocol: key.protocol,
            depth: context.depth(),
            configured_timeout: manager.configured_timeout(key.protocol)?,
            acquire: manager.acquire(key),
            reading: None,
            attributes: None,
            lease: None,
        })
    }

    /// The jetty's settings, once they are known.
    pub(super) fn poll(&mut self) -> Result<Poll<JettyConfig>> {
        let tp = match &self.lease {
            Some(lease) => lease.tp(),
            None => {
                let Poll::Ready(lease) = self.acquire.poll()? else {
                    return Ok(Poll::Pending);
                };
                let retransmits = self.protocol != TpProtocol::Ctp;
                if retransmits && lease.tp().has_attributes {
                    self.reading = Some(lease.attributes(TIMEOUT_FIELDS));
                }
                self.lease.insert(lease).tp()
            }
        };
        if let Some(reading) = &mut self.reading {
            match reading.poll() {
                Ok(Poll::Pending) => return Ok(Poll::Pending),
                Ok(Poll::Ready(attributes)) => self.attributes = Some(attributes),
                Err(error) => tracing::warn!("keeping the configured jetty timeout: {error}"),
            }
            self.reading = None;
        }
        let defaults = JettyConfig::new(tp.local, tp.handle, self.protocol);
        Ok(Poll::Ready(JettyConfig {
            psn: tp.psn,
            priority: tp.priority.unwrap_or(defaults.priority),
            error_timeout: match &self.attributes {
                Some(attributes) => outlast_retries(self.configured_timeout, attributes.values()),
                None => self.configured_timeout,
            },
            depth: self.depth,
            ..defaults
        }))
    }
}

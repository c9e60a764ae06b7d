//! What one rank's communicator shares with its unfinished calls.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use jumar_hal::{ErrorKind, Npu, Result};

use super::bootstrap::{Bootstrap, DeviceTag, Rendezvous};
use super::ccu::{Offer, Seat};
use super::links::Links;
use super::signature::{Signature, Terms};
use super::witness::Name;
use super::{Config, Engine, Transport, paths};
use crate::ccu::Kind;
use crate::choice::Selection;
use crate::lock;
use crate::plan::Rank;
use crate::topology::Topology;

pub(super) struct Member {
    pub(super) npu: Npu,
    pub(super) topology: Topology,
    pub(super) rank: Rank,
    pub(super) terms: Terms,
    pub(super) selection: Selection,
    pub(super) timeout: Duration,
    pub(super) name: Name,
    pub(super) links: Mutex<Links>,
    /// `None` if no call runs a kernel.
    pub(super) ccu: Option<Seat>,
    pub(super) bootstrap: Box<dyn Bootstrap>,
    has_joined: AtomicBool,
    /// Keeps two streams from presenting the terms at once.
    joining: Mutex<()>,
}

impl Member {
    pub(super) fn join(
        npu: &Npu,
        topology: &Topology,
        rendezvous: &Rendezvous,
        rank: usize,
        config: &Config,
    ) -> Result<Self> {
        check_place(npu, topology, rank)?;
        let selection = Selection::new(config, topology)?;
        let offer = offer(npu, topology, rank, (config, &selection))?;
        let terms = terms(npu, topology, config, &selection, offer.is_some())?;
        paths::check(topology, &npu.info().capabilities, terms.transport, rank)?;
        let timeout = config.timeout.max(Duration::from_secs(1));
        let name = Name {
            given: config.name.clone(),
            number: npu.number_communicator(),
        };
        let device = DeviceTag::of(npu, topology, rank);
        let bootstrap = rendezvous.attend(rank as Rank, device, topology, timeout);
        let bootstrap = bootstrap.map_err(|cause| name.sign(cause))?;
        let member = Self {
            npu: npu.clone(),
            topology: topology.clone(),
            rank: rank as Rank,
            terms,
            selection,
            timeout,
            name,
            links: Mutex::default(),
            bootstrap,
            ccu: offer.map(|offer| Seat::reserve(npu, offer)),
            has_joined: AtomicBool::new(false),
            joining: Mutex::new(()),
        };
        let (ranks, device) = (topology.ranks(), npu.info().id);
        tracing::info!(rank, ranks, device, "joining a communicator");
        // Where the board is at hand, a rank with other settings learns so here.
        if let Poll::Ready(joined) = member.poll_joined() {
            joined.map_err(|cause| member.name.sign(cause))?;
        }
        if let Some(why) = member.ccu.as_ref().and_then(Seat::refusal) {
            member.bootstrap.fail(&why);
            return Err(member.name.sign(why));
        }
        Ok(member)
    }

    /// The algorithm and the engine of a call that was prepared with this plan and this kernel.
    pub(super) fn method<'a>(
        &self,
        plan: Option<&'a str>,
        kernel: Option<Kind>,
    ) -> (&'a str, Engine) {
        match kernel.filter(|_| !self.ccu.as_ref().is_some_and(Seat::is_declined)) {
            Some(kind) => (kind.algorithm(), Engine::Ccu),
            None => (plan.unwrap_or("none"), Engine::Stream),
        }
    }

    /// Ready once the board has found that call `number` is the same on all ranks that got there.
    #[inline]
    pub(super) fn poll_agreed(&self, number: u64, signature: &Signature) -> Poll<Result<()>> {
        if !self.has_joined.load(Ordering::Acquire) {
            ready!(self.poll_joined())?;
        }
        self.bootstrap.agree(number, signature)
    }

    #[cold]
    pub(super) fn poll_joined(&self) -> Poll<Result<()>> {
        let _only_one = lock(&self.joining);
        if !self.has_joined.load(Ordering::Acquire) {
            ready!(self.bootstrap.agree(0, &self.terms.signature()))?;
            self.has_joined.store(true, Ordering::Release);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Its channels need their connections.
        self.ccu = None;
        std::mem::take(&mut *lock(&self.links)).close(self);
    }
}

fn check_place(npu: &Npu, topology: &Topology, rank: usize) -> Result<()> {
    let refuse = |why: std::fmt::Arguments<'_>| Err(ErrorKind::InvalidArgument.because(why));
    let (info, ranks) = (npu.info(), topology.ranks());
    if rank >= ranks {
        return refuse(format_args!(
            "there is no rank {rank}: the topology has {ranks}"
        ));
    }
    if info.chip != topology.chip() {
        let (planned, actual) = (topology.chip(), info.chip);
        return refuse(format_args!(
            "the topology is of the {planned}, but the device is a {actual}"
        ));
    }
    let listed = topology.place(rank).device_id;
    if topology.names_devices() && listed != info.physical_id {
        return refuse(format_args!(
            "the rank table puts rank {rank} on device {listed}, but it joins on device {}",
            info.physical_id
        ));
    }
    Ok(())
}

fn offer(
    npu: &Npu,
    topology: &Topology,
    rank: usize,
    settings: (&Config, &Selection),
) -> Result<Option<Offer>> {
    let info = npu.info();
    let offer = Offer::new(topology, rank, settings, info.costs)?;
    let has_ccu = info.capabilities.ccu_dies > 0 && info.capabilities.ub.is_some();
    if settings.0.engine == Engine::Ccu && !has_ccu {
        return Err(ErrorKind::Unsupported
            .because("the CCU cannot serve: this device's backend does not drive it"));
    }
    Ok(offer.filter(|_| has_ccu))
}

fn terms(
    npu: &Npu,
    topology: &Topology,
    config: &Config,
    selection: &Selection,
    has_ccu: bool,
) -> Result<Terms> {
    let info = npu.info();
    let can_map = info.capabilities.mapped.is_some();
    let is_available = match config.transport {
        Transport::Auto => true,
        Transport::Mapped => can_map,
        Transport::Ub => info.capabilities.ub.is_some(),
    };
    if !is_available {
        let (chip, transport) = (info.chip, config.transport);
        return Err(ErrorKind::Unsupported
            .because(format_args!("this {chip} has no {transport} transport")));
    }
    Ok(Terms {
        ranks: topology.ranks() as u32,
        topology: topology.digest(),
        algorithm: selection.wanted.label(),
        selection: selection.digest(),
        transport: config.transport,
        can_map,
        engine: config.engine,
        has_ccu,
        staging_bytes: config.staging_bytes_on(info.costs),
        costs: info.costs,
    })
}

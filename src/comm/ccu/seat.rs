//! One rank's share of the CCU, from its reservation until it is tied to the peers' or given up.
//!
//! Each rank links to its peers and makes its channels, and then tells all ranks whether it has
//! everything. So they use the CCU together or not at all.

use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};

use foldhash::HashMap;
use jumar_hal::{Error, Npu, Result};

use super::Offer;
use crate::ccu::{Kernel, Layout, Mesh, Recipe, Reservation};
use crate::comm::bootstrap::Topic;
use crate::comm::links::Links;
use crate::comm::member::Member;
use crate::plan::Rank;
use crate::{Collective, lock};

/// The class of the mesh's messages, and that of the vote.
const MESH: u32 = 4;
const VOTE: Topic = Topic::new(5, 0);

pub(in crate::comm) struct Seat {
    pub(super) offer: Offer,
    /// Some rank is known to have no share.
    is_declined: AtomicBool,
    /// Locked after the links.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until this rank has voted.
    reservation: Option<Result<Reservation>>,
    /// The ranks whose votes have yet to come.
    silent: Vec<Rank>,
    mesh: Option<Mesh>,
    kernels: HashMap<Recipe, Kernel>,
}

impl Seat {
    pub(in crate::comm) fn reserve(npu: &Npu, offer: Offer) -> Self {
        let reservation = Reservation::new(npu, offer.shape, Layout::DEFAULT_LOOPS);
        let others = (0..offer.shape.ranks()).filter(|&rank| rank != offer.shape.rank());
        Self {
            is_declined: AtomicBool::new(reservation.is_err()),
            state: Mutex::new(State {
                reservation: Some(reservation),
                silent: others.map(|rank| rank as Rank).collect(),
                ..State::default()
            }),
            offer,
        }
    }

    /// Why a rank that must use the CCU has no share.
    pub(in crate::comm) fn refusal(&self) -> Option<Error> {
        let state = lock(&self.state);
        let why = state.reservation.as_ref()?.as_ref().err()?;
        self.offer.is_forced.then(|| self.lack(why.clone()))
    }

    /// Refuses a collective that only streams run, if the CCU must serve.
    pub(in crate::comm) fn check_unforced(&self, collective: Collective) -> Result<()> {
        match self.offer.is_forced {
            true => Err(self.offer.lack_of_kernels(collective)),
            false => Ok(()),
        }
    }

    pub(in crate::comm) fn is_declined(&self) -> bool {
        self.is_declined.load(Relaxed)
    }

    /// Once the ranks have agreed, gives `lower` the mesh and the kernel. `None` if they do without.
    pub(super) fn poll_kernel<T>(
        &self,
        member: &Member,
        links: &mut Links,
        recipe: Recipe,
        lower: impl FnOnce(&mut Links, &Mesh, &Kernel) -> Result<T>,
    ) -> Poll<Result<Option<T>>> {
        let (state, bootstrap) = (&mut *lock(&self.state), &member.bootstrap);
        if let Some(cause) = bootstrap.failure() {
            return Poll::Ready(Err(cause));
        }
        if state.reservation.is_some() {
            ready!(self.poll_own_vote(state, member, links))?;
        }
        state.silent.retain(|&rank| {
            let vote = bootstrap.receive(rank, VOTE);
            (self.is_declined).fetch_or(vote.as_ref().is_some_and(|vote| vote != &[1]), Relaxed);
            vote.is_none()
        });
        if !state.silent.is_empty() {
            return Poll::Pending;
        }
        state.mesh.take_if(|_| self.is_declined());
        let Some(mesh) = &mut state.mesh else {
            return Poll::Ready(Ok(None));
        };
        let topic = |nth: u8| Topic::new(MESH, nth.into());
        ready!(mesh.connect(
            |to, nth, bytes| bootstrap.send(to as Rank, topic(nth), bytes),
            |from, nth| bootstrap.receive(from as Rank, topic(nth)),
        )?);
        let kernel = match state.kernels.entry(recipe) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Kernel::new(mesh.layout()?, recipe)?),
        };
        Poll::Ready(lower(links, mesh, kernel).map(Some))
    }

    /// `None` if that kernel has not been built.
    pub(super) fn with_kernel<T>(
        &self,
        recipe: Recipe,
        look: impl FnOnce(&Kernel) -> T,
    ) -> Option<T> {
        lock(&self.state).kernels.get(&recipe).map(look)
    }

    /// A rank without a share links too, since its peers do not know that yet.
    fn poll_own_vote(
        &self,
        state: &mut State,
        member: &Member,
        links: &mut Links,
    ) -> Poll<Result<()>> {
        let mut vias = HashMap::default();
        for peer in self.offer.shape.peers() {
            if let Poll::Ready(via) = links.poll_for_ccu(member, peer as Rank)? {
                vias.insert(peer, via);
            }
        }
        let is_linked = vias.len() == self.offer.shape.peers().count();
        let Some(reservation) = state.reservation.take_if(|_| is_linked) else {
            return Poll::Pending;
        };
        match reservation.and_then(|shares| shares.into_mesh(|peer| vias.get(&peer).copied())) {
            Ok(mesh) => state.mesh = Some(mesh),
            Err(why) if self.offer.is_forced => {
                let why = self.lack(why);
                member.bootstrap.fail(&why);
                return Poll::Ready(Err(why));
            }
            Err(why) => {
                tracing::info!("falling back to streams: {}", self.lack(why));
                self.is_declined.store(true, Relaxed);
            }
        }
        for &rank in &state.silent {
            (member.bootstrap).send(rank, VOTE, vec![state.mesh.is_some().into()]);
        }
        Poll::Ready(Ok(()))
    }

    fn lack(&self, why: Error) -> Error {
        let rank = self.offer.shape.rank();
        why.context(format_args!("rank {rank} has no share of the CCU"))
            .with_rank(rank)
    }

    /// Shuts every peer out, for good. The share stays, since missions may still run.
    pub(in crate::comm) fn cut_off(&self) -> Result<()> {
        let mut state = lock(&self.state);
        state.mesh.as_mut().map_or(Ok(()), Mesh::cut_off)
    }
}

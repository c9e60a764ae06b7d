//! Which kernel serves a call, if any. It follows from the settings, so all ranks pick the same.

use std::fmt::Display;

use jumar_hal::{Chip, Costs, Error, ErrorKind, Result};

use super::cost::Model;
use crate::Collective;
use crate::algorithms::Wanted;
use crate::ccu::{Arithmetic, Kind, Recipe, Shape};
use crate::choice::Selection;
use crate::comm::signature::CallFacts;
use crate::comm::{Config, Engine, Transport, paths};
use crate::topology::{Link, LinkKind, Topology};

/// The kernels that a communicator may run.
pub(in crate::comm) struct Offer {
    pub(super) shape: Shape,
    /// Whether a call that no kernel serves is refused.
    pub(super) is_forced: bool,
    /// The start of their algorithms' names.
    wanted: &'static str,
    model: Model,
}

fn unsupported(why: impl Display) -> Error {
    ErrorKind::Unsupported.because(why)
}

impl Offer {
    /// `None` if all calls run on streams.
    pub(in crate::comm) fn new(
        topology: &Topology,
        rank: usize,
        (config, selection): (&Config, &Selection),
        costs: Costs,
    ) -> Result<Option<Self>> {
        // A CPU interprets a kernel, and other settings say how streams are to run.
        let is_free = costs.shared_cores.is_none()
            && selection.wanted == Wanted::Any
            && config.transport == Transport::Auto;
        let find = || Self::find(topology, rank, (config, selection), costs);
        match config.engine {
            Engine::Ccu => find().map_err(|why| why.context("the CCU cannot serve")),
            Engine::Auto if is_free => Ok(find().unwrap_or(None)),
            _ => Ok(None),
        }
    }

    fn find(
        topology: &Topology,
        rank: usize,
        (config, selection): (&Config, &Selection),
        costs: Costs,
    ) -> Result<Option<Self>> {
        let (chip, wanted) = (topology.chip(), selection.wanted.label().unwrap_or("mesh"));
        if chip != Chip::Ascend950 {
            return Err(unsupported(format_args!("the {chip} has none")));
        }
        if config.transport == Transport::Mapped {
            return Err(unsupported("its channels take UB, not the mapped path"));
        }
        if config.segments.is_some() || !config.plans.is_empty() {
            return Err(unsupported("segments and plans of your own need streams"));
        }
        if !wanted.starts_with("mesh") {
            return Err(unsupported(format_args!(
                "its algorithms are mesh, mesh-one-shot and mesh-two-shot, not {}",
                selection.wanted.name()
            )));
        }
        if topology.ranks() == 1 {
            return Ok(None);
        }
        let sides = sides(topology, config)?;
        Ok(Some(Self {
            shape: Shape::new(rank, &sides)?,
            is_forced: config.engine == Engine::Ccu,
            wanted,
            model: Model::new(topology, &sides, costs),
        }))
    }

    /// The cheapest kernel for a call, and its time.
    pub(super) fn pick(&self, facts: &CallFacts, scratch_bytes: u64) -> Result<(Recipe, f64)> {
        let (call, block_bytes) = (facts.call, facts.count * facts.dtype.size());
        let is_wanted = |kind: &&Kind| {
            kind.collective() == call.collective && kind.algorithm().starts_with(self.wanted)
        };
        let rate = |&kind: &Kind| {
            let recipe = Recipe::new(kind, Arithmetic::new(facts.dtype, call.op));
            let runs = recipe.count_runs(self.shape, block_bytes, scratch_bytes)?;
            Ok((recipe, self.model.time_ns(kind, block_bytes, runs)))
        };
        let time_ns = |rated: &Result<(_, f64)>| rated.as_ref().map_or(f64::MAX, |it| it.1);
        let rated = Kind::ALL.iter().filter(is_wanted).map(rate);
        let best = rated.min_by(|a, b| time_ns(a).total_cmp(&time_ns(b)));
        let best = best.ok_or_else(|| self.lack_of_kernels(call.collective))?;
        best.map_err(|why| {
            let (what, staging) = (call.collective, format!("{scratch_bytes} bytes of staging"));
            match why.kind() {
                ErrorKind::Unsupported => why.context(format_args!("the CCU cannot serve {what}")),
                _ => unsupported(format_args!(
                    "the CCU cannot serve {what} with {staging}: {why}"
                )),
            }
        })
    }

    pub(super) fn lack_of_kernels(&self, collective: Collective) -> Error {
        let why = match Kind::ALL.iter().any(|it| it.collective() == collective) {
            true => format!("its kernel is mesh, not {}", self.wanted),
            false => "it has only all-reduce, all-gather, reduce-scatter and all-to-all".into(),
        };
        unsupported(format_args!("the CCU cannot serve {collective}: {why}"))
    }
}

/// The pairs of ranks that the channels of `die` join, in both orders.
pub(super) fn pairs(sides: &[usize], die: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let (side, stride) = (sides[die], [1, sides[0]][die]);
    (0..sides.iter().product()).flat_map(move |rank: usize| {
        let first = rank - rank / stride % side * stride;
        let axis = (0..side).map(move |position| (rank, first + position * stride));
        axis.filter(|(rank, peer)| rank != peer)
    })
}

/// The grid that the settings name, or else the line or grid of direct links, or else a line
/// through a switch.
fn sides(topology: &Topology, config: &Config) -> Result<Vec<usize>> {
    let ranks = topology.ranks();
    let named = config.dims.iter().flat_map(|dims| dims.sizes());
    let named = Vec::from_iter(named.map(|&side| side as usize).filter(|&side| side > 1));
    let columns = (2..=Shape::MAX_SIDE).filter(|&columns| ranks.is_multiple_of(columns));
    let grids = columns.map(|columns| vec![columns, ranks / columns]);
    let direct = [vec![ranks]].into_iter().chain(grids);
    let mut candidates = ((named.len() == 2).then_some((named, false)).into_iter())
        .chain(direct.map(|sides| (sides, true)))
        .chain([(vec![ranks], false)]);
    let is_linked = |(sides, needs_direct): &(Vec<usize>, bool)| {
        let serves =
            |link: &Link| paths::has_ub(link) && (!needs_direct || link.kind == LinkKind::Direct);
        let mut all = (0..sides.len()).flat_map(|die| pairs(sides, die));
        Shape::new(0, sides).is_ok()
            && all.all(|(a, b)| a > b || topology.links(a, b).iter().any(serves))
    };
    let found = candidates.find(is_linked).ok_or_else(|| {
        unsupported(format_args!(
            "these {ranks} ranks form neither a line of up to 8 nor a grid of up to 8x8, \
             with UB links along each side; a grid through switches must be named by its two dims"
        ))
    });
    Ok(found?.0)
}

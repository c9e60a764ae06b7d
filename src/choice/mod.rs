//! Which plan runs a call.
//!
//! The settings leave a `selection`. A `menu` has the plans that this allows, and picks by `cost`.

mod chain;
mod cost;
mod cpu_cost;
mod menu;
mod own_plans;
mod request;
mod selection;

use std::sync::Arc;

pub(crate) use self::menu::{Menu, Order};
pub use self::request::PlanRequest;
pub(crate) use self::selection::Selection;
use crate::plan::Plan;

/// Chunks are kept to whole cache lines where they can be.
pub(crate) const LINE_BYTES: u64 = 64;

/// A proved plan, and the pieces in which a call runs through it.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(crate) algorithm: Arc<str>,
    pub(crate) plan: Arc<Plan>,
    /// The most elements of each block that one run covers. Scratch holds their chunks, even
    /// when those longer than a cache line are rounded up to whole lines.
    pub(crate) piece: u64,
    /// What the cost model expects. 0 for a plan that runs as written, which has no rival.
    pub(crate) time_ns: f64,
}

/// The size of a call, and the room that it has.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// Elements in a block, at least one.
    pub(crate) count: u64,
    pub(crate) element_bytes: u64,
    pub(crate) scratch_bytes: u64,
}

/// The elements of each block that fit in scratch at once, if any do.
fn piece_of(plan: &Plan, size: Size) -> Option<u64> {
    let Some(bytes) = size.scratch_bytes.checked_div(plan.all_scratch_chunks()) else {
        return Some(size.count);
    };
    let bytes = if bytes >= LINE_BYTES {
        bytes / LINE_BYTES * LINE_BYTES
    } else {
        bytes
    };
    let piece = (bytes / size.element_bytes).saturating_mul(plan.layout.cuts());
    (piece > 0).then_some(piece.min(size.count))
}

//! Collectives as kernels of the CCU.
//!
//! What all ranks have agreed on makes an `offer` of kernels, whose times `cost` estimates. A rank
//! reserves its share when it joins, and ties it to its peers at the first kernel (`seat`). Programs
//! get their places in call order (`shelf`), and a call's `launches` are lowered once.

mod cost;
mod launches;
mod offer;
mod request;
mod seat;
mod shelf;

pub(super) use self::launches::Launches;
pub(super) use self::offer::Offer;
pub(super) use self::seat::Seat;
pub(super) use self::shelf::Shelf;

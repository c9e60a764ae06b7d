//! Collective communication for Ascend NPUs.

pub mod topology;

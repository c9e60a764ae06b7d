//! The hardware abstraction of jumar.

pub mod net;

pub use jumar_tables::{Chip, DataType, ReduceOp, Reduction};

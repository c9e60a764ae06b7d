//! Kernels for the 950's collective communication unit, and the means to write your own.
//!
//! | Type | Is |
//! |---|---|
//! | [`Mesh`] | a rank's share of the CCU, tied to its peers. It loads and launches programs |
//! | [`Layout`] | the ids of that share and of the peers': all that code depends on |
//! | [`Builder`], [`Program`] | a kernel as it is written, and its instructions for each die |
//! | [`Kernel`] | a built-in collective: a program, and the arguments that run it on any buffers |
//!
//! Only a [`Mesh`] needs a device.
//!
//! ```
//! use jumar::ccu::{Arithmetic, Layout, Program, Shape};
//! use jumar::{DataType, ReduceOp};
//!
//! let layout = Layout::first(Shape::new(0, &[4])?, Layout::DEFAULT_LOOPS)?;
//! let program = Program::build(&layout, "sum", |k| {
//!     let (input, output, size) = (k.address("input"), k.address("output"), k.size("bytes"));
//!     let [inputs] = k.exchange([input]);
//!     k.reduce(&inputs, &[output], size, Arithmetic::new(DataType::F32, ReduceOp::Sum));
//! })?;
//! assert!(program.listing(&[])?.contains("SyncXn"));
//! # Ok::<(), jumar::Error>(())
//! ```

mod builder;
mod kernels;
mod layout;
mod mesh;
mod program;
mod residents;
mod shape;

pub use builder::{Address, Arithmetic, Builder, Event, Function, Size, Var};
pub use kernels::{Buffers, Kernel, Kind, Recipe, Turns};
pub use layout::Layout;
pub use mesh::Mesh;
pub(crate) use mesh::Reservation;
pub use program::{Program, Run};
pub use residents::Place;
pub(crate) use residents::Residents;
pub use shape::Shape;

use crate::{Error, ErrorKind};

fn invalid(why: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidArgument.because(why)
}

fn exhausted(what: impl std::fmt::Display, need: usize, supply: usize) -> Error {
    ErrorKind::Exhausted.because(format_args!(
        "out of {what}: need {need}, but there are {supply}"
    ))
}

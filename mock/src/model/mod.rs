//! The device model.

mod kernels;

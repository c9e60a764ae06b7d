//! CCU kernels, launched through the HAL without a communicator.
#![allow(unsafe_code)]

mod builder;
#[path = "../../../examples/ccu_kernel.rs"]
mod example;
mod meshes;
mod results;
mod rig;
mod vendor_cases;

#[test]
fn the_example_runs() {
    example::main().unwrap();
}

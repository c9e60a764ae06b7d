//! Ranks as separate processes. All traffic goes to loopback ports that these tests hold.

mod board;
#[path = "../../mock/tests/child/mod.rs"]
mod child;
mod closing;
#[cfg(feature = "cli")]
mod command;
mod deaths;
mod recorder;
mod relay;
mod stalls;
mod support;

//! `jumar exec`, and C programs on the drop-in library. They need `cc`, `c++`, `make` and `nm`.
#![cfg(feature = "cli")]

mod bench;
mod ccu;
mod command;
mod conformance;
mod doctor;
mod embedding;
mod failures;
mod hccl;
mod interface;
mod launched;
mod programs;
mod support;
mod tables;

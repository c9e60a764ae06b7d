//! `jumar exec`, and C programs on the drop-in library. Those that need more than `cc` and `nm` are ignored.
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
mod manual;
mod programs;
mod support;
mod tables;

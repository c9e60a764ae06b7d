//! `jumar exec`, and C programs on the drop-in library. They need `cc`, `c++` and `nm`.
#![cfg(feature = "cli")]

mod command;
mod conformance;
mod doctor;
mod interface;
mod programs;
mod support;
mod tables;

//! Presets, rank tables, topology files and `jumar topo`.

#[cfg(feature = "cli")]
mod command;
mod fixtures;
mod graph;
mod logical;
#[cfg(feature = "cli")]
mod plot;
mod presets;
mod reading;
mod tables_910;
mod tables_950;
mod writing;

//! Clusters, seeded choices and assertions that the tests share.

use std::fmt::Debug;
use std::time::Duration;

use jumar::mock::Usage;
use jumar::testing::{Cluster, Mode};
use jumar::topology::{Preset, Topology};
use jumar::{Chip, Config, Error, ErrorKind, Result};

pub const CHIPS: [Chip; 3] = [Chip::Ascend950, Chip::Ascend910B, Chip::Ascend910_93];

/// Far longer than anything takes, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Small enough for a few hundred elements to need several pieces.
pub const SMALL_STAGING_BYTES: u64 = 4096;

/// SplitMix64, so that a seed means the same case with every version of every crate.
pub struct Dice(pub u64);

impl Dice {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Choices that follow from a simulation's seed.
pub fn dice_of(mode: Mode) -> Dice {
    match mode {
        Mode::Sim { seed, .. } => Dice(seed),
        _ => Dice(0),
    }
}

pub fn topology(chip: Chip, ranks: usize) -> Topology {
    Topology::preset(Preset::for_chip(chip), ranks).unwrap()
}

/// The test cluster's settings, after `change`.
pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Cluster::config();
    change(&mut config);
    config
}

/// A cluster with a small staging area.
pub fn cluster(chip: Chip, ranks: usize, algorithm: &str) -> Cluster {
    let config = config(|config| {
        config.algorithm = Some(algorithm.into());
        config.staging_bytes = Some(SMALL_STAGING_BYTES);
    });
    Cluster::with_config(&topology(chip, ranks), &config).unwrap()
}

/// Drops `cluster`, which must be the last user of its machine.
#[track_caller]
pub fn assert_no_leak(cluster: Cluster) {
    let machine = cluster.machine().clone();
    drop(cluster);
    assert_eq!(machine.usage(), Usage::default());
}

/// The error of `result`, which must be of `kind` and contain `words`.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.expect_err(words);
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected {kind:?} with {words:?}, got {error:?}"
    );
    error
}

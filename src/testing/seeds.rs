//! One test in many of the orders that hardware leaves free.

use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use jumar_hal::{ErrorKind, Result};
use jumar_mock::Mode;

const VARIABLE: &str = "JUMAR_SEEDS";

/// Calls `test` with a simulation's mode for each of `seeds`, and stops at the first that fails.
///
/// Its error, or a line after its panic, names the seed. The variable `JUMAR_SEEDS` replaces
/// `seeds` with one seed (`7`) or with a range (`0..1000`).
///
/// ```
/// use jumar::testing::{Cluster, for_each_seed};
/// use jumar::{Chip, ReduceOp};
///
/// for_each_seed(0..5, |mode| {
///     let cluster = Cluster::in_mode(Chip::Ascend950, 4, mode)?;
///     cluster.run(|rank| {
///         let buffer = rank.npu.upload(&[1.0f32; 64])?;
///         rank.comm.all_reduce(&buffer, &buffer, ReduceOp::Sum, &rank.stream)
///     })?;
///     cluster.finish()
/// })?;
/// # Ok::<(), jumar::Error>(())
/// ```
pub fn for_each_seed(seeds: Range<u64>, mut test: impl FnMut(Mode) -> Result<()>) -> Result<()> {
    let chosen = env::var_os(VARIABLE).filter(|text| !text.is_empty());
    let seeds = match chosen {
        Some(text) => parse(&text.to_string_lossy())?,
        None if seeds.is_empty() => {
            let why = format_args!("the range {seeds:?} holds no seed");
            return Err(ErrorKind::InvalidArgument.because(why));
        }
        None => seeds.start..=seeds.end - 1,
    };
    for seed in seeds {
        let advice = || format!("seed {seed} failed ({VARIABLE}={seed} replays it)");
        match catch_unwind(AssertUnwindSafe(|| test(Mode::sim(seed)))) {
            Ok(outcome) => outcome.map_err(|error| error.context(advice()))?,
            Err(panic) => {
                eprintln!("{}", advice());
                resume_unwind(panic);
            }
        }
    }
    Ok(())
}

fn parse(text: &str) -> Result<std::ops::RangeInclusive<u64>> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let (first, last) = match text.split_once("..") {
        Some((first, end)) => (number(first), number(end).and_then(|n| n.checked_sub(1))),
        None => (number(text), number(text)),
    };
    let seeds = first.zip(last).map(|(first, last)| first..=last);
    seeds.filter(|seeds| !seeds.is_empty()).ok_or_else(|| {
        ErrorKind::InvalidArgument.because(format_args!(
            "{VARIABLE} is {text:?}, but must be a seed such as 7, or a range such as 0..1000"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_one_seed_or_a_range_that_holds_some() {
        assert_eq!(parse("7"), Ok(7..=7));
        assert_eq!(parse("3..10"), Ok(3..=9));
        assert_eq!(parse("18446744073709551615"), Ok(u64::MAX..=u64::MAX));
        for bad in ["x", "-1", "5..5", "0..0", "..4", "1..=4"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}

//! How checks state what they expect, and the data that they move.

use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Exported, Result};

/// Why a check ended early.
pub(super) enum Stop {
    Skip(String),
    Fail(Error),
}

pub(super) type Checked<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

/// Skips the check unless it `applies`.
pub(super) fn require(applies: bool, why_not: &str) -> Checked {
    match applies {
        true => Ok(()),
        false => Err(Stop::Skip(why_not.into())),
    }
}

/// The attempt described by `what` must have failed with `kind`.
pub(super) fn refused<T>(result: Result<T>, kind: ErrorKind, what: impl Display) -> Result<()> {
    match result {
        Err(error) if error.kind() == kind => Ok(()),
        Err(error) => Err(wrong(format_args!("{what} gave {error:?}, not {kind:?}"))),
        Ok(_) => Err(wrong(format_args!("{what} succeeded, and should not"))),
    }
}

pub(super) fn invalid<T>(result: Result<T>, what: impl Display) -> Result<()> {
    refused(result, ErrorKind::InvalidArgument, what)
}

pub(super) fn same_bytes(found: &[u8], expected: &[u8], what: impl Display) -> Result<()> {
    let (len, expected_len) = (found.len(), expected.len());
    ensure!(
        len == expected_len,
        "{what}: {len} bytes, not {expected_len}"
    );
    match found.iter().zip(expected).position(|(a, b)| a != b) {
        None => Ok(()),
        Some(at) => Err(wrong(format_args!(
            "{what}: byte {at} of {len} is {:#04x}, not {:#04x}",
            found[at], expected[at]
        ))),
    }
}

pub(super) fn wrong(message: impl Display) -> Error {
    ErrorKind::Mismatch.because(message)
}

/// Polls `attempt` until it gives something. `what` is the event that is waited for.
pub(super) fn eventually<T>(
    patience: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        let waited = started.elapsed();
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        ensure!(waited < patience, "waited {patience:?} in vain for {what}");
        thread::sleep((waited / 4).min(Duration::from_millis(5)));
    }
}

/// Bytes that differ by seed and by position.
pub(super) fn pattern(seed: u64, len: u64) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut next = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u8
    };
    (0..len).map(|_| next()).collect()
}

/// What a damaged or stray message could look like, beside the `genuine` one.
pub(super) fn junk(genuine: &Exported) -> [(&'static str, Exported); 4] {
    let len = genuine.0.len();
    [
        ("no bytes", Vec::new()),
        ("zeros", vec![0; len]),
        ("noise", pattern(99, len as u64)),
        ("half an export", genuine.0[..len / 2].to_vec()),
    ]
    .map(|(name, bytes)| (name, Exported(bytes)))
}

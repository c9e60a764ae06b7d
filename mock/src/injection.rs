//! Faults that a test asks for, and their spelling on the command line.

use std::fmt;
use std::str::FromStr;

use jumar_hal::{Error, ErrorKind, Result};

/// An hour.
const MAX_DELAY_MS: u64 = 3_600_000;
/// More than any fault needs. Errors repeat parts of the text.
const MAX_TEXT_BYTES: usize = 128;

/// A fault for [`Machine::inject`](crate::Machine::inject). A rank is a device of the machine, and
/// counts start at 1, from the injection on.
///
/// ```
/// use jumar_mock::InjectedFault;
///
/// let fault: InjectedFault = "link-down:from=1,to=2,nth=5".parse()?;
/// assert_eq!(fault, InjectedFault::LinkDown { from: 1, to: 2, nth: 5 });
/// # Ok::<(), jumar_hal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum InjectedFault {
    /// `rank` dies at the start of that `call`, counted over all its communicators. A process that
    /// attached and has no other device is killed. Otherwise the rank's calls fail from then on.
    Kill { rank: u32, call: u64 },
    /// The caller of `rank` sleeps for `ms` milliseconds before each call.
    Slow { rank: u32, ms: u64 },
    /// The `nth` notify that `rank` sends to another device never arrives.
    DropNotify { rank: u32, nth: u64 },
    /// A high bit flips in the last byte of the `nth` transfer that lands on `rank`.
    FlipBit { rank: u32, nth: u64 },
    /// The `nth` transfer of data between the two, whoever issued it, ends with an error CQE.
    ErrorCqe { from: u32, to: u32, nth: u64 },
    /// The same, and then all between the two fails, both ways, until one makes a new connection.
    LinkDown { from: u32, to: u32, nth: u64 },
}

/// Each kind's name and keys. The last key has the number, and those before it the ranks.
const KINDS: [(&str, &[&str]); 6] = [
    ("kill", &["rank", "call"]),
    ("slow", &["rank", "ms"]),
    ("drop-notify", &["rank", "nth"]),
    ("flip-bit", &["rank", "nth"]),
    ("error-cqe", &["from", "to", "nth"]),
    ("link-down", &["from", "to", "nth"]),
];

impl InjectedFault {
    /// The index of its kind, its ranks (one may come twice) and its number.
    pub(crate) fn to_parts(self) -> (u32, [u32; 2], u64) {
        match self {
            Self::Kill { rank, call } => (0, [rank; 2], call),
            Self::Slow { rank, ms } => (1, [rank; 2], ms),
            Self::DropNotify { rank, nth } => (2, [rank; 2], nth),
            Self::FlipBit { rank, nth } => (3, [rank; 2], nth),
            Self::ErrorCqe { from, to, nth } => (4, [from, to], nth),
            Self::LinkDown { from, to, nth } => (5, [from, to], nth),
        }
    }

    pub(crate) fn from_parts(kind: u32, [from, to]: [u32; 2], nth: u64) -> Self {
        let rank = from;
        match kind {
            0 => Self::Kill { rank, call: nth },
            1 => Self::Slow { rank, ms: nth },
            2 => Self::DropNotify { rank, nth },
            3 => Self::FlipBit { rank, nth },
            4 => Self::ErrorCqe { from, to, nth },
            _ => Self::LinkDown { from, to, nth },
        }
    }

    /// Refuses a fault that no machine of `devices` devices could have.
    #[doc(hidden)]
    pub fn check(self, devices: usize) -> Result<()> {
        let (kind, [from, to], number) = self.to_parts();
        let keys = KINDS[kind as usize].1;
        let why = match self {
            _ if from.max(to) as usize >= devices => {
                format!(
                    "there is no rank {}: the machine has {devices}",
                    from.max(to)
                )
            }
            _ if keys.len() == 3 && from == to => "from and to are the same rank".into(),
            Self::Slow { ms, .. } if ms > MAX_DELAY_MS => {
                format!("ms is {ms}, and the limit is {MAX_DELAY_MS}")
            }
            _ if number == 0 => format!("{} is 0, expected at least 1", keys[keys.len() - 1]),
            _ => return Ok(()),
        };
        Err(ErrorKind::InvalidArgument.because(format_args!("the fault {self}: {why}")))
    }
}

impl FromStr for InjectedFault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_TEXT_BYTES {
            let len = text.len();
            let why = format_args!("a fault has at most {MAX_TEXT_BYTES} bytes, not {len}");
            return Err(ErrorKind::InvalidArgument.because(why));
        }
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let Some(kind) = KINDS.iter().position(|known| known.0 == name) else {
            let names = KINDS.map(|known| known.0).join(", ");
            let why = format_args!("there is no fault {name:?}: expected one of {names}");
            return Err(ErrorKind::InvalidArgument.because(why));
        };
        let keys = KINDS[kind].1;
        let refuse = |why: String| {
            let form = keys.join("=N,");
            ErrorKind::InvalidArgument.because(format_args!("{why}: expected {name}:{form}=N"))
        };
        let mut values = [None; 3];
        for setting in settings.split_terminator(',') {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let index = keys.iter().position(|&known| known == key);
            let index = index.ok_or_else(|| refuse(format!("{name} has no key {key:?}")))?;
            let most = if index + 1 < keys.len() {
                u32::MAX.into()
            } else {
                u64::MAX
            };
            let number = value.parse().ok().filter(|&number: &u64| number <= most);
            let bad = || refuse(format!("{key} is {value:?}, not a number from 0 to {most}"));
            if values[index].replace(number.ok_or_else(bad)?).is_some() {
                return Err(refuse(format!("{key} is given twice")));
            }
        }
        let value = |index: usize| {
            values[index].ok_or_else(|| refuse(format!("{} is missing", keys[index])))
        };
        let ranks = [value(0)? as u32, value(keys.len() - 2)? as u32];
        Ok(Self::from_parts(kind as u32, ranks, value(keys.len() - 1)?))
    }
}

impl fmt::Display for InjectedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, [from, to], number) = self.to_parts();
        match KINDS[kind as usize] {
            (name, [_, key]) => write!(f, "{name}:rank={from},{key}={number}"),
            (name, _) => write!(f, "{name}:from={from},to={to},nth={number}"),
        }
    }
}

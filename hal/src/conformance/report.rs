//! What a run of the suite found.

use std::fmt;

use crate::{Error, PathKind};

/// The outcomes of a run. It prints as a line for each, then the totals.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// In the order in which they ran.
    pub outcomes: Vec<Outcome>,
}

/// One run of one check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The check's name, of the form `group::claim`.
    pub check: &'static str,
    /// For a check between peers, the path's index in the suite's list, and its kind.
    pub path: Option<(usize, PathKind)>,
    /// How it ended.
    pub verdict: Verdict,
    /// What an experiment saw.
    pub observations: Vec<Observation>,
}

/// An answer to a question that the trait leaves open. It holds no address and no time, so two
/// backends that behave alike give equal ones.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// What was tried.
    pub subject: String,
    /// What came of it.
    pub seen: String,
}

/// How a check ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The devices did what the trait says.
    Passed,
    /// The check does not apply, for this reason. It shows nothing about the devices.
    Skipped(String),
    /// They did not.
    Failed(Error),
}

impl Report {
    /// Whether some check passed and none failed.
    pub fn is_clean(&self) -> bool {
        self.passed().next().is_some() && self.failed().next().is_none()
    }

    /// The checks that passed.
    pub fn passed(&self) -> impl Iterator<Item = &Outcome> {
        self.with(|verdict| *verdict == Verdict::Passed)
    }

    /// The checks that did not apply.
    pub fn skipped(&self) -> impl Iterator<Item = &Outcome> {
        self.with(|verdict| matches!(verdict, Verdict::Skipped(_)))
    }

    /// The checks that failed.
    pub fn failed(&self) -> impl Iterator<Item = &Outcome> {
        self.with(|verdict| matches!(verdict, Verdict::Failed(_)))
    }

    fn with(&self, is_wanted: fn(&Verdict) -> bool) -> impl Iterator<Item = &Outcome> {
        (self.outcomes.iter()).filter(move |outcome| is_wanted(&outcome.verdict))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, why): (_, Option<&dyn fmt::Display>) = match &self.verdict {
            Verdict::Passed => ("pass", None),
            Verdict::Skipped(why) => ("skip", Some(why)),
            Verdict::Failed(error) => ("FAIL", Some(error)),
        };
        write!(f, "{word} {}", self.check)?;
        if let Some((index, kind)) = self.path {
            write!(f, " over path {index} ({kind:?})")?;
        }
        why.map_or(Ok(()), |why| write!(f, ": {why}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for outcome in &self.outcomes {
            writeln!(f, "{outcome}")?;
        }
        let (passed, skipped) = (self.passed().count(), self.skipped().count());
        let failed = self.failed().count();
        write!(f, "{passed} passed, {skipped} skipped, {failed} failed")
    }
}

//! Why a file is refused.

use std::fmt;
use std::path::{Path, PathBuf};

/// The broad reason for a [`FileError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// The file cannot be read, or exceeds a limit on size.
    Unreadable,
    /// It is not JSON.
    Syntax,
    /// Its `status` is not `completed`: a scheduler may still be writing it.
    Incomplete,
    /// It is another kind of file, or a version that is not supported.
    WrongFormat,
    /// A field breaks a rule, or two entries clash.
    Invalid,
}

/// A refused rank table, topology file or plan. The message names the file, the place and the fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    kind: FileErrorKind,
    file: Option<PathBuf>,
    place: String,
    problem: String,
}

impl FileError {
    pub(crate) fn new(kind: FileErrorKind, place: &str, problem: impl Into<String>) -> Self {
        Self {
            kind,
            file: None,
            place: place.to_owned(),
            problem: problem.into(),
        }
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        let file = Some(file.to_owned());
        Self { file, ..self }
    }

    /// The broad reason.
    pub fn kind(&self) -> FileErrorKind {
        self.kind
    }

    /// A path such as `server_list[1].device[2].rank_id`, or a line and column.
    /// Empty when the fault is the whole file's.
    pub fn place(&self) -> &str {
        &self.place
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.problem)
    }
}

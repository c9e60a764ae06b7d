//! From a file's bytes to a JSON value.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::source::{self, check_size, decode, unreadable};
use super::{FileError, FileErrorKind, Result};
pub(crate) use crate::topology::text::quote;

/// A value takes many times more memory than its text, so a limit on bytes is not enough.
const MAX_VALUES: usize = 1 << 24;
/// In a tree of values, even the smallest object takes over 600 bytes.
const MAX_OBJECTS: usize = 1 << 21;
const MAX_CAUSE_CHARS: usize = 300;

/// Reads a file or a pipe, but no more of it than `parse` needs to refuse it.
pub fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    source::read(path, limit_mib, |first| "{[".contains(first))
}

/// The marks that start a thing, how many there may be, and its name.
pub type Limit<'a> = (&'a [&'a str], usize, &'a str);

/// `own` are the format's further limits.
pub fn parse(bytes: &[u8], limit_mib: u64, own: &[Limit<'_>]) -> Result<Value> {
    let limits: &[Limit<'_>] = &[
        (&[",", "[", "{"], MAX_VALUES, "values"),
        (&["{"], MAX_OBJECTS, "objects"),
    ];
    parse_counting(bytes, limit_mib, &[limits, own].concat())
}

/// Straight into a type whose lists hold only lists and objects, so that those alone take memory.
pub fn parse_as<T: DeserializeOwned>(bytes: &[u8], limit_mib: u64) -> Result<T> {
    parse_counting(
        bytes,
        limit_mib,
        &[(&["[", "{"], MAX_VALUES, "lists and objects")],
    )
}

fn parse_counting<T: DeserializeOwned>(
    bytes: &[u8],
    limit_mib: u64,
    limits: &[Limit<'_>],
) -> Result<T> {
    check_size(bytes.len() as u64, limit_mib)?;
    let text = decode(bytes);
    if text.trim().is_empty() {
        let problem = "the file is empty; expected a JSON object";
        return Err(FileError::new(FileErrorKind::Syntax, "", problem));
    }
    for &(marks, most, what) in limits {
        let mut starts = marks.iter().flat_map(|&mark| text.matches(mark));
        if text.len() > most && starts.nth(most).is_some() {
            let problem = format!("the file has more than the limit of {most} {what}");
            return Err(unreadable(problem));
        }
    }
    serde_json::from_str(&text).map_err(|error| syntax_error(&text, &error))
}

/// The whole number that a JSON number is, such as `7` or `7.0`.
pub fn whole_of_number(number: f64) -> Option<u32> {
    let whole = number as u32;
    (f64::from(whole) == number).then_some(whole)
}

/// The whole number that a string of nothing but digits is.
pub fn whole_of_text(text: &str) -> Option<u32> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

fn syntax_error(text: &str, error: &serde_json::Error) -> FileError {
    let line = text.split('\n').nth(error.line().saturating_sub(1));
    let line = line.unwrap_or_default();
    // The parser counts bytes, and editors count characters.
    let (before, rest) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let column = before.chars().count() + 1;
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    let place = format!("line {}, column {column}", error.line());
    if error.is_data() {
        return FileError::new(FileErrorKind::Invalid, &place, tidy(cause));
    }
    let problem = if error.is_eof() {
        "the JSON ends too early; is the file cut off?".to_owned()
    } else if rest.starts_with('\0') {
        "not text in UTF-8, or in UTF-16 with a byte-order mark".to_owned()
    } else if ["//", "/*", "#"].iter().any(|mark| rest.starts_with(mark)) {
        "JSON does not allow comments; remove this one".to_owned()
    } else if cause == "trailing comma" {
        "JSON does not allow a trailing comma; remove the one before this bracket".to_owned()
    } else if cause == "recursion limit exceeded" {
        "lists and objects nest deeper than the limit of 127 levels".to_owned()
    } else {
        format!("not JSON: {cause}, at {}", quote(rest.trim_end()))
    };
    FileError::new(FileErrorKind::Syntax, &place, problem)
}

/// The parser's words, which quote the user's text whole and as it is.
fn tidy(cause: &str) -> String {
    let shown = cause.chars().take(MAX_CAUSE_CHARS);
    shown
        .map(|char| if char.is_control() { '?' } else { char })
        .collect()
}

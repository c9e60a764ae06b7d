//! From a file's bytes to a JSON value.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FileError, FileErrorKind, Result};
pub(crate) use crate::topology::text::quote;

/// A value takes many times more memory than its text, so a limit on bytes is not enough.
const MAX_VALUES: usize = 1 << 24;
const MAX_CAUSE_CHARS: usize = 300;
const HEAD_BYTES: u64 = 4096;

fn unreadable(problem: String) -> FileError {
    FileError::new(FileErrorKind::Unreadable, "", problem)
}

fn check_size(bytes: u64, limit_mib: u64) -> Result<()> {
    if bytes > limit_mib << 20 {
        let problem = format!("the file is larger than the limit of {limit_mib} MiB");
        return Err(unreadable(problem));
    }
    Ok(())
}

/// Reads a file or a pipe, but no more of it than `parse` needs to refuse it.
pub fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let failed = |error: io::Error| unreadable(format!("cannot read the file: {error}"));
    let file = File::open(path).map_err(failed)?;
    check_size(file.metadata().map_err(failed)?.len(), limit_mib)?;
    let mut bytes = Vec::new();
    let mut file = file.take(HEAD_BYTES);
    file.read_to_end(&mut bytes).map_err(failed)?;
    let first = decode(&bytes).trim_start().chars().next();
    if first.is_none_or(|first| "{[".contains(first)) {
        file.set_limit(limit_mib << 20);
        file.read_to_end(&mut bytes).map_err(failed)?;
    }
    Ok(bytes)
}

/// Windows tools save UTF-16, or UTF-8 with a byte-order mark. Bytes that are neither become
/// NUL, which JSON forbids everywhere, so the parser reports their line and column.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units = pairs.iter().map(|&pair| unit(pair));
        let chars = char::decode_utf16(units.chain(odd.iter().map(|_| 0)));
        chars.map(|char| char.unwrap_or('\0')).collect()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match rest.utf8_chunks().next() {
            Some(chunk) if chunk.invalid().is_empty() => chunk.valid().into(),
            Some(chunk) => format!("{}\0", chunk.valid()).into(),
            None => "".into(),
        },
    }
}

pub fn parse(bytes: &[u8], limit_mib: u64) -> Result<Value> {
    parse_counting(bytes, limit_mib, b",[{")
}

/// Straight into a type whose lists hold only lists and objects, so that those alone take memory.
pub fn parse_as<T: DeserializeOwned>(bytes: &[u8], limit_mib: u64) -> Result<T> {
    parse_counting(bytes, limit_mib, b"[{")
}

fn parse_counting<T: DeserializeOwned>(bytes: &[u8], limit_mib: u64, marks: &[u8]) -> Result<T> {
    check_size(bytes.len() as u64, limit_mib)?;
    let text = decode(bytes);
    if text.trim().is_empty() {
        let problem = "the file is empty; expected a JSON object";
        return Err(FileError::new(FileErrorKind::Syntax, "", problem));
    }
    let mut value_starts = text.bytes().filter(|b| marks.contains(b));
    if text.len() > MAX_VALUES && value_starts.nth(MAX_VALUES).is_some() {
        let problem = format!("the file has more than the limit of {MAX_VALUES} values");
        return Err(unreadable(problem));
    }
    serde_json::from_str(&text).map_err(|error| syntax_error(&text, &error))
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
    let cause = cause.replace("u32", "an integer from 0 to 4294967295");
    let shown = cause.chars().take(MAX_CAUSE_CHARS);
    shown
        .map(|char| if char.is_control() { '?' } else { char })
        .collect()
}

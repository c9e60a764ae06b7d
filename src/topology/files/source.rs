//! From a file to its text, for every format.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{FileError, FileErrorKind, Result};

const HEAD_BYTES: u64 = 4096;

pub fn unreadable(problem: String) -> FileError {
    FileError::new(FileErrorKind::Unreadable, "", problem)
}

pub fn check_size(bytes: u64, limit_mib: u64) -> Result<()> {
    if bytes > limit_mib << 20 {
        let problem = format!("the file is larger than the limit of {limit_mib} MiB");
        return Err(unreadable(problem));
    }
    Ok(())
}

/// Reads a file or a pipe. If the format cannot start as it does, its head is enough to refuse it.
pub fn read(path: &Path, limit_mib: u64, can_start: fn(char) -> bool) -> Result<Vec<u8>> {
    let failed = |error: io::Error| unreadable(format!("cannot read the file: {error}"));
    let file = File::open(path).map_err(failed)?;
    check_size(file.metadata().map_err(failed)?.len(), limit_mib)?;
    let mut bytes = Vec::new();
    let mut file = file.take(HEAD_BYTES);
    file.read_to_end(&mut bytes).map_err(failed)?;
    if decode(&bytes)
        .trim_start()
        .chars()
        .next()
        .is_none_or(can_start)
    {
        file.set_limit(limit_mib << 20);
        file.read_to_end(&mut bytes).map_err(failed)?;
    }
    check_size(bytes.len() as u64, limit_mib)?;
    Ok(bytes)
}

/// The text of a file of at most `limit_mib`, with NUL where it is not text.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    read(path, limit_mib, |first| first != '\0').map(|bytes| decode(&bytes).into())
}

/// Windows tools save UTF-16, or UTF-8 with a byte-order mark. Bytes that are neither become
/// NUL, which no format allows, so its parser reports their place.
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

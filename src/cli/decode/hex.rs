//! Bytes from hexadecimal text, in the forms that dumps and logs have.

use anyhow::{Result, bail, ensure};
use jumar::topology::quote;

/// Reads bytes in the order written. Positions in errors count characters from 1.
pub fn parse(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut position = 1;
    for group in text.split(|c: char| c.is_whitespace() || c == ':') {
        let digits = group
            .strip_prefix("0x")
            .or(group.strip_prefix("0X"))
            .unwrap_or(group);
        let prefix_len = group.len() - digits.len();
        let mut nibbles = Vec::new();
        for (index, c) in digits.chars().enumerate() {
            let Some(nibble) = c.to_digit(16) else {
                let position = position + prefix_len + index;
                bail!("{c:?} at position {position} is not a hex digit (0-9, a-f)");
            };
            nibbles.push(nibble as u8);
        }
        ensure!(
            nibbles.len() % 2 == 0,
            "the run of hex digits at position {position} has an odd length, {}, but a byte takes two",
            nibbles.len()
        );
        // A list of numbers such as 0x00041580 shows each one's bytes in reverse.
        ensure!(
            prefix_len == 0 || bytes.is_empty() || nibbles.len() == 2,
            "{group:.18} at position {position} looks like a word, but bytes in memory order are expected"
        );
        bytes.extend(nibbles.chunks(2).map(|pair| pair[0] << 4 | pair[1]));
        position += group.len() + 1;
    }
    ensure!(!bytes.is_empty(), "{} has no hex digits", quote(text));
    Ok(bytes)
}

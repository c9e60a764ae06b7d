//! A JSON value that knows its place in the file, and the checks that all formats share.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::json::{whole_of_number, whole_of_text};
use super::{FileError, FileErrorKind, Result};
use crate::topology::MAX_RANKS;
use crate::topology::text::quote;

pub const ANY_LENGTH: RangeInclusive<usize> = 0..=usize::MAX;
pub const NOT_EMPTY: RangeInclusive<usize> = 1..=usize::MAX;
pub const ANY_U32: RangeInclusive<u32> = 0..=u32::MAX;

/// Real keys that lie a letter or two from a required one, and so are no misspelling of it.
const LOOKALIKES: &[&str] = &[
    "device_id",
    "device_ip",
    "server_ip",
    "local_id",
    "local_a",
    "local_b",
    "local_a_ports",
    "local_b_ports",
];

/// A name that other entries must not repeat, and where it stands.
pub type Id<'a> = (Cow<'a, str>, Node<'a>);

#[derive(Clone)]
pub struct Node<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Result<Self> {
        let path = String::new();
        let root = Self { value, path };
        root.object()?;
        Ok(root)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The value as a message shows it.
    pub fn shown(&self) -> String {
        match self.value {
            Value::String(text) => quote(text),
            Value::Array(items) => format!("a list of {}", items.len()),
            Value::Object(_) => "an object".to_owned(),
            scalar => scalar.to_string(),
        }
    }

    pub fn refuse(&self, kind: FileErrorKind, problem: impl Into<String>) -> FileError {
        FileError::new(kind, &self.path, problem)
    }

    pub fn invalid(&self, problem: impl Into<String>) -> FileError {
        self.refuse(FileErrorKind::Invalid, problem)
    }

    pub fn expected(&self, what: impl Display) -> FileError {
        self.invalid(format!("found {}, expected {what}", self.shown()))
    }

    fn object(&self) -> Result<&'a Map<String, Value>> {
        let object = self.value.as_object();
        object.ok_or_else(|| self.expected("a JSON object"))
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    /// In any letter case, or an optional key would pass for an unknown one, unseen.
    fn child(&self, key: &str) -> Option<&'a Value> {
        let object = self.value.as_object()?;
        let alike = || {
            object
                .iter()
                .find(|(found, _)| found.eq_ignore_ascii_case(key))
        };
        object.get(key).or_else(|| alike().map(|(_, value)| value))
    }

    pub fn has(&self, key: &str) -> bool {
        self.child(key).is_some()
    }

    /// An optional field. `null` counts as absent.
    pub fn get(&self, key: &str) -> Option<Self> {
        let value = self.child(key).filter(|value| !value.is_null())?;
        let dot = if self.path.is_empty() { "" } else { "." };
        let path = [&self.path, dot, key].concat();
        Some(Self { value, path })
    }

    /// An optional field for which `""` counts as absent too.
    pub fn filled(&self, key: &str) -> Option<Self> {
        self.get(key).filter(|node| node.value != "")
    }

    /// A required field.
    pub fn field(&self, key: &str) -> Result<Self> {
        self.object()?;
        self.get(key).ok_or_else(|| self.missing(key, ""))
    }

    /// Refuses the lack of `key`, and points out a key that may have been meant for it.
    pub fn missing(&self, key: &str, reason: &str) -> FileError {
        let mut keys = self.value.as_object().into_iter().flat_map(Map::keys);
        let hint = match self.child(key) {
            Some(blank) => format!(" (found {blank})"),
            None => keys
                .find(|found| !LOOKALIKES.contains(&found.as_str()) && resembles(found, key))
                .map(|found| format!(" (is {} a misspelling of it?)", quote(found)))
                .unwrap_or_default(),
        };
        self.invalid(format!("\"{key}\" is missing{hint}{reason}"))
    }

    pub fn list(&self, length: RangeInclusive<usize>) -> Result<Vec<Self>> {
        let items = self.value.as_array();
        let items = items.filter(|items| length.contains(&items.len()));
        let items = items.ok_or_else(|| self.expected(sized("a list", &length, "entries")))?;
        if items.len() > MAX_RANKS {
            return Err(self.expected(format!("at most {MAX_RANKS} entries")));
        }
        let nodes = items.iter().enumerate().map(|(index, value)| Self {
            value,
            path: format!("{}[{index}]", self.path),
        });
        Ok(nodes.collect())
    }

    /// A string, or a number as it would be written in one.
    pub fn text(&self, bytes: RangeInclusive<usize>) -> Result<Cow<'a, str>> {
        let text = match self.value {
            Value::String(text) => Some(Cow::from(text.as_str())),
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        };
        let text = text.filter(|text| bytes.contains(&text.len()));
        text.ok_or_else(|| self.expected(sized("a string", &bytes, "bytes")))
    }

    pub fn id(&self, key: &str, bytes: RangeInclusive<usize>) -> Result<Id<'a>> {
        let node = self.field(key)?;
        Ok((node.text(bytes)?, node))
    }

    /// A whole number, or a string of nothing but digits.
    pub fn integer(&self, range: RangeInclusive<u32>) -> Result<u32> {
        let number = match self.value {
            Value::String(text) => whole_of_text(text),
            Value::Number(number) => number.as_f64().and_then(whole_of_number),
            _ => None,
        };
        number.filter(|n| range.contains(n)).ok_or_else(|| {
            let (low, high) = range.into_inner();
            self.expected(format!("an integer from {low} to {high}"))
        })
    }

    /// What `parse` makes of a string, which should be `what`.
    pub fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let parsed = self.value.as_str().and_then(parse);
        parsed.ok_or_else(|| self.expected(what))
    }

    pub fn ip(&self) -> Result<IpAddr> {
        self.parsed("an IP address", |text| text.parse().ok())
    }

    /// One of a fixed set of words, in any letter case.
    pub fn word(&self, words: &[&'static str]) -> Result<&'static str> {
        let text = self.value.as_str().unwrap_or_default();
        let found = words.iter().find(|word| word.eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| {
            let quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
            self.expected(quoted.join(" or "))
        })
    }

    /// A list of port names, such as `0/4`.
    pub fn port_names(&self, max: usize) -> Result<Vec<Id<'a>>> {
        let names = self.list(1..=max)?.into_iter();
        names.map(|name| Ok((name.text(1..=32)?, name))).collect()
    }

    /// Checks the TCP or UDP ports among `keys` that are present.
    pub fn check_ports(&self, keys: &[&str]) -> Result<()> {
        let mut ports = keys.iter().filter_map(|key| self.get(key));
        ports.try_for_each(|port| port.integer(1..=65535).map(drop))
    }

    /// Checks that this number is `count`, the number of `what`.
    pub fn check_count(&self, count: usize, what: &str) -> Result<()> {
        if self.integer(ANY_U32).map(|found| found as usize) != Ok(count) {
            return Err(self.expected(format!("{count}, the number of {what}")));
        }
        Ok(())
    }
}

fn sized(what: &str, length: &RangeInclusive<usize>, unit: &str) -> String {
    match (*length.start(), *length.end()) {
        (0, usize::MAX) => what.to_owned(),
        (_, usize::MAX) => format!("{what} that is not empty"),
        (low, high) if low == high => format!("{what} of exactly {low}"),
        (low, high) => format!("{what} of {low} to {high} {unit}"),
    }
}

/// Whether two edits at most, case aside, turn `found` into `key`.
fn resembles(found: &str, key: &str) -> bool {
    fn within(a: &[u8], b: &[u8], edits: usize) -> bool {
        match (a, b) {
            ([x, a @ ..], [y, b @ ..]) if x.eq_ignore_ascii_case(y) => within(a, b, edits),
            ([_, a_rest @ ..], [_, b_rest @ ..]) if edits > 0 => {
                let rests = [(a_rest, b_rest), (a_rest, b), (a, b_rest)];
                rests.iter().any(|(a, b)| within(a, b, edits - 1))
            }
            _ => a.len() + b.len() <= edits,
        }
    }
    within(found.as_bytes(), key.as_bytes(), 2)
}

/// Refuses the first key that appears twice, naming both places.
pub fn check_unique<'n, K: Hash + Eq>(
    entries: impl IntoIterator<Item = (K, &'n Node<'n>)>,
    scope: &str,
) -> Result<()> {
    let mut seen = HashMap::new();
    for (key, node) in entries {
        if let Some(first) = seen.insert(key, node) {
            let (value, first) = (node.shown(), first.path());
            return Err(node.invalid(format!("{value} appears twice {scope}, first at {first}")));
        }
    }
    Ok(())
}

pub fn check_unique_ids<'n>(ids: impl IntoIterator<Item = &'n Id<'n>>, scope: &str) -> Result<()> {
    check_unique(ids.into_iter().map(|(id, node)| (id, node)), scope)
}

/// Sorts `entries` by their rank ids, which must be exactly 0..n.
pub fn sort_by_rank<T>(entries: &mut [T], rank_id: fn(&T) -> (u32, &Node<'_>)) -> Result<()> {
    check_unique(entries.iter().map(rank_id), "as a rank")?;
    entries.sort_by_key(|entry| rank_id(entry).0);
    let mut ids = entries.iter().map(rank_id).enumerate();
    match (
        ids.find(|(rank, (id, _))| *id as usize != *rank),
        entries.last(),
    ) {
        (Some((missing, _)), Some(highest)) => {
            let last = entries.len() - 1;
            let what = format!("a rank from 0 to {last}; rank {missing} is missing");
            Err(rank_id(highest).1.expected(what))
        }
        _ => Ok(()),
    }
}

//! The forms in which a plan's file may have a number, a word or an object.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Unexpected, Visitor};

use crate::topology::json::{quote, whole_of_number, whole_of_text};

/// An integer up to `MOST`, as `7`, `7.0` or `"7"`.
#[derive(Clone, Copy)]
pub(super) struct Whole<const MOST: u32 = { u32::MAX }>(pub(super) u32);

/// A struct, which serde alone would also take from a list of its fields.
#[derive(Clone, Copy)]
pub(super) struct Object<T>(pub(super) T);

/// A string that spells a `T`.
#[derive(Clone, Copy)]
pub(super) struct Word<T>(pub(super) T);

pub(super) trait Spelt: Sized {
    /// What `text` spells, or else what was expected.
    fn read(text: &str) -> Result<Self, String>;
}

/// The one of `all` that `text` names, in any case and with `_` or `-`, or else what was expected.
pub(super) fn one_of<T>(
    text: &str,
    all: impl IntoIterator<Item = (T, &'static str), IntoIter: Clone>,
) -> Result<T, String> {
    let usual = |byte: u8| {
        if byte == b'_' {
            b'-'
        } else {
            byte.to_ascii_lowercase()
        }
    };
    let all = all.into_iter();
    let found = all
        .clone()
        .find(|(_, name)| name.bytes().eq(text.bytes().map(usual)));
    found.map(|(item, _)| item).ok_or_else(|| {
        let names: Vec<_> = all.map(|(_, name)| name).collect();
        format!("one of {}", names.join(", "))
    })
}

struct Reader<T>(PhantomData<T>);

impl<const MOST: u32> Reader<Whole<MOST>> {
    fn take<E: Error>(self, whole: Option<u32>, found: Unexpected) -> Result<Whole<MOST>, E> {
        let whole = whole.filter(|&whole| whole <= MOST).map(Whole);
        whole.ok_or_else(|| E::invalid_value(found, &self))
    }
}

impl<const MOST: u32> Visitor<'_> for Reader<Whole<MOST>> {
    type Value = Whole<MOST>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an integer from 0 to {MOST}")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        self.take(number.try_into().ok(), Unexpected::Unsigned(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        self.take(whole_of_number(number), Unexpected::Float(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        self.take(whole_of_text(text), Unexpected::Str(text))
    }
}

impl<'a, const MOST: u32> Deserialize<'a> for Whole<MOST> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader::<Self>(PhantomData))
    }
}

impl<'a, T: Deserialize<'a>> Visitor<'a> for Reader<Object<T>> {
    type Value = Object<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<Self::Value, M::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Object)
    }
}

impl<'a, T: Deserialize<'a>> Deserialize<'a> for Object<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader::<Self>(PhantomData))
    }
}

impl<T: Spelt> Visitor<'_> for Reader<Word<T>> {
    type Value = Word<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        let refuse =
            |expected| E::custom(format_args!("found {}, expected {expected}", quote(text)));
        T::read(text).map(Word).map_err(refuse)
    }
}

impl<'a, T: Spelt> Deserialize<'a> for Word<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader::<Self>(PhantomData))
    }
}

//! The caller's pointers. They come only from the arguments of an exported function, whose caller
//! vouches for any that is neither null nor a device's.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use zerocopy::FromBytes;

use crate::refusal::{Cause, Result};

/// A C enum.
pub type Enum = i32;
/// A byte of a C string.
pub type Char = u8;

/// Host memory that holds a `T`, or several.
#[derive(Clone, Copy, FromBytes)]
#[repr(transparent)]
pub struct Ptr<T>(usize, PhantomData<T>);

/// A `void *` to memory of the host or of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes)]
#[repr(transparent)]
pub struct Addr(pub u64);

/// The caller's code.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback(Option<unsafe extern "C" fn(Addr)>);

impl Addr {
    /// The mock's addresses start where a host's end.
    pub fn is_device(self) -> bool {
        self.0 >> 48 != 0
    }

    /// For a `void *` whose type another argument gives.
    pub fn cast<T>(self) -> Ptr<T> {
        Ptr(self.0 as usize, PhantomData)
    }

    /// Refuses what the host cannot dereference.
    pub fn check_host(self, name: &str) -> Result<()> {
        match self.0 {
            0 => Err(Cause::Null.because(format_args!("{name} is null"))),
            addr if self.is_device() => Err(Cause::Invalid.because(format_args!(
                "{name} is {addr:#x}, which is not host memory"
            ))),
            _ => Ok(()),
        }
    }

    /// Lends the `len` bytes of a host buffer that the caller passed.
    ///
    /// # Safety
    /// The caller passed this address with at least that length, and has not freed it.
    pub unsafe fn with_bytes<T>(self, len: u64, action: impl FnOnce(&mut [u8]) -> T) -> T {
        let start = ptr::with_exposed_provenance_mut(self.0 as usize);
        // SAFETY: as promised, and nobody else may use a buffer while it is being copied.
        action(unsafe { std::slice::from_raw_parts_mut(start, len as usize) })
    }

    /// As [`Addr::with_bytes`], for a buffer that may be read-only.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn with_source<T>(self, len: u64, action: impl FnOnce(&[u8]) -> T) -> T {
        let start = ptr::with_exposed_provenance(self.0 as usize);
        // SAFETY: as promised, and nobody may write a buffer while it is being copied.
        action(unsafe { std::slice::from_raw_parts(start, len as usize) })
    }
}

impl<T: FromBytes + Copy> Ptr<T> {
    pub const NULL: Self = Self(0, PhantomData);

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The same place, for a struct that may be shorter than `T`.
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0, PhantomData)
    }

    /// Element `index` of an array whose length the caller gave.
    pub fn at(self, index: usize) -> Self {
        match self.0 {
            0 => self,
            start => Self(start.saturating_add(index * size_of::<T>()), PhantomData),
        }
    }

    /// Checks an output before the work starts, so that a refused call acquires nothing.
    pub fn out(self, name: &str) -> Result<Out<T>> {
        Addr(self.0 as u64).check_host(name).map(|()| Out(self))
    }

    pub fn read(self, name: &str) -> Result<T> {
        Addr(self.0 as u64).check_host(name)?;
        // SAFETY: the caller vouches for the memory, and any bytes make a `T`.
        Ok(unsafe { ptr::with_exposed_provenance::<T>(self.0).read_unaligned() })
    }

    /// Reads an array of 1 to `most` elements.
    pub fn read_list(self, name: &str, len: u64, most: u64) -> Result<Vec<T>> {
        crate::refusal::within(&format!("the length of {name}"), len, 1..=most)?;
        (0..len as usize).map(|i| self.at(i).read(name)).collect()
    }

    pub fn write(self, name: &str, value: T) -> Result<()> {
        self.out(name).map(|out| out.set(value))
    }
}

impl Ptr<Char> {
    /// Lends a string to the caller, who must not write it.
    pub fn to(text: &CStr) -> Self {
        Self(text.as_ptr().expose_provenance(), PhantomData)
    }

    /// Reads a string of at most `most` bytes.
    pub fn read_text(self, name: &str, most: usize) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() <= most {
            match self.at(bytes.len()).read(name)? {
                0 => return Ok(String::from_utf8_lossy(&bytes).into()),
                byte => bytes.push(byte),
            }
        }
        Err(Cause::Invalid.because(format_args!("{name} is longer than {most} bytes")))
    }
}

/// A checked place for a result.
#[derive(Clone, Copy)]
pub struct Out<T>(Ptr<T>);

impl<T> Out<T> {
    pub fn set(&self, value: T) {
        // SAFETY: it is not null, and the caller vouches for the memory.
        unsafe { ptr::with_exposed_provenance_mut::<T>(self.0.0).write_unaligned(value) }
    }
}

impl Out<Char> {
    /// Writes `text` and a zero, for which the caller has said that there is room.
    pub fn set_text(&self, text: &str) {
        for (index, byte) in text.bytes().chain([0]).enumerate() {
            Out(self.0.at(index)).set(byte);
        }
    }
}

impl Callback {
    pub fn is_null(self) -> bool {
        self.0.is_none()
    }

    pub fn call(self, argument: Addr) {
        if let Some(function) = self.0 {
            // SAFETY: the caller passed it to be called like this, on any thread.
            crate::entry::as_callback(|| unsafe { function(argument) });
        }
    }
}

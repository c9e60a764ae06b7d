//! Device memory with an element type.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::lease::{HOST, Lease, Lessor, PEERS};
use super::owned::Hold;
use super::{Element, Owned};
use crate::{DataType, Device, ErrorKind, Result, Span};

/// Elements in a device's memory. Clones are the same memory, which is freed with the last.
///
/// From when work on it is enqueued until that stream has been synchronised, a buffer refuses the
/// host and every other stream.
#[derive(Clone)]
pub struct Buffer(Arc<Allocation>);

struct Allocation {
    lessor: Lessor,
    span: Span,
    dtype: DataType,
    count: usize,
}

/// Some consecutive elements of a [`Buffer`].
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    buffer: &'a Buffer,
    offset_bytes: u64,
    dtype: DataType,
    count: usize,
}

impl Buffer {
    pub(super) fn new(memory: Owned<Span>, dtype: DataType, count: usize) -> Self {
        Self(Arc::new(Allocation {
            span: memory.id(),
            lessor: Lessor::new(memory),
            dtype,
            count,
        }))
    }

    /// The elements' type.
    pub fn dtype(&self) -> DataType {
        self.0.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.count
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.count == 0
    }

    /// All elements.
    #[inline]
    pub fn all(&self) -> Slice<'_> {
        Slice {
            buffer: self,
            offset_bytes: 0,
            dtype: self.0.dtype,
            count: self.0.count,
        }
    }

    /// The elements in `range`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_>> {
        self.all().slice(range)
    }

    /// Replaces all elements with `values`.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.all().write(values)
    }

    /// Copies all elements to the host.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.all().to_vec()
    }

    #[inline]
    pub(super) fn device(&self) -> &Arc<dyn Device> {
        self.0.lessor.memory().device()
    }

    pub(super) fn hold(&self) -> Hold {
        self.0.lessor.memory().hold()
    }

    /// Takes a lease for `lessee`, a stream's non-zero number or [`HOST`].
    #[inline]
    pub(super) fn lease(&self, lessee: u64) -> Result<Lease> {
        (self.0.lessor.lease(lessee)).map_err(|holder| self.in_use(lessee, holder))
    }

    #[cold]
    fn in_use(&self, wanted_by: u64, held_by: u64) -> crate::Error {
        let cause = match (held_by, wanted_by) {
            (PEERS, _) => "was open to peers when its call failed: it can only be dropped",
            (HOST, _) => "is being copied by another thread",
            (_, HOST) => "is in flight: synchronize its stream first",
            _ => "is in flight on another stream: synchronize that one first",
        };
        let (span, device) = (self.0.span, self.device().info().id);
        ErrorKind::InUse.because(format_args!(
            "the buffer of {span} on device {device} {cause}"
        ))
    }
}

impl<'a> Slice<'a> {
    /// The buffer that it is part of.
    #[inline]
    pub fn buffer(self) -> &'a Buffer {
        self.buffer
    }

    /// The elements' type.
    #[inline]
    pub fn dtype(self) -> DataType {
        self.dtype
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.count
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    /// Where it starts within its buffer, in bytes.
    #[inline]
    pub fn offset_bytes(self) -> u64 {
        self.offset_bytes
    }

    /// Its device addresses.
    #[inline]
    pub fn span(self) -> Span {
        let start = self.buffer.0.span.addr.offset(self.offset_bytes);
        start.span(self.count as u64 * self.dtype.size())
    }

    /// The elements in `range`.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.count,
        };
        if start > end || end > self.count {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the range {start}..{end} does not lie within {} elements",
                self.count
            )));
        }
        Ok(Self {
            offset_bytes: self.offset_bytes + start as u64 * self.dtype.size(),
            count: end - start,
            ..self
        })
    }

    /// The same bytes as elements of another type.
    pub fn cast(self, dtype: DataType) -> Result<Self> {
        let span = self.span();
        if !span.len.is_multiple_of(dtype.size()) || !span.addr.0.is_multiple_of(dtype.size()) {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "{span} are not whole, aligned {dtype} elements"
            )));
        }
        let count = (span.len / dtype.size()) as usize;
        Ok(Self {
            dtype,
            count,
            ..self
        })
    }

    /// Replaces the elements with `values`.
    pub fn write<T: Element>(self, values: &[T]) -> Result<()> {
        self.check_host_side(T::TYPE, values.len())?;
        self.upload(values.as_bytes())
    }

    /// Copies the elements into `values`.
    pub fn read<T: Element>(self, values: &mut [T]) -> Result<()> {
        self.check_host_side(T::TYPE, values.len())?;
        self.download(values.as_mut_bytes())
    }

    /// Copies the elements to the host.
    pub fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        self.check_host_side(T::TYPE, self.count)?;
        let mut values = T::new_vec_zeroed(self.count).map_err(|_| {
            ErrorKind::Exhausted.because(format_args!("the host has no room for {}", self.span()))
        })?;
        self.download(values.as_mut_bytes())?;
        Ok(values)
    }

    fn check_host_side(self, dtype: DataType, count: usize) -> Result<()> {
        if (dtype, count) == (self.dtype, self.count) {
            return Ok(());
        }
        Err(ErrorKind::InvalidArgument.because(format_args!(
            "the device has {} elements of {}, the host {count} of {dtype}",
            self.count, self.dtype
        )))
    }

    fn upload(self, bytes: &[u8]) -> Result<()> {
        let _lease = self.buffer.lease(HOST)?;
        // SAFETY: the lease keeps streams and other threads away, and a peer touches a buffer only
        // while one of this device's streams has leased it.
        unsafe { self.buffer.device().upload(bytes, self.span()) }
    }

    fn download(self, bytes: &mut [u8]) -> Result<()> {
        let _lease = self.buffer.lease(HOST)?;
        // SAFETY: as in `upload`.
        unsafe { self.buffer.device().download(self.span(), bytes) }
    }
}

impl<'a> From<&'a Buffer> for Slice<'a> {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        buffer.all()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Allocation { span, dtype, .. } = &*self.0;
        write!(f, "Buffer({} x {dtype} at {:?})", self.0.count, span.addr)
    }
}

//! A strided view of device memory.

use std::cmp::Reverse;

use jumar::hal::{DeviceAddr, Span};

use super::element::Element;
use crate::refusal::{Result, refuse};

/// More bytes than any device has, and few enough that no sum of them overflows.
const MAX_BYTES: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// Where the first element is.
    pub start: u64,
    pub element: Element,
    pub axes: Vec<Axis>,
}

/// Both count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: u64,
    pub stride: u64,
}

/// The offset of each element, with the last axis fastest.
pub fn offsets(axes: &[Axis]) -> impl Iterator<Item = u64> + '_ {
    let (mut index, mut next) = (vec![0; axes.len()], 0);
    (0..count(axes)).map(move |_| {
        let offset = next;
        for (at, axis) in index.iter_mut().zip(axes).rev() {
            if *at + 1 < axis.len {
                (*at, next) = (*at + 1, next + axis.stride);
                break;
            }
            (*at, next) = (0, next - *at * axis.stride);
        }
        offset
    })
}

fn count(axes: &[Axis]) -> u64 {
    (axes.iter()).fold(1, |count, axis| count.saturating_mul(axis.len))
}

impl Tensor {
    pub fn new(storage: u64, offset: u64, element: Element, axes: Vec<Axis>) -> Result<Self> {
        let size = element.size() as u64;
        let skipped = offset.saturating_mul(size);
        let tensor = Self {
            start: storage.saturating_add(skipped),
            element,
            axes,
        };
        let sizes = [
            skipped,
            tensor.extent(),
            tensor.count().saturating_mul(size),
        ];
        if sizes.iter().any(|&bytes| bytes > MAX_BYTES) {
            refuse!(Invalid, "the tensor has or spans over {MAX_BYTES} bytes");
        }
        Ok(tensor)
    }

    pub fn count(&self) -> u64 {
        count(&self.axes)
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// The bytes from the first element to the end of the last.
    pub fn extent(&self) -> u64 {
        if self.count() == 0 {
            return 0;
        }
        let reaches = (self.axes.iter()).map(|axis| (axis.len - 1).saturating_mul(axis.stride));
        (reaches.fold(1, u64::saturating_add)).saturating_mul(self.element.size() as u64)
    }

    /// The same elements, repeated to fill `shape`.
    pub fn broadcast(&self, shape: &[u64]) -> Result<Self> {
        let mut own = self.axes.iter().rev();
        let axes = shape.iter().rev().map(|&len| match own.next() {
            Some(&axis) if axis.len == len => Some(axis),
            Some(Axis { len: 1, .. }) | None => Some(Axis { len, stride: 0 }),
            Some(_) => None,
        });
        match axes.collect::<Option<Vec<_>>>() {
            Some(axes) if own.all(|axis| axis.len == 1) => Ok(Self {
                axes: axes.into_iter().rev().collect(),
                ..*self
            }),
            _ => refuse!(
                Invalid,
                "shape {:?} does not broadcast to {shape:?}",
                self.shape()
            ),
        }
    }

    /// Keeps `len` places of an axis from `first` on, which it must have.
    pub fn narrow(&mut self, axis: usize, first: u64, len: u64) {
        let skipped = first.saturating_mul(self.axes[axis].stride);
        self.start =
            (self.start).saturating_add(skipped.saturating_mul(self.element.size() as u64));
        self.axes[axis].len = len;
    }

    /// The axes that lead to other elements, the widest stride first.
    fn memory_order(&self) -> Vec<usize> {
        let moves = |&at: &usize| self.axes[at].len > 1 && self.axes[at].stride > 0;
        let mut order: Vec<_> = (0..self.axes.len()).filter(moves).collect();
        order.sort_by_key(|&at| Reverse(self.axes[at].stride));
        order
    }

    /// The unbroken runs of elements. What lies between them may be another stream's.
    pub fn runs(&self) -> Runs {
        let order = self.memory_order().into_iter();
        let (mut outer, mut len) = (Vec::from_iter(order.map(|at| self.axes[at])), 1);
        while let Some(axis) = outer.pop_if(|axis| axis.stride == len) {
            len *= axis.len;
        }
        Runs {
            start: DeviceAddr(self.start),
            size: self.element.size() as u64,
            outer,
            len,
        }
    }

    /// Where the elements lie once the [`runs`](Self::runs) are put end to end.
    pub fn packed(&self) -> Vec<Axis> {
        let mut axes = self.axes.clone();
        axes.iter_mut().for_each(|axis| axis.stride = 0);
        let mut stride = 1;
        for at in self.memory_order().into_iter().rev() {
            axes[at].stride = stride;
            stride *= axes[at].len;
        }
        axes
    }
}

pub struct Runs {
    start: DeviceAddr,
    size: u64,
    outer: Vec<Axis>,
    len: u64,
}

impl Runs {
    pub fn total_bytes(&self) -> usize {
        (count(&self.outer) * self.len * self.size) as usize
    }

    pub fn run_bytes(&self) -> usize {
        (self.len * self.size) as usize
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        offsets(&self.outer).map(|at| self.start.offset(at * self.size).span(self.len * self.size))
    }

    pub fn only(&self) -> Option<Span> {
        self.spans().next().filter(|_| self.outer.is_empty())
    }
}

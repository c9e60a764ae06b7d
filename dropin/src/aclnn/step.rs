//! One element-wise step of a kernel.
//!
//! The mock has no vector cores. A plain copy goes to the copy engine, and anything else is host
//! code in the stream.
#![allow(unsafe_code)]

use std::iter::repeat;
use std::sync::Arc;

use jumar::hal::{Device, Task};

use super::element::{Element, Number, Operator};
use super::tensor::{Axis, Tensor, offsets};
use crate::abi::Addr;
use crate::entry;
use crate::refusal::{Result, refuse};
use crate::runtime::Runtime;
use crate::runtime::streams::Stream;

#[derive(Clone)]
pub enum Source {
    Tensor(Tensor),
    Scalar(Number),
    /// One number: the sum of all elements.
    Sum(Tensor),
}

/// `to = from`, or `to = from OPERATOR other`. The sources have the shape of `to`.
pub struct Step {
    to: Tensor,
    from: Source,
    with: Option<(Operator, Source)>,
}

impl Source {
    pub fn is_float(&self) -> bool {
        match self {
            Self::Tensor(tensor) | Self::Sum(tensor) => tensor.element.is_float(),
            Self::Scalar(number) => matches!(number, Number::Float(_)),
        }
    }

    fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) | Self::Sum(tensor) => Some(tensor),
            Self::Scalar(_) => None,
        }
    }

    fn broadcast(self, shape: &[u64]) -> Result<Self> {
        match self {
            Self::Tensor(tensor) => tensor.broadcast(shape).map(Self::Tensor),
            scalar => Ok(scalar),
        }
    }

    /// Its numbers, with the last axis fastest.
    fn numbers(&self, device: &dyn Device) -> Result<Box<dyn Iterator<Item = Number>>> {
        let decoded = |tensor: &Tensor| -> Result<_> {
            let (bytes, element) = (load(device, tensor)?, tensor.element);
            let starts = (0..bytes.len()).step_by(element.size());
            Ok(starts.map(move |at| element.decode(&bytes[at..])))
        };
        Ok(match self {
            Self::Tensor(tensor) => Box::new(decoded(tensor)?),
            Self::Scalar(number) => Box::new(repeat(*number)),
            Self::Sum(tensor) => {
                Box::new(repeat(decoded(tensor)?.fold(Number::Int(0), Number::plus)))
            }
        })
    }
}

impl Step {
    pub fn new(to: Tensor, from: Source, with: Option<(Operator, Source)>) -> Result<Self> {
        let (shape, repeats) = (to.shape(), |axis: &Axis| axis.len > 1 && axis.stride == 0);
        if to.count() > 0 && to.axes.iter().any(repeats) {
            refuse!(Invalid, "the result has several elements in one place");
        }
        let with = with.map(|(operator, other)| other.broadcast(&shape).map(|it| (operator, it)));
        let step = Self {
            to,
            from: from.broadcast(&shape)?,
            with: with.transpose()?,
        };
        if step.copied().is_none() {
            (step.tensors()).try_for_each(|tensor| tensor.element.check_is_number())?;
        }
        Ok(step)
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let other = self.with.as_ref().and_then(|(_, other)| other.tensor());
        [Some(&self.to), self.from.tensor(), other]
            .into_iter()
            .flatten()
    }

    /// The source, if its bytes do not change.
    fn copied(&self) -> Option<&Tensor> {
        match (&self.from, &self.with) {
            (Source::Tensor(from), None) if from.element == self.to.element => Some(from),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.to.count() == 0
    }

    pub fn check_memory(&self, runtime: &mut Runtime, stream: &Stream) -> Result<()> {
        self.tensors().try_for_each(|it| {
            runtime.check_buffer(&stream.context, "tensor", Addr(it.start), it.extent())
        })
    }

    pub fn enqueue(self, stream: &Stream) -> Result<()> {
        if let Some(from) = self
            .copied()
            .filter(|from| from.packed() == self.to.packed())
            && let (Some(from), Some(to)) = (from.runs().only(), self.to.runs().only())
            && !from.overlaps(to)
        {
            let (to, reduce) = (to.addr, None);
            return stream.push(Task::Copy { from, to, reduce });
        }
        let device = Arc::clone(&stream.context.device.hal);
        stream.push_host(move || entry::in_stream("a kernel", self.run(&*device)))
    }

    fn run(&self, device: &dyn Device) -> Result<()> {
        let bytes = match self.copied() {
            Some(from) => load(device, from)?,
            None => self.compute(device, self.to.element)?,
        };
        store(device, &self.to, &bytes)
    }

    fn compute(&self, device: &dyn Device, element: Element) -> Result<Vec<u8>> {
        let mut bytes = zeros(self.to.count() as usize * element.size())?;
        let places = (bytes.chunks_exact_mut(element.size())).zip(self.from.numbers(device)?);
        match &self.with {
            None => places.for_each(|(place, number)| element.encode(number, place)),
            Some((operator, other)) => {
                for ((place, left), right) in places.zip(other.numbers(device)?) {
                    element.encode(operator.apply(left, right, element)?, place);
                }
            }
        }
        Ok(bytes)
    }
}

/// Device memory is backed only once it is touched, so a tensor may be more than the host has.
fn zeros(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(len).is_err() {
        refuse!(
            Exhausted,
            "the host has no room for a tensor of {len} bytes"
        );
    }
    bytes.resize(len, 0);
    Ok(bytes)
}

/// The elements, with the last axis fastest.
fn load(device: &dyn Device, tensor: &Tensor) -> Result<Vec<u8>> {
    let (runs, size) = (tensor.runs(), tensor.element.size());
    let mut packed = zeros(runs.total_bytes())?;
    for (span, run) in runs.spans().zip(packed.chunks_exact_mut(runs.run_bytes())) {
        // SAFETY: the C caller answers for races.
        unsafe { device.download(span, run) }?;
    }
    let mut bytes = zeros(tensor.count() as usize * size)?;
    for (place, at) in bytes.chunks_exact_mut(size).zip(offsets(&tensor.packed())) {
        place.copy_from_slice(&packed[at as usize * size..][..size]);
    }
    Ok(bytes)
}

fn store(device: &dyn Device, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
    let (runs, size) = (tensor.runs(), tensor.element.size());
    let mut packed = zeros(runs.total_bytes())?;
    for (element, at) in bytes.chunks_exact(size).zip(offsets(&tensor.packed())) {
        packed[at as usize * size..][..size].copy_from_slice(element);
    }
    for (span, run) in runs.spans().zip(packed.chunks_exact(runs.run_bytes())) {
        // SAFETY: the C caller answers for races.
        unsafe { device.upload(run, span) }?;
    }
    Ok(())
}

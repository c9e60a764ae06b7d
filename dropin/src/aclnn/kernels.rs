//! A kernel is two calls. The first checks its operands and gives an executor, which holds its
//! steps. The second is the same for all, and enqueues them.

use super::Aclnn;
use super::element::{Element, Number, Operator};
use super::operands::{IntArray, TensorList};
use super::step::{Source, Step};
use super::tensor::Tensor;
use crate::abi::{Addr, Enum, Ptr};
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, refuse, within};

pub struct Executor(Vec<Step>);

/// The last two parameters of a kernel's first call.
pub struct Outputs(pub Ptr<u64>, pub Ptr<Handle>);

pub fn prepare(
    process: &Process,
    Outputs(workspace_bytes, executor): Outputs,
    steps: impl FnOnce(&Aclnn) -> Result<Vec<Step>>,
) -> Result<()> {
    let (bytes, out) = (
        workspace_bytes.out("workspaceSize")?,
        executor.out("executor")?,
    );
    let aclnn = &mut process.runtime().aclnn;
    let mut steps = steps(aclnn)?;
    steps.retain(|step| !step.is_empty());
    bytes.set(0);
    out.set(aclnn.executors.add(Executor(steps)));
    Ok(())
}

/// Uses the executor up.
pub fn launch(
    process: &Process,
    _workspace: Addr,
    _workspace_bytes: u64,
    executor: Handle,
    stream: Handle,
) -> Result<()> {
    let mut runtime = process.runtime();
    let Executor(steps) = runtime.aclnn.executors.remove(executor)?;
    let stream = runtime.stream(stream)?;
    (steps.iter()).try_for_each(|step| step.check_memory(&mut runtime, &stream))?;
    drop(runtime);
    steps.into_iter().try_for_each(|step| step.enqueue(&stream))
}

impl Aclnn {
    fn tensor(&self, handle: Handle) -> Result<Tensor> {
        self.tensors.get(handle).cloned()
    }

    fn typed(&self, out: Handle, dtype: Enum) -> Result<Tensor> {
        let out = self.tensor(out)?;
        if Element::from_code(dtype)? != out.element {
            refuse!(Invalid, "dtype is {dtype}, but out has another");
        }
        Ok(out)
    }

    /// Handles differ between tables, so one look-up serves a kernel's tensor and scalar forms.
    fn source(&self, handle: Handle) -> Result<Source> {
        match self.scalars.get(handle) {
            Ok(&number) => Ok(Source::Scalar(number)),
            Err(_) => self.tensor(handle).map(Source::Tensor),
        }
    }

    fn fill(&self, to: Handle, value: i128) -> Result<Vec<Step>> {
        let from = Source::Scalar(Number::Int(value));
        Ok(vec![Step::new(self.tensor(to)?, from, None)?])
    }

    fn update(&self, to: Handle, operator: Operator, other: Handle) -> Result<Vec<Step>> {
        self.combine(to, operator, other, to)
    }

    fn combine(
        &self,
        left: Handle,
        operator: Operator,
        right: Handle,
        to: Handle,
    ) -> Result<Vec<Step>> {
        let (left, right, to) = (self.source(left)?, self.source(right)?, self.tensor(to)?);
        let is_float = match operator {
            Operator::Divide => true,
            Operator::Greater => false,
            _ => left.is_float() || right.is_float(),
        };
        if is_float && !to.element.is_float() {
            refuse!(
                Invalid,
                "the result is a float, but its tensor holds integers"
            );
        }
        Ok(vec![Step::new(to, left, Some((operator, right)))?])
    }
}

pub fn assign(all: &Aclnn, to: Handle, from: Handle) -> Result<Vec<Step>> {
    Ok(vec![Step::new(all.tensor(to)?, all.source(from)?, None)?])
}

pub fn zero(all: &Aclnn, to: Handle) -> Result<Vec<Step>> {
    all.fill(to, 0)
}

pub fn one(all: &Aclnn, to: Handle) -> Result<Vec<Step>> {
    all.fill(to, 1)
}

pub fn cast(all: &Aclnn, from: Handle, dtype: Enum, to: Handle) -> Result<Vec<Step>> {
    all.typed(to, dtype)?;
    assign(all, to, from)
}

pub fn add(
    all: &Aclnn,
    left: Handle,
    right: Handle,
    scale: Handle,
    to: Handle,
) -> Result<Vec<Step>> {
    if ![Number::Int(1), Number::Float(1.0)].contains(all.scalars.get(scale)?) {
        refuse!(
            Code(super::NO_SUCH_FORM),
            "the mock adds only with an alpha of 1"
        );
    }
    all.combine(left, Operator::Add, right, to)
}

pub fn add_in_place(all: &Aclnn, to: Handle, other: Handle, scale: Handle) -> Result<Vec<Step>> {
    add(all, to, other, scale, to)
}

pub fn multiply(all: &Aclnn, to: Handle, other: Handle) -> Result<Vec<Step>> {
    all.update(to, Operator::Multiply, other)
}

pub fn divide(all: &Aclnn, to: Handle, other: Handle) -> Result<Vec<Step>> {
    all.update(to, Operator::Divide, other)
}

pub fn divide_rounding(all: &Aclnn, to: Handle, other: Handle, mode: i32) -> Result<Vec<Step>> {
    match mode {
        0 => divide(all, to, other),
        1 => all.update(to, Operator::DivideTruncating, other),
        _ => refuse!(
            Code(super::NO_SUCH_FORM),
            "mode is {mode}, but the mock has only 0 (exact) and 1 (truncate)"
        ),
    }
}

/// A result of one element leaves no doubt about the axes.
pub fn sum(
    all: &Aclnn,
    from: Handle,
    _axes: Handle,
    _keeps_axes: u8,
    dtype: Enum,
    to: Handle,
) -> Result<Vec<Step>> {
    let (from, to) = (all.tensor(from)?, all.typed(to, dtype)?);
    if to.count() != 1 || (from.element.is_float() && !to.element.is_float()) {
        refuse!(
            Code(super::NO_SUCH_FORM),
            "the mock sums only whole tensors, and floats only as floats"
        );
    }
    let from = match from.count() {
        0 => Source::Scalar(Number::Int(0)),
        _ => Source::Sum(from),
    };
    Ok(vec![Step::new(to, from, None)?])
}

pub fn greater(all: &Aclnn, left: Handle, right: Handle, to: Handle) -> Result<Vec<Step>> {
    all.combine(left, Operator::Greater, right, to)
}

/// Copies `from` to as many places of `to`.
fn place(to: Tensor, from: Tensor) -> Result<Step> {
    let (room, shape) = (to.shape(), from.shape());
    if room != shape {
        refuse!(
            Invalid,
            "out has shape {room:?} where an input has {shape:?}"
        );
    }
    Step::new(to, Source::Tensor(from), None)
}

pub fn concatenate(all: &Aclnn, list: Handle, axis: i64, to: Handle) -> Result<Vec<Step>> {
    let (TensorList(parts), to) = (all.tensor_lists.get(list)?, all.tensor(to)?);
    let axes = to.axes.len() as i64;
    within("dim", axis, -axes..=axes - 1)?;
    let axis = axis.rem_euclid(axes) as usize;
    let (mut steps, mut end, room) = (Vec::new(), 0u64, to.axes[axis].len);
    for &part in parts {
        let (from, mut to) = (all.tensor(part)?, to.clone());
        let len = from.axes.get(axis).map_or(0, |axis| axis.len);
        to.narrow(axis, end, len);
        steps.push(place(to, from)?);
        end = end.saturating_add(len);
    }
    if end != room {
        refuse!(
            Invalid,
            "dimension {axis} is {room} in out, but {end} in the inputs together"
        );
    }
    Ok(steps)
}

/// `widths` are those before and after each axis, from the last.
pub fn pad(
    all: &Aclnn,
    from: Handle,
    widths: Handle,
    value: Handle,
    to: Handle,
) -> Result<Vec<Step>> {
    let (IntArray(widths), mut inner) = (all.int_arrays.get(widths)?, all.tensor(to)?);
    let (pairs, odd) = widths.as_chunks::<2>();
    if !odd.is_empty() || pairs.len() > inner.axes.len() {
        refuse!(
            Invalid,
            "pad is {widths:?}, but out has shape {:?}",
            inner.shape()
        );
    }
    for (axis, pair) in (0..inner.axes.len()).rev().zip(pairs) {
        let [Ok(before), Ok(after)] = pair.map(u64::try_from) else {
            refuse!(
                Code(super::NO_SUCH_FORM),
                "pad is {widths:?}, but the mock cuts nothing off"
            );
        };
        let Some(len) = inner.axes[axis].len.checked_sub(before + after) else {
            refuse!(Invalid, "pad is {widths:?}, which is more than out holds");
        };
        inner.narrow(axis, before, len);
    }
    let mut steps = assign(all, to, value)?;
    steps.push(place(inner, all.tensor(from)?)?);
    Ok(steps)
}

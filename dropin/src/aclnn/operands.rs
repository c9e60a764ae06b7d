//! The handles of tensors, scalars and lists. Each keeps a copy of what it was made from.

use zerocopy::FromBytes;

use super::element::Element;
use super::tensor::{Axis, Tensor};
use crate::abi::{Addr, Enum, Ptr};
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, refuse};

const MAX_AXES: u64 = 64;
const MAX_LIST: u64 = 1 << 16;
/// Those that only name a tensor's axes: NCHW, NHWC, ND, NCDHW and NCL.
const PLAIN_FORMATS: [Enum; 5] = [0, 1, 2, 30, 47];

pub struct IntArray(pub Vec<i64>);
pub struct TensorList(pub Vec<Handle>);

fn list<T: FromBytes + Copy>(name: &str, items: Ptr<T>, len: u64, most: u64) -> Result<Vec<T>> {
    match len {
        0 => Ok(Vec::new()),
        _ => items.read_list(name, len, most),
    }
}

fn natural(name: &str, value: i64) -> Result<u64> {
    match u64::try_from(value) {
        Ok(value) => Ok(value),
        Err(_) => refuse!(Invalid, "{name} is {value}, which is negative"),
    }
}

#[allow(clippy::too_many_arguments, reason = "the vendor's signature")]
pub fn create_tensor(
    shape: Ptr<i64>,
    axes: u64,
    dtype: Enum,
    strides: Ptr<i64>,
    offset: i64,
    format: Enum,
    _storage_shape: Ptr<i64>,
    _storage_axes: u64,
    data: Addr,
) -> Result<Handle> {
    if !PLAIN_FORMATS.contains(&format) {
        refuse!(
            Code(super::NO_SUCH_FORM),
            "the mock's kernels have no format {format}"
        );
    }
    let shape = list("viewDims", shape, axes, MAX_AXES)?;
    let strides = list("stride", strides, axes, MAX_AXES)?;
    let axes = shape.into_iter().zip(strides).map(|(len, stride)| {
        Ok(Axis {
            len: natural("a dimension", len)?,
            stride: natural("a stride", stride)?,
        })
    });
    let (offset, element) = (natural("offset", offset)?, Element::from_code(dtype)?);
    let tensor = Tensor::new(data.0, offset, element, axes.collect::<Result<_>>()?)?;
    Ok(Process::get()?.runtime().aclnn.tensors.add(tensor))
}

pub fn create_scalar(value: Ptr<u8>, dtype: Enum) -> Result<Handle> {
    let element = Element::from_code(dtype)?;
    element.check_is_number()?;
    let number = element.decode(&value.read_list("value", element.size() as u64, 8)?);
    Ok(Process::get()?.runtime().aclnn.scalars.add(number))
}

pub fn create_int_array(values: Ptr<i64>, len: u64) -> Result<Handle> {
    let array = IntArray(list("value", values, len, MAX_LIST)?);
    Ok(Process::get()?.runtime().aclnn.int_arrays.add(array))
}

pub fn create_tensor_list(tensors: Ptr<Handle>, len: u64) -> Result<Handle> {
    let tensors = TensorList(list("value", tensors, len, MAX_LIST)?);
    Ok(Process::get()?.runtime().aclnn.tensor_lists.add(tensors))
}

pub fn destroy_tensor(process: &Process, tensor: Handle) -> Result<()> {
    process.runtime().aclnn.tensors.remove(tensor).map(drop)
}

pub fn destroy_scalar(process: &Process, scalar: Handle) -> Result<()> {
    process.runtime().aclnn.scalars.remove(scalar).map(drop)
}

pub fn destroy_int_array(process: &Process, array: Handle) -> Result<()> {
    process.runtime().aclnn.int_arrays.remove(array).map(drop)
}

/// A list owns its tensors.
pub fn destroy_tensor_list(process: &Process, list: Handle) -> Result<()> {
    let TensorList(tensors) = process.runtime().aclnn.tensor_lists.remove(list)?;
    let destroyed = tensors.into_iter().map(|it| destroy_tensor(process, it));
    destroyed.fold(Ok(()), Result::and)
}

//! The few `aclnn` kernels that PyTorch runs around its collectives.
//!
//! | Module | Is |
//! |---|---|
//! | `operands` | the handles of tensors, scalars and lists |
//! | `kernels` | each kernel's checks, and its steps |
//! | `step` | one element-wise step, on the copy engine or on the host |
//! | `tensor` | a strided view of device memory |
//! | `element` | element types, and arithmetic |

mod element;
pub mod kernels;
pub mod operands;
mod step;
mod tensor;

use crate::handles::{Table, named};

/// What this process holds of `aclnn`.
#[derive(Default)]
pub struct Aclnn {
    tensors: Table<tensor::Tensor>,
    scalars: Table<element::Number>,
    int_arrays: Table<operands::IntArray>,
    tensor_lists: Table<operands::TensorList>,
    executors: Table<kernels::Executor>,
}

named! {
    tensor::Tensor = "tensor",
    element::Number = "scalar",
    operands::IntArray = "array",
    operands::TensorList = "tensor list",
    kernels::Executor = "executor",
}

/// A kernel's "invalid parameter". Of "not supported" `torch_npu` only warns before it carries on.
const NO_SUCH_FORM: i32 = 161002;

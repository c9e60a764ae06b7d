//! What HCCL moves and reduces on each chip. jumar itself could do more.

use jumar::DataType::{self, *};
use jumar::{Chip, Collective, ReduceOp};

use crate::abi::Enum;
use crate::abi::constants::*;
use crate::refusal::{Result, refuse};

pub(super) fn moved(chip: Chip, value: Enum) -> Result<DataType> {
    let dtype = match value {
        HCCL_DATA_TYPE_INT8 => I8,
        HCCL_DATA_TYPE_INT16 => I16,
        HCCL_DATA_TYPE_INT32 => I32,
        HCCL_DATA_TYPE_INT64 => I64,
        HCCL_DATA_TYPE_UINT8 => U8,
        HCCL_DATA_TYPE_UINT16 => U16,
        HCCL_DATA_TYPE_UINT32 => U32,
        HCCL_DATA_TYPE_UINT64 => U64,
        HCCL_DATA_TYPE_FP16 => F16,
        HCCL_DATA_TYPE_BFP16 => Bf16,
        HCCL_DATA_TYPE_FP32 => F32,
        HCCL_DATA_TYPE_FP64 => F64,
        HCCL_DATA_TYPE_HIF8 => Hif8,
        HCCL_DATA_TYPE_FP8E4M3 => F8E4M3,
        HCCL_DATA_TYPE_FP8E5M2 => F8E5M2,
        HCCL_DATA_TYPE_FP8E8M0 => F8E8M0,
        _ => refuse!(
            Unsupported,
            "EI0003: the data type is {value}, which no chip has"
        ),
    };
    if chip != Chip::Ascend950 && matches!(dtype, Hif8 | F8E4M3 | F8E5M2 | F8E8M0) {
        refuse!(
            Unsupported,
            "EI0003: the data type is {dtype}, but the {chip} has no 8-bit floats"
        );
    }
    Ok(dtype)
}

pub(super) fn reduced(
    chip: Chip,
    collective: Collective,
    dtype: Enum,
    op: Enum,
) -> Result<(DataType, ReduceOp)> {
    const RISING: [DataType; 9] = [I8, I16, I32, F16, Bf16, F32, I64, U64, F64];
    let (dtype, is_varied) = (
        moved(chip, dtype)?,
        collective == Collective::ReduceScatterV,
    );
    let allowed = match (chip, is_varied) {
        (Chip::Ascend950, false) => &RISING[..],
        (Chip::Ascend910B, true) => &RISING[..6],
        _ => &RISING[..7],
    };
    if !allowed.contains(&dtype) {
        let allowed: Vec<_> = allowed.iter().map(DataType::to_string).collect();
        refuse!(
            Unsupported,
            "EI0003: the data type is {dtype}, but {collective} on the {chip} takes {}",
            allowed.join(", ")
        );
    }
    let has_product = !matches!(dtype, I16 | Bf16) && (chip == Chip::Ascend950 || !is_varied);
    let op = match op {
        HCCL_REDUCE_SUM => ReduceOp::Sum,
        HCCL_REDUCE_MAX => ReduceOp::Max,
        HCCL_REDUCE_MIN => ReduceOp::Min,
        HCCL_REDUCE_PROD if has_product => ReduceOp::Prod,
        HCCL_REDUCE_PROD => refuse!(
            Unsupported,
            "EI0003: the operator is prod, but {collective} of {dtype} on the {chip} takes sum, max, min"
        ),
        _ => refuse!(
            Unsupported,
            "EI0003: the operator is {op}, but must be from 0 to 3"
        ),
    };
    Ok((dtype, op))
}

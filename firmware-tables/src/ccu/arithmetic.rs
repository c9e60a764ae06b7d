//! The types and operators behind the codes of a reduce.

use super::{Combine, Flags, Reduce, Slice, Wait, Xn};
use crate::DataType::{self, *};
use crate::reduce::ReduceCodes;
use crate::{DecodeError, EncodeError, ReduceOp, Reduction, ub};

const ENGINE: &str = "the CCU";
const TRANSFER_CODES: ReduceCodes = ReduceCodes {
    engine: "a CCU transfer",
    ..ub::REDUCE_CODES
};

/// By `type_code`, and by `cast_code`.
const INPUTS: [DataType; 10] = [F32, F16, Bf16, Hif8, F8E4M3, F8E5M2, I8, U8, I16, I32];
const SUMS: [DataType; 3] = [F32, F16, Bf16];

impl Combine {
    /// The codes of `reduction`.
    pub fn new(reduction: Reduction) -> Result<Self, EncodeError> {
        let (type_code, op_code) = TRANSFER_CODES.encode(reduction)?;
        Ok(Self {
            enabled: true,
            type_code,
            op_code,
            udf_type: 0,
        })
    }

    /// What the codes stand for. `None` copies.
    #[inline]
    pub fn reduction(self) -> Result<Option<Reduction>, DecodeError> {
        DecodeError::unless_zero("udfType", self.udf_type)?;
        let decode = || TRANSFER_CODES.decode(self.type_code, self.op_code);
        self.enabled.then(decode).transpose()
    }
}

impl Reduce {
    /// Reduces the first `sources` of `slices` to elements of `output`, and then sets `set`.
    ///
    /// A sum of `i8` must become a float, a sum of 16-bit floats may become any float, and
    /// everything else keeps its type.
    pub fn new(
        reduction: Reduction,
        output: DataType,
        slices: [Slice; 8],
        sources: usize,
        length: Xn,
        set: Flags,
    ) -> Result<Self, EncodeError> {
        if !(2..=slices.len()).contains(&sources) {
            return Err(bad_sources(sources));
        }
        let code = |types: &[DataType], dtype| types.iter().position(|&own| own == dtype);
        let cast = code(&SUMS, output).filter(|_| reduction.op == ReduceOp::Sum);
        let reduce = Self {
            op: reduction.op,
            slices,
            sources: sources as u8,
            length,
            type_code: code(&INPUTS, reduction.dtype).unwrap_or(INPUTS.len()) as u8,
            cast_code: cast.unwrap_or(0) as u8,
            wait: Wait::default(),
            set,
        };
        match reduce.types() == Ok((reduction.dtype, output)) {
            true => Ok(reduce),
            false => Err(EncodeError::Conversion {
                engine: ENGINE,
                reduction,
                output,
            }),
        }
    }

    /// The type of the sources and that of the result.
    #[inline]
    pub fn types(&self) -> Result<(DataType, DataType), DecodeError> {
        let input = INPUTS.get(usize::from(self.type_code)).copied();
        let cast = SUMS.get(usize::from(self.cast_code)).copied();
        let output = match (self.op, input) {
            (ReduceOp::Sum, Some(F16 | Bf16 | Hif8 | F8E4M3 | F8E5M2 | I8)) => cast,
            (ReduceOp::Prod, _) | (_, Some(Hif8 | F8E4M3 | F8E5M2)) => None,
            _ => input.filter(|_| self.cast_code == 0),
        };
        input.zip(output).ok_or(DecodeError::SliceReduce {
            op: self.op,
            type_code: self.type_code,
            cast_code: self.cast_code,
        })
    }
}

pub(super) const fn bad_sources(sources: usize) -> EncodeError {
    EncodeError::Invalid {
        field: "number of sources",
        value: sources as u64,
        expected: "from 2 to 8",
    }
}

//! Reductions that no engine has: products, and the types that the chip lacks.
#![allow(unsafe_code)]

use half::{bf16, f16};
use jumar_hal::{
    DataType, DeviceAddr, HostFunctionId, Npu, Owned, Pinned, ReduceOp, Reduction, Result, Span,
    Task,
};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

/// Pinned memory for two operands, and the host function that combines them.
pub(super) struct HostReduce {
    function: Owned<HostFunctionId>,
    /// The destination's copy, then the source's.
    pinned: Pinned,
}

impl HostReduce {
    /// For operands of up to `capacity` bytes, a multiple of 64.
    pub(super) fn new(npu: &Npu, capacity: u64) -> Result<Self> {
        let pinned = npu.allocate_pinned(2 * capacity)?;
        let memory = pinned.clone();
        let function = npu.host_function(move |argument| {
            let (reduction, len) = unpack(argument);
            let memory = memory.id();
            // SAFETY: the memory is initialised, and lives as long as this closure. Only `tasks`
            // uses it, a communicator's tasks run one at a time, and this one holds its stream.
            let bytes = unsafe {
                std::slice::from_raw_parts_mut(memory.host().as_ptr(), memory.span().len as usize)
            };
            let (to, from) = bytes.split_at_mut(bytes.len() / 2);
            reduce(reduction, &mut to[..len], &mut from[..len]);
        })?;
        Ok(Self { function, pinned })
    }

    /// The tasks of `to = op(to, from)`.
    pub(super) fn tasks(&self, from: Span, to: DeviceAddr, reduction: Reduction) -> [Task; 4] {
        let pinned = self.pinned.id().span();
        let (result, operand) = (pinned.addr, pinned.addr.offset(pinned.len / 2));
        let copy = |from, to| Task::Copy {
            from,
            to,
            reduce: None,
        };
        let combine = Task::Host {
            function: self.function.id(),
            argument: from.len << 16 | (reduction.dtype as u64) << 8 | reduction.op as u64,
        };
        let len = from.len;
        [
            copy(from, operand),
            copy(to.span(len), result),
            combine,
            copy(result.span(len), to),
        ]
    }
}

fn unpack(argument: u64) -> (Reduction, usize) {
    let [op, dtype, ..] = argument.to_le_bytes().map(usize::from);
    let (dtype, op) = (DataType::ALL[dtype], ReduceOp::ALL[op]);
    (Reduction { dtype, op }, (argument >> 16) as usize)
}

fn reduce(Reduction { dtype, op }: Reduction, to: &mut [u8], from: &mut [u8]) {
    macro_rules! by_type {
        ($($dtype:ident => $rust:ty),*) => {
            match dtype {
                $(DataType::$dtype => reduce_as::<$rust>(op, to, from),)*
                _ => unreachable!("calls refuse to reduce {dtype}"),
            }
        };
    }
    by_type!(
        I8 => i8, I16 => i16, I32 => i32, I64 => i64, U8 => u8, U16 => u16, U32 => u32, U64 => u64,
        F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64
    );
}

fn reduce_as<T: Number>(op: ReduceOp, to: &mut [u8], from: &mut [u8]) {
    let elements = |bytes| <[T]>::mut_from_bytes(bytes).expect("whole, aligned elements");
    let (to, from) = (elements(to), elements(from));
    let mut apply =
        |op: fn(T, T) -> T| to.iter_mut().zip(&*from).for_each(|(a, &b)| *a = op(*a, b));
    match op {
        ReduceOp::Sum => apply(T::sum),
        ReduceOp::Prod => apply(T::product),
        ReduceOp::Max => apply(T::greater),
        ReduceOp::Min => apply(T::lesser),
        _ => unreachable!("there is no operator {op}"),
    }
}

/// The arithmetic that [`ReduceOp`] describes.
trait Number: Copy + FromBytes + IntoBytes + KnownLayout {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            fn product(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn greater(self, other: Self) -> Self { self.max(other) }
            fn lesser(self, other: Self) -> Self { self.min(other) }
        }
    )*};
}

macro_rules! floats {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            fn sum(self, other: Self) -> Self { self + other }
            fn product(self, other: Self) -> Self { self * other }
            fn greater(self, other: Self) -> Self {
                let has_nan = self.is_nan() || other.is_nan();
                if has_nan { Self::NAN } else { std::cmp::max_by(self, other, Self::total_cmp) }
            }
            fn lesser(self, other: Self) -> Self {
                let has_nan = self.is_nan() || other.is_nan();
                if has_nan { Self::NAN } else { std::cmp::min_by(self, other, Self::total_cmp) }
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats!(f16, bf16, f32, f64);

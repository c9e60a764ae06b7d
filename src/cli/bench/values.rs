//! What each rank sends, and the plain reference for what it must receive.
//!
//! Every value is a whole number. They are chosen so that no partial result rounds, in any order
//! of reduction, and so results are compared bit for bit.

use std::sync::OnceLock;

use jumar::{Collective, DataType, ReduceOp, bf16, f16};

use super::case::Case;
use super::pattern::{Pattern, scramble};

/// The ranks that can each give a factor of 3, before a product is too long for bf16.
const FACTORS: usize = 5;

/// The data of one round of a case. Each round has its own, so that stale data is wrong.
pub struct Values {
    case: Case,
    seed: u64,
    /// The result of an all-reduce, which ranks of one process need not each work out.
    reduced: OnceLock<Pattern>,
}

/// Which whole numbers a type holds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unsigned,
    Signed,
    /// All up to `2^precision` either side of zero.
    Float {
        precision: u32,
    },
}

impl Values {
    pub fn new(case: &Case, round: u64) -> Self {
        Self {
            case: *case,
            seed: scramble(scramble(round) ^ case.count as u64),
            reduced: OnceLock::new(),
        }
    }

    /// A block of the send buffer of `rank`.
    pub fn input(&self, rank: usize, block: usize) -> Pattern {
        self.pattern(|index| self.value(rank, block, index))
    }

    /// A block of the receive buffer of `rank`, after the call.
    pub fn output(&self, rank: usize, block: usize) -> Pattern {
        match self.case.collective.uniform() {
            Collective::AllReduce | Collective::Reduce => {
                self.reduced.get_or_init(|| self.reduce(0)).clone()
            }
            Collective::AllGather | Collective::Gather => self.input(block, 0),
            Collective::ReduceScatter => self.reduce(rank),
            Collective::AllToAll => self.input(block, rank),
            Collective::Broadcast => self.input(self.case.root, 0),
            Collective::Scatter => self.input(self.case.root, rank),
            Collective::SendRecv => self.input(self.case.neighbours(rank)[0], 0),
            other => unreachable!("{other} has no reference"),
        }
    }

    fn reduce(&self, block: usize) -> Pattern {
        let combine = match self.case.op {
            Some(ReduceOp::Sum) => i128::wrapping_add,
            Some(ReduceOp::Prod) => i128::wrapping_mul,
            Some(ReduceOp::Max) => i128::max,
            Some(ReduceOp::Min) => i128::min,
            other => unreachable!("{other:?} has no reference"),
        };
        self.pattern(|index| {
            let value = |rank| self.value(rank, block, index);
            (1..self.case.ranks).map(value).fold(value(0), combine)
        })
    }

    fn pattern(&self, value: impl Fn(usize) -> i128) -> Pattern {
        let Case { dtype, op, .. } = self.case;
        let bits = |index| match (op.and(Some(dtype)), value(index)) {
            (Some(DataType::F16), value) => f16::from_f32(value as f32).to_bits().into(),
            (Some(DataType::Bf16), value) => bf16::from_f32(value as f32).to_bits().into(),
            (Some(DataType::F32), value) => (value as f32).to_bits().into(),
            (Some(DataType::F64), value) => (value as f64).to_bits(),
            (_, value) => value as u64,
        };
        Pattern::new(self.case.largest_block(), dtype.size() as usize, bits)
    }

    fn value(&self, rank: usize, block: usize, index: usize) -> i128 {
        let Case { ranks, dtype, .. } = self.case;
        let source = (rank + block * ranks) as u64;
        let of_position = scramble(self.seed ^ index as u64);
        let Some(op) = self.case.op else {
            // Any bits can be moved. An odd step keeps blocks apart even in the lowest byte.
            return of_position
                .wrapping_add(source.wrapping_mul(self.seed | 1))
                .into();
        };
        let random = scramble(of_position ^ source);
        let sign = if random >> 63 == 0 { 1 } else { -1 };
        // Where not all ranks can have a say in one element, `width` at a time take turns.
        let has_turn = |width: usize| (rank + (block + index) * width) % ranks < width;
        match (op, kind_of(dtype)) {
            (ReduceOp::Sum, Kind::Float { precision }) => {
                let width = (ranks as u64).min(1 << (precision - 1));
                let term = 1 + random % ((1 << precision) / width);
                sign * i128::from(term) * i128::from(has_turn(width as usize))
            }
            (ReduceOp::Prod, Kind::Float { .. }) => match has_turn(FACTORS) {
                true => sign * i128::from(2 + random % 2),
                false => -1,
            },
            // Integers wrap. None of these is the operator's identity, and no product reaches 0.
            (ReduceOp::Sum, _) => (random | 1 << (random >> 61)).into(),
            (ReduceOp::Prod, _) => (random | 1 | 2 << (random >> 62)).into(),
            // The rank whose turn it is wins, from the other half of the type's range.
            (_, kind) => {
                let half = match kind {
                    Kind::Float { precision } => 1_u64 << precision,
                    _ => 1 << (8 * dtype.size() - 1),
                };
                let is_high = has_turn(1) == (op == ReduceOp::Max);
                let halves = i128::from(is_high) - i128::from(kind != Kind::Unsigned);
                i128::from(random % half) + halves * i128::from(half)
            }
        }
    }
}

fn kind_of(dtype: DataType) -> Kind {
    let float = |precision| Kind::Float { precision };
    match dtype {
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => Kind::Signed,
        DataType::F16 => float(f16::MANTISSA_DIGITS),
        DataType::Bf16 => float(bf16::MANTISSA_DIGITS),
        DataType::F32 => float(f32::MANTISSA_DIGITS),
        DataType::F64 => float(f64::MANTISSA_DIGITS),
        _ => Kind::Unsigned,
    }
}

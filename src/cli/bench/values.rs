//! What each rank sends, and the plain reference for what it must receive.
//!
//! Every value is a whole number. They are chosen so that no partial result rounds, in any order
//! of reduction, and so results are compared bit for bit.

use std::sync::OnceLock;

use jumar::{Collective, DataType, ReduceOp, bf16, f16};

use super::case::Case;
use super::pattern::{Pattern, TILE, scramble};

/// The ranks that can each give a factor of 3, before a product is too long for bf16.
const FACTORS: usize = 5;

/// The data of one round of a case. Each round has its own, so that stale data is wrong.
pub struct Values {
    case: Case,
    seed: u64,
    /// Random bits for each element of a tile.
    positions: Vec<u64>,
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
        let seed = scramble(scramble(round) ^ case.count as u64);
        let indices = 0..case.largest_block().min(TILE) as u64;
        Self {
            case: *case,
            seed,
            positions: indices.map(|index| scramble(seed ^ index)).collect(),
            reduced: OnceLock::new(),
        }
    }

    /// A block of the send buffer of `rank`.
    pub fn input(&self, rank: usize, block: usize) -> Pattern {
        self.pattern(&self.tile(rank, block))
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
        let mut results = self.tile(0, block);
        let is_unsigned = kind_of(self.case.dtype) == Kind::Unsigned;
        for rank in 1..self.case.ranks {
            let pairs = results.iter_mut().zip(self.tile(rank, block));
            let is_less = |a: i64, b: i64| match is_unsigned {
                true => a.cast_unsigned() < b.cast_unsigned(),
                false => a < b,
            };
            match self.case.op {
                Some(ReduceOp::Sum) => pairs.for_each(|(a, b)| *a = a.wrapping_add(b)),
                Some(ReduceOp::Prod) => pairs.for_each(|(a, b)| *a = a.wrapping_mul(b)),
                Some(ReduceOp::Max) => (pairs.filter(|(a, b)| is_less(**a, *b))).for_each(set),
                Some(ReduceOp::Min) => (pairs.filter(|(a, b)| is_less(*b, **a))).for_each(set),
                other => unreachable!("{other:?} has no reference"),
            }
        }
        self.pattern(&results)
    }

    fn pattern(&self, tile: &[i64]) -> Pattern {
        let Case { dtype, op, .. } = self.case;
        let (values, size) = (tile.iter().copied(), dtype.size() as usize);
        let floats = values.clone().map(|value| value as f32);
        match op.and(Some(dtype)) {
            Some(DataType::F16) => {
                Pattern::new(floats.map(|it| f16::from_f32(it).to_bits().into()), size)
            }
            Some(DataType::Bf16) => {
                Pattern::new(floats.map(|it| bf16::from_f32(it).to_bits().into()), size)
            }
            Some(DataType::F32) => Pattern::new(floats.map(|it| it.to_bits().into()), size),
            Some(DataType::F64) => Pattern::new(values.map(|it| (it as f64).to_bits()), size),
            _ => Pattern::new(values.map(i64::cast_unsigned), size),
        }
    }

    /// The first elements of a block that `rank` sends. A `u64` is given as its bits.
    fn tile(&self, rank: usize, block: usize) -> Vec<i64> {
        let Case { ranks, dtype, .. } = self.case;
        let (source, positions) = ((rank + block * ranks) as u64, self.positions.iter());
        let Some(op) = self.case.op else {
            // Any bits can be moved. An odd step keeps blocks apart even in the lowest byte.
            let step = source.wrapping_mul(self.seed | 1);
            return positions
                .map(|bits| bits.wrapping_add(step) as i64)
                .collect();
        };
        let of_source = scramble(!self.seed ^ source) | 1;
        let randoms = positions.map(|&bits| {
            let product = u128::from(bits) * u128::from(of_source);
            (product >> 64) as u64 ^ product as u64
        });
        let sign = |random: u64| if random & 1 == 0 { 1 } else { -1 };
        let below =
            |limit: u64, random: u64| ((u128::from(random) * u128::from(limit)) >> 64) as i64;
        // Where not all ranks can have a say in one element, `width` at a time take turns.
        let with_turns = |width: usize| {
            let (mut place, step) = ((rank + block * width) % ranks, width % ranks);
            randoms.clone().map(move |random| {
                let has_turn = place < width;
                place += step;
                place -= if place < ranks { 0 } else { ranks };
                (random, has_turn)
            })
        };
        match (op, kind_of(dtype)) {
            (ReduceOp::Sum, Kind::Float { precision }) => {
                let width = (ranks as u64).min(1 << (precision - 1));
                let largest = (1 << precision) / width;
                let term = |(random, has_turn)| {
                    sign(random) * (1 + below(largest, random)) * i64::from(has_turn)
                };
                with_turns(width as usize).map(term).collect()
            }
            (ReduceOp::Prod, Kind::Float { .. }) => {
                let factor = |(random, has_turn)| match has_turn {
                    true => sign(random) * (2 + below(2, random)),
                    false => -1,
                };
                with_turns(FACTORS).map(factor).collect()
            }
            // Integers wrap. None of these is the operator's identity, and no product reaches 0.
            (ReduceOp::Sum, _) => randoms.map(|it| (it | 1 << (it >> 61)) as i64).collect(),
            (ReduceOp::Prod, _) => randoms
                .map(|it| (it | 1 | 2 << (it >> 62)) as i64)
                .collect(),
            // The rank whose turn it is wins, from the other half of the type's range.
            (_, kind) => {
                let half = match kind {
                    Kind::Float { precision } => 1_u64 << precision,
                    _ => 1 << (8 * dtype.size() - 1),
                };
                let value = |(random, has_turn)| {
                    let is_high = has_turn == (op == ReduceOp::Max);
                    let halves = i64::from(is_high) - i64::from(kind != Kind::Unsigned);
                    below(half, random).wrapping_add(halves.wrapping_mul(half as i64))
                };
                with_turns(1).map(value).collect()
            }
        }
    }
}

fn set((result, value): (&mut i64, i64)) {
    *result = value;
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

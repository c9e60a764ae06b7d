//! Moves any size through the slices, with all of the share's loops at once.
//!
//! Each loop reads a piece of every source, reduces the pieces, and writes the result to every
//! target. The main pass covers whole rounds of all loops. In the tail, one body moves the odd
//! piece and a second the whole pieces behind it.

use jumar_tables::ccu::{
    Flags, Gsa, Instruction, LoopWord, OffsetWord, ParallelWord, Place, Reduce, Resource,
    SLICE_BYTES, Slice, Token, Transfer, Wait, Xn,
};
use jumar_tables::{EncodeError, Reduction};

use super::{Address, Builder, Size};
use crate::ccu::layout::SLICES_PER_LOOP;
use crate::{DataType, ErrorKind, ReduceOp, Result};

/// Each has a flag in the loop's CKE.
const MAX_TARGETS: usize = 16;

/// What a [`reduce`](Builder::reduce) computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Arithmetic {
    /// The sources' type.
    pub input: DataType,
    /// The operator.
    pub op: ReduceOp,
    /// The result's type.
    pub output: DataType,
}

impl Arithmetic {
    /// The result has the sources' type.
    pub fn new(dtype: DataType, op: ReduceOp) -> Self {
        Self {
            input: dtype,
            op,
            output: dtype,
        }
    }

    /// A sum of 8-bit or 16-bit values that is taken in `f32`, and rounded once to a float type.
    pub fn widening(input: DataType, output: DataType) -> Self {
        let op = ReduceOp::Sum;
        Self { input, op, output }
    }

    /// What combines partial results of this.
    pub(in crate::ccu) fn of_results(self) -> Self {
        Self::new(self.output, self.op)
    }

    /// Refuses what no instruction computes.
    pub(in crate::ccu) fn check(self) -> Result<()> {
        let (slices, set) = ([Slice::new(0, 0); 8], Flags::default());
        self.instruction(slices, 2, Xn(0), set).map(drop)
    }

    /// How often a length doubles from source to result.
    fn doublings(self) -> u32 {
        (self.output.size() / self.input.size()).max(1).ilog2()
    }

    fn instruction(
        self,
        slices: [Slice; 8],
        sources: usize,
        length: Xn,
        set: Flags,
    ) -> Result<Reduce> {
        let Self { input, op, output } = self;
        // A sum that wraps has the same bits with a sign and without.
        let (dtype, output) = match input {
            _ if op != ReduceOp::Sum || input != output => (input, output),
            DataType::I8 => (DataType::U8, DataType::U8),
            DataType::U16 => (DataType::I16, DataType::I16),
            DataType::U32 => (DataType::I32, DataType::I32),
            _ => (input, output),
        };
        Reduce::new(
            Reduction { dtype, op },
            output,
            slices,
            sources,
            length,
            set,
        )
        .map_err(|why| ErrorKind::Unsupported.because(why))
    }
}

/// Registers that are dead between groups. They are never variables, so a function may use them.
#[derive(Debug, Default)]
pub(super) struct Spare {
    xns: Vec<Xn>,
    gsas: Vec<Gsa>,
    xns_in_use: usize,
    gsas_in_use: usize,
}

struct Group<'g> {
    from: &'g [Address],
    to: &'g [Address],
    arithmetic: Option<Arithmetic>,
    doublings: u32,
}

/// The registers of one of the two loop bodies.
struct Body {
    nth: u16,
    /// Of the sources, then of the targets.
    gsas: Vec<Gsa>,
    /// Of a source's piece, and of a target's.
    lengths: [Xn; 2],
    word: Xn,
}

impl Builder<'_> {
    /// Copies `size` bytes to each of 1 to 16 targets, and waits for that. A target may be the source.
    pub fn broadcast(&mut self, from: Address, to: &[Address], size: Size) {
        self.group(&[from], to, size, None);
    }

    /// Combines 2 to 8 sources in order, writes the result to each of 1 to 16 targets, and waits
    /// for that. Unless it widens, a target may be one of the sources.
    pub fn reduce(&mut self, from: &[Address], to: &[Address], size: Size, arithmetic: Arithmetic) {
        match from.len() {
            2..=8 => self.group(from, to, size, Some(arithmetic)),
            other => self.misuse(format_args!("a reduce has 2 to 8 sources, not {other}")),
        }
    }

    fn group(
        &mut self,
        from: &[Address],
        to: &[Address],
        size: Size,
        arithmetic: Option<Arithmetic>,
    ) {
        if !(1..=MAX_TARGETS).contains(&to.len()) {
            let given = to.len();
            return self.misuse(format_args!(
                "a broadcast or reduce has 1 to {MAX_TARGETS} targets, not {given}"
            ));
        }
        let doublings = arithmetic.map_or(0, Arithmetic::doublings);
        let group = Group {
            from,
            to,
            arithmetic,
            doublings,
        };
        if let Err(error) = self.passes(&group, size) {
            self.fail(error);
        }
        (self.spare.xns_in_use, self.spare.gsas_in_use) = (0, 0);
    }

    fn passes(&mut self, group: &Group<'_>, size: Size) -> Result<()> {
        let [first, second] = [0, 1].map(|nth| Body {
            nth,
            gsas: (0..group.from.len() + group.to.len())
                .map(|_| self.spare_gsa())
                .collect(),
            lengths: [self.spare_xn(), self.spare_xn()],
            word: self.spare_xn(),
        });
        let loops = self.loops(group, [&first, &second])?;
        let (parallel, offsets) = (self.spare_xn(), self.spare_xn());
        let (cke, slice, addr) = (1, SLICES_PER_LOOP, SLICE_BYTES as u32);
        self.load(offsets, word(OffsetWord { cke, slice, addr }.encode())?);
        let start = |parallel| Instruction::LoopGroup {
            loops,
            parallel,
            offsets,
            high_performance: false,
        };
        for (&gsa, &address) in first.gsas.iter().zip(group.from.iter().chain(group.to)) {
            self.point(gsa, address);
        }

        let all_loops = ParallelWord {
            loops: 1,
            first_copied: 0,
            copies: self.layout.loops - 1,
        };
        let (all_loops, main_loop) = (word(all_loops.encode())?, self.loop_word(&first, 0)?);
        self.unless_equal(size.main_bytes, 0, |k| {
            k.whole_pieces(group, &first);
            k.load(first.word, main_loop);
            k.add(k.var(first.word), size.main_loop);
            k.load(parallel, all_loops);
            k.code.push(start(parallel));
            let covered = [
                size.main_bytes.xn,
                k.widen(group, size.main_bytes.xn, first.lengths[1]),
            ];
            k.move_on(group, &first, &first, covered);
        });

        let once = [self.loop_word(&first, 1)?, self.loop_word(&second, 1)?];
        self.unless_equal(size.tail_group, 0, |k| {
            k.set(k.var(first.lengths[0]), size.residual);
            k.widen(group, size.residual.xn, first.lengths[1]);
            k.move_on(group, &first, &second, first.lengths);
            k.whole_pieces(group, &second);
            k.load(first.word, once[0]);
            k.load(second.word, once[1]);
            k.code.push(start(size.tail_group.xn));
        });
        Ok(())
    }

    /// Records the bodies and their loops, which normal flow jumps over. Returns the first loop.
    fn loops(&mut self, group: &Group<'_>, bodies: [&Body; 2]) -> Result<u16> {
        // A token says how much faster than the sources' its address moves in a loop.
        let mut scaled = |to: &Address| {
            if group.doublings == 0 {
                return to.token;
            }
            let token = self.spare_xn();
            self.load(token, Token::SCALE_UNIT * u64::from(group.doublings));
            self.add(self.var(token), self.var(to.token));
            token
        };
        let tokens: Vec<_> = group.to.iter().map(&mut scaled).collect();
        let past = self.jump();
        let mut loops = Vec::new();
        for body in bodies {
            let first = self.code.len() as u16;
            self.body(group, body, &tokens)?;
            let (last, word) = ((self.code.len() - 1) as u16, body.word);
            loops.push(Instruction::Loop { first, last, word });
        }
        let first_loop = self.code.len() as u16;
        self.code.extend(loops);
        self.land(past);
        Ok(first_loop)
    }

    fn body(&mut self, group: &Group<'_>, body: &Body, tokens: &[Xn]) -> Result<()> {
        let own = self.own();
        let first_slice = own.ids(Resource::Slice).start + body.nth * SLICES_PER_LOOP;
        let slices = std::array::from_fn(|nth| Slice::new(self.die, first_slice + nth as u16));
        let cke = own.first_loop_cke() + body.nth;
        let flag = |nth: usize| Flags {
            cke,
            mask: 1 << nth,
        };
        // Loop bodies wait with this opcode, as the vendor's do.
        let wait_for = |count: usize| Instruction::ClearFlags {
            wait: Wait {
                flags: Flags {
                    cke,
                    mask: u16::MAX >> (16 - count),
                },
                clears: true,
            },
            clear: Flags::default(),
        };
        let (sources, targets) = body.gsas.split_at(group.from.len());
        for (nth, &from) in group.from.iter().enumerate() {
            let (memory, piece) = (
                self.place(from, sources[nth], from.token),
                Place::Slice(slices[nth]),
            );
            let read = Transfer::new(
                memory,
                piece,
                body.lengths[0],
                own.channel(from.position),
                flag(nth),
            );
            self.code.push(Instruction::Transfer(read));
        }
        self.code.push(wait_for(sources.len()));
        if let Some(arithmetic) = group.arithmetic {
            let reduce = arithmetic.instruction(slices, sources.len(), body.lengths[0], flag(0))?;
            self.code.extend([Instruction::Reduce(reduce), wait_for(1)]);
        }
        for (nth, &to) in group.to.iter().enumerate() {
            let (piece, memory) = (
                Place::Slice(slices[0]),
                self.place(to, targets[nth], tokens[nth]),
            );
            let write = Transfer::new(
                piece,
                memory,
                body.lengths[1],
                own.channel(to.position),
                flag(nth),
            );
            self.code.push(Instruction::Transfer(write));
        }
        self.code.push(wait_for(targets.len()));
        Ok(())
    }

    fn loop_word(&self, body: &Body, iterations: u16) -> Result<u64> {
        let engine = (self.own().ids(Resource::LoopEngine).start + body.nth) as u8;
        word(
            LoopWord {
                iterations,
                step: 0,
                engine,
            }
            .encode(),
        )
    }

    fn whole_pieces(&mut self, group: &Group<'_>, body: &Body) {
        self.load(body.lengths[0], SLICE_BYTES);
        self.load(body.lengths[1], SLICE_BYTES << group.doublings);
    }

    /// Puts into `to` how many bytes of a target stand for `bytes` of a source.
    fn widen(&mut self, group: &Group<'_>, bytes: Xn, to: Xn) -> Xn {
        let wide = self.var(to);
        self.set(wide, self.var(bytes));
        (0..group.doublings).for_each(|_| self.add(wide, wide));
        to
    }

    /// Points `to` so many bytes of a source, and of a target, behind `from`.
    fn move_on(&mut self, group: &Group<'_>, from: &Body, to: &Body, bytes: [Xn; 2]) {
        for (nth, (&a, &to)) in from.gsas.iter().zip(&to.gsas).enumerate() {
            let b = bytes[usize::from(nth >= group.from.len())];
            self.code.push(Instruction::AddGsaXn { to, a, b });
        }
    }

    fn spare_xn(&mut self) -> Xn {
        next(&mut self.spare.xns, &mut self.spare.xns_in_use, || {
            Xn(self.xns.take())
        })
    }

    fn spare_gsa(&mut self) -> Gsa {
        next(&mut self.spare.gsas, &mut self.spare.gsas_in_use, || {
            Gsa(self.gsas.take())
        })
    }
}

fn next<T: Copy>(registers: &mut Vec<T>, in_use: &mut usize, new: impl FnOnce() -> T) -> T {
    if *in_use == registers.len() {
        registers.push(new());
    }
    *in_use += 1;
    registers[*in_use - 1]
}

fn word(encoded: Result<u64, EncodeError>) -> Result<u64> {
    encoded.map_err(|why| ErrorKind::Internal.because(why))
}

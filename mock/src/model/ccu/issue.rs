//! The start of an instruction: its wait, and all that it reads from registers.

use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::ccu::{
    self, Flags, Gsa, Instruction, Memory, Place, Resource, Slice, Token, Wait, status,
};
use jumar_tables::{DataType, ReduceOp, Reduction};

use super::{Run, Verdict, beyond, entry, refuse, unsupported};
use crate::watch::Deed;

/// What a loop adds to the operands of one iteration of one copy.
#[derive(Default)]
pub(super) struct Shift {
    pub(super) addr: u64,
    pub(super) slice: u32,
    pub(super) cke: u32,
}

/// An asynchronous instruction that has been issued. It refers to no memory, which may go meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) pc: u32,
    pub(super) work: Work,
    /// The ids of all flags are in range, unless their mask is 0.
    pub(super) set: Flags,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Move {
        from: End,
        to: End,
        len: u64,
        channel: u16,
        reduce: Option<Reduction>,
        set_at_peer: Flags,
    },
    Sync {
        channel: u16,
        store: Option<(Resource, u16, u64)>,
        set_at_peer: Flags,
    },
    Reduce(Fold),
}

/// An end of a transfer.
#[derive(Clone, Copy)]
pub(super) enum End {
    Memory(u64),
    PeerMemory(u64, Token),
    Slice(Slice),
    PeerSlice(Slice),
}

#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub(super) reduction: Reduction,
    pub(super) output: DataType,
    /// Only those that are read or written are valid.
    pub(super) slices: [Slice; 8],
    pub(super) sources: usize,
    pub(super) len: u64,
}

impl End {
    pub(super) fn is_at_peer(self) -> bool {
        matches!(self, Self::PeerMemory(..) | Self::PeerSlice(_))
    }
}

impl Fold {
    /// Whether it is summed in `f32`, and rounded once.
    pub(super) fn converts(&self) -> bool {
        let is_narrow = matches!(
            self.reduction.dtype,
            DataType::I8 | DataType::F16 | DataType::Bf16
        );
        is_narrow && self.reduction.op == ReduceOp::Sum
    }

    /// The bytes of the result.
    pub(super) fn output_len(&self) -> u64 {
        self.len / self.reduction.dtype.size() * self.output.size()
    }
}

impl Shift {
    #[inline(always)]
    fn flags(&self, Flags { cke, mask }: Flags) -> Verdict<Flags> {
        match u32::from(cke) + self.cke {
            _ if mask == 0 => Ok(Flags::default()),
            id if id < Resource::Cke.count().into() => Ok(Flags {
                cke: id as u16,
                mask,
            }),
            id => Err(beyond(Resource::Cke, id.into())),
        }
    }

    #[inline(always)]
    fn slice(&self, slice: Slice) -> Verdict<Slice> {
        match u32::from(slice.index()) + self.slice {
            index if index < Resource::Slice.count().into() => {
                Ok(Slice::new(slice.die(), index as u16))
            }
            index => Err(beyond(Resource::Slice, index.into())),
        }
    }
}

impl Run<'_, '_> {
    /// Runs or starts any instruction that may stand in a loop. Returns `false` if it must wait.
    #[inline]
    pub(super) fn issue(&mut self, instruction: &Instruction, shift: &Shift) -> Verdict<bool> {
        if self.is_congested() {
            return Ok(false);
        }
        let wait = instruction.wait();
        if wait.flags.mask != 0
            && !self.passes(Wait {
                flags: shift.flags(wait.flags)?,
                ..wait
            })
        {
            return Ok(false);
        }
        // A peer's flags are never shifted.
        let fixed = |flags| Shift::default().flags(flags);
        let (work, set) = match *instruction {
            Instruction::SetFlags { set, .. } => {
                self.set_flags(shift.flags(set)?);
                return Ok(true);
            }
            Instruction::ClearFlags { clear, .. } => {
                self.clear_flags(shift.flags(clear)?);
                return Ok(true);
            }
            Instruction::Transfer(ref transfer) => {
                let work = Work::Move {
                    from: self.end(transfer.from, shift)?,
                    to: self.end(transfer.to, shift)?,
                    len: self.transfer_len(transfer)?,
                    channel: transfer.channel,
                    reduce: transfer.combine.reduction().map_err(unsupported)?,
                    set_at_peer: fixed(transfer.set_at_peer)?,
                };
                (work, transfer.set)
            }
            Instruction::Reduce(ref reduce) => {
                (Work::Reduce(self.fold(reduce, shift)?), reduce.set)
            }
            Instruction::SyncFlags {
                to,
                from,
                channel,
                set,
                ..
            } => {
                self.shortcut.settle();
                let Flags { cke, mask } = fixed(from)?;
                let mask = mask & self.die.cke[usize::from(cke)].value() as u16;
                let set_at_peer = fixed(Flags { cke: to, mask })?;
                (
                    Work::Sync {
                        channel,
                        store: None,
                        set_at_peer,
                    },
                    set,
                )
            }
            Instruction::SyncGsa {
                to,
                from,
                channel,
                set_at_peer,
                set,
                ..
            } => (
                self.sync(Resource::Gsa, [to.0, from.0], channel, fixed(set_at_peer)?)?,
                set,
            ),
            Instruction::SyncXn {
                to,
                from,
                channel,
                set_at_peer,
                set,
                ..
            } => (
                self.sync(Resource::Xn, [to.0, from.0], channel, fixed(set_at_peer)?)?,
                set,
            ),
            _ => return self.load(instruction).map(|()| true),
        };
        let (pc, set) = (self.at, shift.flags(set)?);
        self.dispatch(&Operation { pc, work, set }).map(|()| true)
    }

    #[inline]
    fn load(&mut self, instruction: &Instruction) -> Verdict<()> {
        self.shortcut.settle();
        let (file, to, value) = match *instruction {
            Instruction::ArgumentToGsa { to, argument } => {
                (Resource::Gsa, to.0, self.argument(argument)?)
            }
            Instruction::ArgumentToXn { to, argument } => {
                (Resource::Xn, to.0, self.argument(argument)?)
            }
            Instruction::ValueToGsa { to, value } => (Resource::Gsa, to.0, value),
            Instruction::ValueToXn { to, value, .. } => (Resource::Xn, to.0, value),
            Instruction::AddGsaXn { to, a, b } => {
                (Resource::Gsa, to.0, self.gsa(a)?.wrapping_add(self.xn(b)?))
            }
            Instruction::AddGsa { to, a, b } => {
                (Resource::Gsa, to.0, self.gsa(a)?.wrapping_add(self.gsa(b)?))
            }
            Instruction::AddXn { to, a, b } => {
                (Resource::Xn, to.0, self.xn(a)?.wrapping_add(self.xn(b)?))
            }
            Instruction::Loop { .. } => return Err(unsupported("only a group runs a Loop")),
            _ => return Err(unsupported("it cannot stand in a loop's body")),
        };
        self.register(file, to)?.store(value, Relaxed);
        Ok(())
    }

    #[inline(always)]
    fn gsa(&self, Gsa(id): Gsa) -> Verdict<u64> {
        Ok(self.register(Resource::Gsa, id)?.load(Relaxed))
    }

    fn argument(&self, id: u16) -> Verdict<u64> {
        let count = if self.launch.has_one_argument {
            1
        } else {
            ccu::ARGUMENTS
        };
        let found = self.launch.arguments[..count].get(usize::from(id)).copied();
        found.ok_or_else(|| {
            refuse(
                status::LOCAL_ACCESS,
                format_args!("argument {id} lies beyond the launch's {count}"),
            )
        })
    }

    #[inline]
    fn passes(&mut self, wait: Wait) -> bool {
        let (cell, mask) = (
            &self.die.cke[usize::from(wait.flags.cke)],
            u32::from(wait.flags.mask),
        );
        let taken = if wait.clears { mask } else { 0 };
        let pass = |flags| (flags & mask == mask).then_some(flags & !taken);
        let passes = self.shortcut.passes(cell, wait)
            || self.map.try_notify(self.device, cell, self.queue, pass);
        self.note(|| {
            let is_in_loop = self.mission.instances.load(Relaxed) != 0;
            passes.then(|| Deed::Passed(self.map.flag(cell, mask).inner(is_in_loop), wait.clears))
        });
        if !passes {
            let awaited = self
                .mission
                .awaited
                .iter()
                .zip([self.at, wait.flags.cke.into(), mask]);
            awaited.for_each(|(cell, word)| cell.store(word, Relaxed));
        }
        passes
    }

    #[inline]
    fn clear_flags(&mut self, Flags { cke, mask }: Flags) {
        if mask != 0 {
            self.shortcut.settle();
            let cell = &self.die.cke[usize::from(cke)];
            self.note(|| Deed::Cleared(self.map.flag(cell, mask.into())));
            (self.map).change_notify(self.device, cell, |flags| flags & !u32::from(mask));
        }
    }

    fn sync(
        &self,
        file: Resource,
        [to, from]: [u16; 2],
        channel: u16,
        set_at_peer: Flags,
    ) -> Verdict<Work> {
        // Every die has as many.
        entry(self.die.registers(file), file, to.into())?;
        let store = Some((file, to, self.register(file, from)?.load(Relaxed)));
        Ok(Work::Sync {
            channel,
            store,
            set_at_peer,
        })
    }

    #[inline(always)]
    fn end(&self, place: Place, shift: &Shift) -> Verdict<End> {
        let address = |memory: Memory| {
            let token = Token::decode(self.xn(memory.token)?);
            if token.scale > 2 && shift.addr != 0 {
                return Err(unsupported(
                    "a token scales loop offsets by 1, 2 or 4, not by 8",
                ));
            }
            Ok((
                self.gsa(memory.addr)?
                    .wrapping_add(shift.addr << token.scale),
                token,
            ))
        };
        match place {
            Place::Memory(memory) => address(memory).map(|(addr, _)| End::Memory(addr)),
            Place::PeerMemory(memory) => {
                address(memory).map(|(addr, token)| End::PeerMemory(addr, token))
            }
            Place::Slice(slice) => shift.slice(slice).map(End::Slice),
            Place::PeerSlice(slice) => shift.slice(slice).map(End::PeerSlice),
        }
    }

    #[inline(always)]
    fn transfer_len(&self, transfer: &ccu::Transfer) -> Verdict<u64> {
        let is_memory = |place| matches!(place, Place::Memory(_) | Place::PeerMemory(_));
        match (
            transfer.has_length,
            is_memory(transfer.from) && is_memory(transfer.to),
        ) {
            (false, _) => Ok(ccu::SLICE_BYTES),
            (true, false) => self.length(transfer.length, ccu::MAX_SLICE_TRANSFER_BYTES),
            (true, true) => self.length(transfer.length, ccu::MAX_TRANSFER_BYTES),
        }
    }

    #[inline(always)]
    fn length(&self, register: ccu::Xn, max: u64) -> Verdict<u64> {
        match self.xn(register)? {
            len if (1..=max).contains(&len) => Ok(len),
            len => Err(refuse(
                status::LOCAL_LENGTH,
                format_args!("the length is {len}, but must be from 1 to {max}"),
            )),
        }
    }

    fn fold(&self, reduce: &ccu::Reduce, shift: &Shift) -> Verdict<Fold> {
        let (dtype, output) = reduce.types().map_err(unsupported)?;
        if matches!(dtype, DataType::Hif8 | DataType::F8E4M3 | DataType::F8E5M2) {
            return Err(unsupported(format_args!(
                "sums of {dtype} are not supported"
            )));
        }
        let mut fold = Fold {
            reduction: Reduction {
                dtype,
                op: reduce.op,
            },
            output,
            slices: reduce.slices,
            sources: reduce.sources.into(),
            len: self.length(reduce.length, ccu::SLICE_BYTES)?,
        };
        if fold.sources > fold.slices.len() {
            return Err(unsupported(format_args!(
                "it has {} sources, but at most 8",
                fold.sources
            )));
        }
        if !fold.len.is_multiple_of(dtype.size()) {
            let why = format_args!("the length {} is not whole {dtype} elements", fold.len);
            return Err(refuse(status::LOCAL_LENGTH, why));
        }
        let used = fold
            .sources
            .max(fold.output_len().div_ceil(ccu::SLICE_BYTES) as usize);
        for slice in &mut fold.slices[..used] {
            *slice = shift.slice(*slice)?;
        }
        Ok(fold)
    }
}

//! Instructions to and from their sixteen halfwords.
//!
//! Halfword 0 is the header, and operands follow it, the destination first. Those that run
//! asynchronously have their options in halfword 11, and their flags in the last four.

use super::instruction::*;
use super::{INSTRUCTION_BYTES, layout};
use crate::word::fit;
use crate::{DecodeError, EncodeError, ReduceOp};

const LOAD: u16 = 0;
const CONTROL: u16 = 1;
const MOVE: u16 = 2;
const REDUCE: u16 = 3;
const OPTIONS: usize = 11;

type End = fn(&mut Reader) -> Place;

const MEMORY: End = |reader| Place::Memory(reader.memory());
const PEER_MEMORY: End = |reader| Place::PeerMemory(reader.memory());
const SLICE: End = |reader| Place::Slice(Slice(reader.next()));
const PEER_SLICE: End = |reader| Place::PeerSlice(Slice(reader.next()));

/// The source and the destination of each transfer, by its code.
const ENDS: [(End, End); 11] = [
    (MEMORY, SLICE),
    (PEER_MEMORY, SLICE),
    (SLICE, MEMORY),
    (SLICE, PEER_MEMORY),
    (PEER_SLICE, MEMORY),
    (SLICE, SLICE),
    (PEER_SLICE, SLICE),
    (SLICE, PEER_SLICE),
    (PEER_MEMORY, MEMORY),
    (MEMORY, PEER_MEMORY),
    (MEMORY, MEMORY),
];
const INTO_PEER_SLICE: u16 = 7;
const COMBINING: [u16; 2] = [8, 9];

impl Instruction {
    /// The vendor's name, such as `TransRmtMemToLocMS`.
    pub fn name(&self) -> &'static str {
        let known = |(r#type, code)| layout::identify(layout::header(r#type, code));
        self.opcode().map_or(&layout::UNKNOWN, known).name()
    }

    /// The type and the code.
    fn opcode(&self) -> Result<(u16, u16), EncodeError> {
        Ok(match self {
            Self::ArgumentToGsa { .. } => (LOAD, 0),
            Self::ArgumentToXn { .. } => (LOAD, 1),
            Self::ValueToGsa { .. } => (LOAD, 2),
            Self::ValueToXn { .. } => (LOAD, 3),
            Self::AddGsaXn { .. } => (LOAD, 4),
            Self::AddGsa { .. } => (LOAD, 5),
            Self::AddXn { .. } => (LOAD, 6),
            Self::Loop { .. } => (CONTROL, 0),
            Self::LoopGroup { .. } => (CONTROL, 1),
            Self::SetFlags { .. } => (CONTROL, 2),
            Self::ClearFlags { .. } => (CONTROL, 4),
            Self::Jump { .. } => (CONTROL, 5),
            Self::Transfer(transfer) => match (transfer.from, transfer.to) {
                (Place::Memory(_), Place::Slice(_)) => (MOVE, 0),
                (Place::PeerMemory(_), Place::Slice(_)) => (MOVE, 1),
                (Place::Slice(_), Place::Memory(_)) => (MOVE, 2),
                (Place::Slice(_), Place::PeerMemory(_)) => (MOVE, 3),
                (Place::PeerSlice(_), Place::Memory(_)) => (MOVE, 4),
                (Place::Slice(_), Place::Slice(_)) => (MOVE, 5),
                (Place::PeerSlice(_), Place::Slice(_)) => (MOVE, 6),
                (Place::Slice(_), Place::PeerSlice(_)) => (MOVE, 7),
                (Place::PeerMemory(_), Place::Memory(_)) => (MOVE, 8),
                (Place::Memory(_), Place::PeerMemory(_)) => (MOVE, 9),
                (Place::Memory(_), Place::Memory(_)) => (MOVE, 10),
                (Place::Memory(_), _) => {
                    return Err(lacks("transfer from memory to a peer's slices"));
                }
                _ => return Err(lacks("transfer with both ends at the peer")),
            },
            Self::SyncFlags { .. } => (MOVE, 11),
            Self::SyncGsa { .. } => (MOVE, 12),
            Self::SyncXn { .. } => (MOVE, 13),
            Self::Reduce(reduce) => match reduce.op {
                ReduceOp::Sum => (REDUCE, 0),
                ReduceOp::Max => (REDUCE, 1),
                ReduceOp::Min => (REDUCE, 2),
                ReduceOp::Prod => return Err(lacks("product in its CCU")),
            },
        })
    }

    /// The bytes in memory order.
    pub fn encode(&self) -> Result<[u8; INSTRUCTION_BYTES], EncodeError> {
        let (r#type, code) = self.opcode()?;
        let mut writer = Writer::default();
        let out = writer.put([layout::header(r#type, code)]);
        match *self {
            Self::ArgumentToGsa { to, argument } => out.put([to.0, argument]),
            Self::ArgumentToXn { to, argument } => out.put([to.0, argument]),
            Self::ValueToGsa { to, value } => out.put([to.0]).value(value),
            Self::ValueToXn { to, value, secret } => out.put([to.0]).value(value).put([secret]),
            Self::AddGsaXn { to, a, b } => out.put([to.0, a.0, b.0]),
            Self::AddGsa { to, a, b } => out.put([to.0, a.0, b.0]),
            Self::AddXn { to, a, b } => out.put([to.0, a.0, b.0]),
            Self::Loop { first, last, word } => out.put([first, last, word.0]),
            Self::LoopGroup {
                loops,
                parallel,
                offsets,
                high_performance,
            } => out.put([loops, parallel.0, offsets.0, high_performance.into()]),
            Self::SetFlags { wait, set: flags } | Self::ClearFlags { wait, clear: flags } => {
                out.put([wait.clears.into()]).flags(flags).flags(wait.flags)
            }
            Self::Jump {
                target,
                condition,
                unless,
            } => out.put([target.0, condition.0]).value(unless),
            Self::Transfer(transfer) => out.transfer(code, &transfer)?,
            Self::SyncFlags {
                to,
                from,
                channel,
                wait,
                set,
            } => out.put([to]).flags(from).put([channel]).tail(0, wait, set),
            Self::SyncGsa {
                to: Gsa(to),
                from: Gsa(from),
                channel,
                set_at_peer,
                wait,
                set,
            }
            | Self::SyncXn {
                to: Xn(to),
                from: Xn(from),
                channel,
                set_at_peer,
                wait,
                set,
            } => out
                .put([to, from, 0, channel])
                .flags(set_at_peer)
                .tail(0, wait, set),
            Self::Reduce(reduce) => out.reduce(&reduce)?,
        };
        Ok(zerocopy::transmute!(writer.halves.map(u16::to_le)))
    }

    /// Reads bytes in memory order. Only an unknown opcode is refused, and reserved bits are dropped.
    pub fn decode(bytes: &[u8; INSTRUCTION_BYTES]) -> Result<Self, DecodeError> {
        let halves: [u16; 16] = zerocopy::transmute!(*bytes);
        let halves = halves.map(u16::from_le);
        let r = &mut Reader { halves, at: 1 };
        let (r#type, code, options) = (halves[0] >> 11, halves[0] & 0x7ff, halves[OPTIONS]);
        let mut tail = Reader {
            halves,
            at: OPTIONS,
        };
        let (wait, set) = tail.wait_and_flags();
        // Fields are read in the order in which they are written here.
        Ok(match (r#type, code) {
            (LOAD, 0) => Self::ArgumentToGsa {
                to: r.gsa(),
                argument: r.next(),
            },
            (LOAD, 1) => Self::ArgumentToXn {
                to: r.xn(),
                argument: r.next(),
            },
            (LOAD, 2) => Self::ValueToGsa {
                to: r.gsa(),
                value: r.value(),
            },
            (LOAD, 3) => Self::ValueToXn {
                to: r.xn(),
                value: r.value(),
                secret: r.next(),
            },
            (LOAD, 4) => Self::AddGsaXn {
                to: r.gsa(),
                a: r.gsa(),
                b: r.xn(),
            },
            (LOAD, 5) => Self::AddGsa {
                to: r.gsa(),
                a: r.gsa(),
                b: r.gsa(),
            },
            (LOAD, 6) => Self::AddXn {
                to: r.xn(),
                a: r.xn(),
                b: r.xn(),
            },
            (CONTROL, 0) => Self::Loop {
                first: r.next(),
                last: r.next(),
                word: r.xn(),
            },
            (CONTROL, 1) => Self::LoopGroup {
                loops: r.next(),
                parallel: r.xn(),
                offsets: r.xn(),
                high_performance: r.next() & 1 != 0,
            },
            (CONTROL, 2) => {
                let (wait, set) = r.wait_and_flags();
                Self::SetFlags { wait, set }
            }
            (CONTROL, 4) => {
                let (wait, clear) = r.wait_and_flags();
                Self::ClearFlags { wait, clear }
            }
            (CONTROL, 5) => Self::Jump {
                target: r.xn(),
                condition: r.xn(),
                unless: r.value(),
            },
            (MOVE, 0..=10) => {
                let (from, to) = ENDS[usize::from(code)];
                let (to, from) = (to(r), from(r));
                let mut transfer = Transfer::new(from, to, r.xn(), r.next(), set);
                (transfer.wait, transfer.has_length) = (wait, options & 2 != 0);
                if code == INTO_PEER_SLICE {
                    transfer.set_at_peer = r.flags();
                } else if COMBINING.contains(&code) {
                    let [udf_type, codes] = r.next().to_le_bytes();
                    transfer.combine = Combine {
                        enabled: options & 4 != 0,
                        type_code: codes & 0xf,
                        op_code: codes >> 4,
                        udf_type,
                    };
                }
                Self::Transfer(transfer)
            }
            (MOVE, 11) => Self::SyncFlags {
                to: r.next(),
                from: r.flags(),
                channel: r.next(),
                wait,
                set,
            },
            (MOVE, 12 | 13) => {
                let [to, from, _, channel] = core::array::from_fn(|_| r.next());
                let set_at_peer = r.flags();
                match code {
                    12 => Self::SyncGsa {
                        to: Gsa(to),
                        from: Gsa(from),
                        channel,
                        set_at_peer,
                        wait,
                        set,
                    },
                    _ => Self::SyncXn {
                        to: Xn(to),
                        from: Xn(from),
                        channel,
                        set_at_peer,
                        wait,
                        set,
                    },
                }
            }
            (REDUCE, 0..=2) => Self::Reduce(Reduce {
                op: [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min][usize::from(code)],
                slices: core::array::from_fn(|_| Slice(r.next())),
                length: r.xn(),
                sources: (options >> 1 & 7) as u8 + 2,
                cast_code: if code == 0 {
                    (options >> 4 & 3) as u8
                } else {
                    0
                },
                type_code: (options >> 11) as u8,
                wait,
                set,
            }),
            _ => return Err(DecodeError::Instruction { r#type, code }),
        })
    }
}

const fn lacks(feature: &'static str) -> EncodeError {
    let chip = crate::Chip::Ascend950;
    EncodeError::Unsupported { chip, feature }
}

struct Reader {
    halves: [u16; 16],
    at: usize,
}

impl Reader {
    fn next(&mut self) -> u16 {
        self.at += 1;
        self.halves[self.at - 1]
    }

    fn xn(&mut self) -> Xn {
        Xn(self.next())
    }

    fn gsa(&mut self) -> Gsa {
        Gsa(self.next())
    }

    fn value(&mut self) -> u64 {
        (0..4)
            .map(|half| u64::from(self.next()) << (16 * half))
            .sum()
    }

    fn memory(&mut self) -> Memory {
        let (addr, token) = (self.gsa(), self.xn());
        Memory { addr, token }
    }

    fn flags(&mut self) -> Flags {
        let (cke, mask) = (self.next(), self.next());
        Flags { cke, mask }
    }

    /// The options, the flags to change and the flags to wait for.
    fn wait_and_flags(&mut self) -> (Wait, Flags) {
        let (clears, changed, flags) = (self.next() & 1 != 0, self.flags(), self.flags());
        (Wait { flags, clears }, changed)
    }
}

#[derive(Default)]
struct Writer {
    halves: [u16; 16],
    at: usize,
}

impl Writer {
    fn put<const N: usize>(&mut self, halves: [u16; N]) -> &mut Self {
        self.halves[self.at..][..N].copy_from_slice(&halves);
        self.at += N;
        self
    }

    fn value(&mut self, value: u64) -> &mut Self {
        self.put([0, 16, 32, 48].map(|shift| (value >> shift) as u16))
    }

    fn flags(&mut self, flags: Flags) -> &mut Self {
        self.put([flags.cke, flags.mask])
    }

    fn place(&mut self, place: Place) -> &mut Self {
        match place {
            Place::Memory(memory) | Place::PeerMemory(memory) => {
                self.put([memory.addr.0, memory.token.0])
            }
            Place::Slice(slice) | Place::PeerSlice(slice) => self.put([slice.0]),
        }
    }

    fn tail(&mut self, options: u16, wait: Wait, set: Flags) -> &mut Self {
        self.at = OPTIONS;
        self.put([options | u16::from(wait.clears)]);
        self.flags(set).flags(wait.flags)
    }

    fn transfer(&mut self, code: u16, transfer: &Transfer) -> Result<&mut Self, EncodeError> {
        let combine = transfer.combine;
        self.place(transfer.to).place(transfer.from);
        self.put([transfer.length.0, transfer.channel]);
        if code == INTO_PEER_SLICE {
            self.flags(transfer.set_at_peer);
        } else if transfer.set_at_peer != Flags::default() {
            return Err(lacks(
                "transfer that sets a peer's flags, but into its slices",
            ));
        }
        if COMBINING.contains(&code) {
            let type_code = fit("reduce type code", combine.type_code, 0xfu8)?;
            let op_code = fit("reduce operator code", combine.op_code, 0xfu8)?;
            self.put([u16::from_le_bytes([
                combine.udf_type,
                op_code << 4 | type_code,
            ])]);
        } else if combine != Combine::default() {
            return Err(lacks(
                "transfer that reduces, but between its memory and a peer's",
            ));
        }
        let options = u16::from(transfer.has_length) << 1 | u16::from(combine.enabled) << 2;
        Ok(self.tail(options, transfer.wait, transfer.set))
    }

    fn reduce(&mut self, reduce: &Reduce) -> Result<&mut Self, EncodeError> {
        if !(2..=9).contains(&reduce.sources) {
            return Err(super::arithmetic::bad_sources(reduce.sources.into()));
        }
        if reduce.op != ReduceOp::Sum && reduce.cast_code != 0 {
            return Err(lacks("maximum or minimum that converts"));
        }
        let options = u16::from(reduce.sources - 2) << 1
            | fit("cast code", reduce.cast_code, 3u16)? << 4
            | fit("data type code", reduce.type_code, 0x1fu16)? << 11;
        self.put(reduce.slices.map(|slice| slice.0));
        Ok(self
            .put([reduce.length.0])
            .tail(options, reduce.wait, reduce.set))
    }
}

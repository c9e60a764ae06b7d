//! The disassembler.

use core::fmt::{self, Display, Formatter};

use super::INSTRUCTION_BYTES;
use super::instruction::*;

/// One line of text for any bytes. A value that is marked as a token is left out.
pub fn disassemble(bytes: &[u8; INSTRUCTION_BYTES]) -> impl Display + use<> {
    let (decoded, header) = (
        Instruction::decode(bytes),
        u16::from_le_bytes([bytes[0], bytes[1]]),
    );
    fmt::from_fn(move |f| match decoded {
        Ok(instruction) => instruction.fmt(f),
        Err(_) => write!(f, "unknown {header:#06x}"),
    })
}

impl Display for Xn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "xn{}", self.0)
    }
}

impl Display for Gsa {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "gsa{}", self.0)
    }
}

impl Display for Slice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "ms{}.{}", self.die(), self.index())
    }
}

impl Display for Flags {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "cke{}:{:#x}", self.cke, self.mask)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(memory) => write!(f, "[{} token {}]", memory.addr, memory.token),
            Self::Slice(slice) => slice.fmt(f),
            Self::PeerMemory(memory) => write!(f, "peer {}", Self::Memory(*memory)),
            Self::PeerSlice(slice) => write!(f, "peer {slice}"),
        }
    }
}

/// The vendor's name, then operands with commas between them.
impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        let mut line = Line { f, separator: " " };
        macro_rules! part {
            ($($text:tt)+) => { line.part(format_args!($($text)+))? };
        }
        let none = Flags::default();
        let (mut at_peer, mut last) = (none, ("set", none));
        match *self {
            Self::ArgumentToGsa { to, argument } => part!("{to} = arg{argument}"),
            Self::ArgumentToXn { to, argument } => part!("{to} = arg{argument}"),
            Self::ValueToGsa { to, value } => part!("{to} = {value:#x}"),
            Self::ValueToXn {
                to,
                value,
                secret: 0,
            } => part!("{to} = {value:#x}"),
            Self::ValueToXn { to, .. } => part!("{to} = <token>"),
            Self::AddGsaXn { to, a, b } => part!("{to} = {a} + {b}"),
            Self::AddGsa { to, a, b } => part!("{to} = {a} + {b}"),
            Self::AddXn { to, a, b } => part!("{to} = {a} + {b}"),
            Self::Loop { first, last, word } => part!("{first}..={last}, by {word}"),
            Self::LoopGroup {
                loops,
                parallel,
                offsets,
                ..
            } => {
                part!("loops at {loops}, parallel {parallel}, offsets {offsets}");
            }
            Self::SetFlags { set, .. } => last.1 = set,
            Self::ClearFlags { clear, .. } => last = ("clear", clear),
            Self::Jump {
                target,
                condition,
                unless,
            } => part!("to {target} if {condition} != {unless:#x}"),
            Self::Transfer(transfer) => {
                part!("{} <- {}", transfer.to, transfer.from);
                match transfer.has_length {
                    true => part!("len {}", transfer.length),
                    false => part!("len 4096"),
                }
                part!("channel {}", transfer.channel);
                match transfer.combine.reduction() {
                    Ok(None) => {}
                    Ok(Some(reduction)) => part!("{reduction}"),
                    Err(_) => part!("unknown reduce"),
                }
                (at_peer, last.1) = (transfer.set_at_peer, transfer.set);
            }
            Self::SyncFlags {
                to,
                from,
                channel,
                set,
                ..
            } => {
                part!("peer cke{to} <- {from}, channel {channel}");
                last.1 = set;
            }
            Self::SyncGsa {
                to,
                from,
                channel,
                set_at_peer,
                set,
                ..
            } => {
                part!("peer {to} <- {from}, channel {channel}");
                (at_peer, last.1) = (set_at_peer, set);
            }
            Self::SyncXn {
                to,
                from,
                channel,
                set_at_peer,
                set,
                ..
            } => {
                part!("peer {to} <- {from}, channel {channel}");
                (at_peer, last.1) = (set_at_peer, set);
            }
            Self::Reduce(reduce) => {
                for slice in reduce.slices.iter().take(reduce.sources.into()) {
                    part!("{slice}");
                }
                part!("len {}", reduce.length);
                match reduce.types() {
                    Ok((input, output)) if input == output => part!("{input}"),
                    Ok((input, output)) => part!("{input} to {output}"),
                    Err(_) => part!("unknown type"),
                }
                last.1 = reduce.set;
            }
        }
        let wait = self.wait();
        let waiting = (if wait.clears { "take" } else { "wait" }, wait.flags);
        for (verb, flags) in [waiting, ("set peer", at_peer), last] {
            if flags.mask != 0 {
                part!("{verb} {flags}");
            }
        }
        Ok(())
    }
}

struct Line<'a, 'f> {
    f: &'a mut Formatter<'f>,
    separator: &'static str,
}

impl Line<'_, '_> {
    fn part(&mut self, text: fmt::Arguments<'_>) -> fmt::Result {
        let separator = core::mem::replace(&mut self.separator, ", ");
        write!(self.f, "{separator}{text}")
    }
}

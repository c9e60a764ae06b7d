//! One-sided requests.

use core::fmt;

use super::layout::*;
use super::{MAX_INLINE_BYTES, MAX_WQE_BYTES, REDUCE_CODES, opcode};
use crate::reduce::check_elements;
use crate::word::fit;
use crate::{DecodeError, EncodeError, Reduction, SLOT_BYTES, Slot};

/// The `rmt_jetty_type` of a single jetty.
const JETTY: u8 = 1;

/// A request in a jetty's ring. Its `Debug` hides token values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wqe {
    /// Its order among the jetty's other requests.
    pub order: Order,
    /// Whether success, too, writes a completion.
    pub cqe: bool,
    /// True on the ring's first lap, false on the second, and so on. Drivers differ, so a model
    /// should not test it.
    pub owner: bool,
    /// In a direct request, the producer index after it. In the ring, 0.
    pub direct_pi: u16,
    /// The transport path, 24 bits.
    pub tpn: u32,
    /// The peer, in network order.
    pub eid: [u8; 16],
    /// Where on the peer to write or read.
    pub remote: Remote,
    /// Combines the data with what its destination holds. `None` overwrites.
    pub reduce: Option<Reduction>,
    /// What to do.
    pub op: Op,
}

/// What a request waits for. Without these flags, the requests of a jetty run in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    /// When it takes effect.
    pub placement: Placement,
    /// Whether its completion waits for all earlier requests.
    pub completion: bool,
    /// Whether its start waits for all earlier reads.
    pub fence: bool,
}

impl Order {
    /// Behind everything earlier: for a lone request, or the last of a batch.
    pub const STRONG: Self = Self {
        placement: Placement::Strong,
        completion: true,
        fence: true,
    };
}

/// When a request takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At any time, even after a later strong one.
    Unordered = 0,
    /// At any time before the next strong one.
    Relaxed = 1,
    /// After all earlier relaxed and strong ones.
    Strong = 2,
}

/// An address on the peer, with the token of the segment that holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Remote {
    /// In the peer's address space.
    pub addr: u64,
    /// 20 bits: the vendor API's token id without its low byte.
    pub token_id: u32,
    /// A secret.
    pub token_value: u32,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("addr", &format_args!("{:#x}", self.addr))
            .field("token_id", &self.token_id)
            .finish_non_exhaustive()
    }
}

/// A range of local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// Its start.
    pub addr: u64,
    /// Bytes, up to [`MAX_WQE_BYTES`].
    pub len: u32,
    /// The segment that holds it.
    pub token_id: u32,
}

/// A store of 8 bytes on the peer, which follows a write's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notify {
    /// A notify register, as a rule.
    pub remote: Remote,
    /// 1 for a plain notify, a mask for a counting one.
    pub data: u64,
}

/// What a request does. One without an [`Sge`] moves no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Nothing.
    Nop,
    /// From the local range to the peer.
    Write(Option<Sge>),
    /// From the peer to the local range.
    Read(Option<Sge>),
    /// From the request itself to the peer.
    WriteInline {
        /// Little-endian words. Bytes past `len` are carried, but not stored.
        data: [u64; 2],
        /// Bytes, up to [`MAX_INLINE_BYTES`].
        len: u8,
    },
    /// A write, and then a notify. Takes two blocks.
    WriteNotify(Option<Sge>, Notify),
}

/// How many blocks, from 0 to 3, follow a request's first. It holds for those, too, that
/// [`Wqe::decode`] refuses for their many ranges or long inline data.
#[inline]
pub fn extra_blocks(first: &Slot) -> u8 {
    let control = Control::read(first);
    let header_bytes = match control.opcode() {
        opcode::NOP => return 0,
        opcode::WRITE_NOTIFY => 80,
        _ => 48,
    };
    let payload_bytes = match control.inline_en() {
        true => usize::from(control.inline_len()),
        false => 16 * usize::from(Path::read(first).sge_num()),
    };
    ((header_bytes + payload_bytes - 1) / SLOT_BYTES).min(3) as u8
}

impl Wqe {
    /// How many blocks of the ring it takes: 1 or 2.
    #[inline]
    pub const fn blocks(&self) -> usize {
        match self.op {
            Op::WriteNotify(..) => 2,
            _ => 1,
        }
    }

    /// Its bytes, in the first [`blocks`](Self::blocks) slots.
    ///
    /// Lengths and alignment are not checked: those are the chip's to refuse.
    #[inline]
    pub fn encode(&self) -> Result<[Slot; 2], EncodeError> {
        let mut blocks = [Slot::default(); 2];
        let words = blocks.as_flattened_mut();
        let mut control = Control::ZERO
            .with_sqe_bb_idx(self.direct_pi)
            .with_place_order(self.order.placement as u8)
            .with_comp_order(self.order.completion)
            .with_fence(self.order.fence)
            .with_se(true)
            .with_cqe(self.cqe)
            .with_udf_flag(self.reduce.is_some())
            .with_token_en(true)
            .with_rmt_jetty_type(JETTY)
            .with_owner(self.owner);
        let (opcode, has_payload) = match self.op {
            Op::Nop => (opcode::NOP, false),
            Op::Write(sge) => (opcode::WRITE, write_sge(sge, words)),
            Op::Read(sge) => (opcode::READ, write_sge(sge, words)),
            Op::WriteInline { data, len } => {
                control = control.with_inline_en(true).with_inline_len(len.into());
                write_inline(data, len, words)?;
                (opcode::WRITE, true)
            }
            Op::WriteNotify(sge, notify) => {
                write_notify(notify, words)?;
                let has_payload = write_sge(sge, &mut words[NOTIFY_WORDS..]);
                (opcode::WRITE_NOTIFY, has_payload)
            }
        };
        control.with_opcode(opcode).write(words);

        let Remote {
            addr,
            token_id,
            token_value,
        } = self.remote;
        Path::ZERO
            .with_tpn(fit("tpn", self.tpn, Path::FULL.tpn())?)
            .with_sge_num(has_payload.into())
            .with_rmt_token_id(fit("remote token id", token_id, Path::FULL.rmt_token_id())?)
            .write(words);
        let eid = u128::from_be_bytes(self.eid);
        EidLow::ZERO.with_rmt_eid_low(eid as u64).write(words);
        EidHigh::ZERO
            .with_rmt_eid_high((eid >> 64) as u64)
            .write(words);
        TokenValue::ZERO
            .with_rmt_token_value(token_value)
            .write(words);
        RemoteAddr::ZERO.with_rmt_addr(addr).write(words);
        if let Some(reduction) = self.reduce {
            let (type_code, op_code) = REDUCE_CODES.encode(reduction)?;
            Function::ZERO
                .with_reduce_type(type_code)
                .with_reduce_op(op_code)
                .write(words);
        }
        Ok(blocks)
    }

    /// Reads a request. The second slot counts only if [`extra_blocks`] says that it belongs.
    ///
    /// [`Status::of_refusal`](super::Status::of_refusal) turns an error into a completion's status.
    #[inline]
    pub fn decode(blocks: &[Slot; 2]) -> Result<Self, DecodeError> {
        let words = blocks.as_flattened();
        let (control, path) = (Control::read(words), Path::read(words));
        let op = read_op(words)?;
        if op != Op::Nop && !control.token_en() {
            return Err(DecodeError::NoToken);
        }
        DecodeError::unless_within("place_order", control.place_order(), 0, 2)?;
        let placement = match control.place_order() {
            0 => Placement::Unordered,
            1 => Placement::Relaxed,
            _ => Placement::Strong,
        };
        let addr = RemoteAddr::read(words).rmt_addr();
        let reduce = match control.udf_flag() {
            true => Some(read_reduction(words, op, addr)?),
            false => None,
        };
        Ok(Self {
            order: Order {
                placement,
                completion: control.comp_order(),
                fence: control.fence(),
            },
            cqe: control.cqe(),
            owner: control.owner(),
            direct_pi: control.sqe_bb_idx(),
            tpn: path.tpn(),
            eid: read_eid(words),
            remote: Remote {
                addr,
                token_id: path.rmt_token_id(),
                token_value: TokenValue::read(words).rmt_token_value(),
            },
            reduce,
            op,
        })
    }
}

/// How far a notify pushes the SGE back.
const NOTIFY_WORDS: usize = (NotifySgeLength::TABLE.bit_offset - SgeLength::TABLE.bit_offset) / 64;

/// Returns whether there was one.
#[inline]
fn write_sge(sge: Option<Sge>, words: &mut [u64]) -> bool {
    if let Some(sge) = sge {
        SgeLength::ZERO
            .with_length(sge.len)
            .with_local_token_id(sge.token_id)
            .write(words);
        SgeAddr::ZERO.with_local_addr(sge.addr).write(words);
    }
    sge.is_some()
}

#[inline]
fn write_inline(data: [u64; 2], len: u8, words: &mut [u64]) -> Result<(), EncodeError> {
    if len > MAX_INLINE_BYTES {
        return Err(EncodeError::Invalid {
            field: "inline length",
            value: len.into(),
            expected: "at most 16",
        });
    }
    Inline0::ZERO.with_inline_data0(data[0]).write(words);
    Inline1::ZERO.with_inline_data1(data[1]).write(words);
    Ok(())
}

#[inline]
fn write_notify(Notify { remote, data }: Notify, words: &mut [u64]) -> Result<(), EncodeError> {
    let max_id = NotifyToken::FULL.notify_token_id();
    NotifyToken::ZERO
        .with_notify_token_id(fit("notify token id", remote.token_id, max_id)?)
        .with_notify_token_value(remote.token_value)
        .write(words);
    NotifyAddr::ZERO.with_notify_addr(remote.addr).write(words);
    NotifyData::ZERO.with_notify_data(data).write(words);
    Ok(())
}

#[inline]
fn read_op(words: &[u64]) -> Result<Op, DecodeError> {
    let control = Control::read(words);
    let sge_after = |skipped_words: usize| {
        DecodeError::unless_zero("inline_en outside a plain write", control.inline_en())?;
        read_sge(Path::read(words).sge_num(), &words[skipped_words..])
    };
    Ok(match control.opcode() {
        opcode::NOP => Op::Nop,
        opcode::WRITE if control.inline_en() => {
            let len = control.inline_len();
            DecodeError::unless_within("inline_len", len, 0, MAX_INLINE_BYTES.into())?;
            Op::WriteInline {
                data: [
                    Inline0::read(words).inline_data0(),
                    Inline1::read(words).inline_data1(),
                ],
                len: len as u8,
            }
        }
        opcode::WRITE => Op::Write(sge_after(0)?),
        opcode::READ => Op::Read(sge_after(0)?),
        opcode::WRITE_NOTIFY => Op::WriteNotify(sge_after(NOTIFY_WORDS)?, read_notify(words)),
        other => return Err(DecodeError::Opcode(other)),
    })
}

#[inline]
fn read_sge(count: u8, words: &[u64]) -> Result<Option<Sge>, DecodeError> {
    DecodeError::unless_within("sge_num", count, 0, 1)?;
    if count == 0 {
        return Ok(None);
    }
    let (len, max) = (SgeLength::read(words).length(), MAX_WQE_BYTES);
    if len > max {
        return Err(DecodeError::TooLong { len, max });
    }
    Ok(Some(Sge {
        addr: SgeAddr::read(words).local_addr(),
        len,
        token_id: SgeLength::read(words).local_token_id(),
    }))
}

#[inline]
fn read_notify(words: &[u64]) -> Notify {
    let token = NotifyToken::read(words);
    Notify {
        remote: Remote {
            addr: NotifyAddr::read(words).notify_addr(),
            token_id: token.notify_token_id(),
            token_value: token.notify_token_value(),
        },
        data: NotifyData::read(words).notify_data(),
    }
}

#[inline]
fn read_reduction(words: &[u64], op: Op, remote_addr: u64) -> Result<Reduction, DecodeError> {
    let function = Function::read(words);
    DecodeError::unless_zero("udf_type", function.udf_type())?;
    let reduction = REDUCE_CODES.decode(function.reduce_type(), function.reduce_op())?;
    let (local_addr, len) = match op {
        Op::Nop => {
            let field = "udf_flag of a no-op";
            return Err(DecodeError::Unmodelled { field, value: 1 });
        }
        Op::WriteInline { len, .. } => (0, len.into()),
        Op::Write(sge) | Op::Read(sge) | Op::WriteNotify(sge, _) => {
            sge.map_or((0, 0), |sge| (sge.addr, sge.len))
        }
    };
    let addrs = [("local_addr", local_addr), ("rmt_addr", remote_addr)];
    check_elements(reduction.dtype, addrs, len)?;
    Ok(reduction)
}

#[inline]
fn read_eid(words: &[u64]) -> [u8; 16] {
    let (high, low) = (
        EidHigh::read(words).rmt_eid_high(),
        EidLow::read(words).rmt_eid_low(),
    );
    (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
}

//! One-sided requests.

use super::layout::*;
use super::{MAX_WQE_BYTES, REDUCE_CODES, opcode};
use crate::reduce::check_elements;
use crate::{DecodeError, EncodeError, Reduction, Slot};

const ATOMIC_WRITE_BYTES: u32 = 4;
const ATOMIC_WRITE_ALIGN: u8 = 8;

/// A request in a queue pair's ring. The connection decides the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wqe {
    /// True on the ring's first lap, false on the second, and so on.
    pub owner: bool,
    /// Whether success, too, writes a completion.
    pub cqe: bool,
    /// Whether its start waits for all earlier reads.
    pub fence: bool,
    /// Where to write or read, in the peer's address space.
    pub remote_addr: u64,
    /// The key of the peer's region.
    pub rkey: u32,
    /// What to do.
    pub op: Op,
}

/// A range of local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// Its start.
    pub addr: u64,
    /// Bytes, up to [`MAX_WQE_BYTES`].
    pub len: u32,
    /// The key of the region that holds it.
    pub lkey: u32,
}

/// What a request does. One without an [`Sge`] moves no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// From the local range to the peer.
    Write(Option<Sge>),
    /// From the peer to the local range.
    Read(Option<Sge>),
    /// Combines the local range with the peer's, on the peer. A later write may overtake it.
    Reduce(Option<Sge>, Reduction),
    /// Stores 4 bytes at a multiple of 8 on the peer, behind all earlier reduces.
    AtomicWrite(u32),
}

impl Op {
    /// The `opcode` field, which a completion repeats.
    #[inline]
    pub const fn opcode(&self) -> u8 {
        match self {
            Self::Write(_) => opcode::WRITE,
            Self::Read(_) => opcode::READ,
            Self::Reduce(..) => opcode::REDUCE,
            Self::AtomicWrite(_) => opcode::ATOMIC_WRITE,
        }
    }
}

impl Wqe {
    /// Its bytes. Lengths and alignment are not checked: those are the chip's to refuse.
    #[inline]
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        let mut slot = Slot::default();
        let words = &mut slot;
        let payload_bytes = match self.op {
            Op::Write(sge) | Op::Read(sge) => write_sge(sge, words),
            Op::Reduce(sge, reduction) => {
                let (type_code, op_code) = REDUCE_CODES.encode(reduction)?;
                Reduce::ZERO
                    .with_reduce_type(type_code)
                    .with_reduce_op(op_code)
                    .write(words);
                write_sge(sge, words)
            }
            Op::AtomicWrite(data) => {
                AtomicData::ZERO.with_data(data).write(words);
                Some(ATOMIC_WRITE_BYTES)
            }
        };
        Control::ZERO
            .with_opcode(self.op.opcode())
            .with_owner(self.owner)
            .with_cqe(self.cqe)
            .with_fence(self.fence)
            .with_inline_en(matches!(self.op, Op::AtomicWrite(_)))
            .with_msg_len(payload_bytes.unwrap_or(0))
            .write(words);
        Ranges::ZERO
            .with_sge_num(payload_bytes.is_some().into())
            .write(words);
        RemoteKey::ZERO.with_rkey(self.rkey).write(words);
        RemoteAddr::ZERO
            .with_rmt_addr(self.remote_addr)
            .write(words);
        Ok(slot)
    }

    /// Reads a request, ignoring the last 16 bytes, which the vendor's driver never writes.
    ///
    /// [`Status::of_refusal`](super::Status::of_refusal) turns an error into a completion's status.
    #[inline]
    pub fn decode(slot: &Slot) -> Result<Self, DecodeError> {
        let control = Control::read(slot);
        let remote_addr = RemoteAddr::read(slot).rmt_addr();
        let op = match control.opcode() {
            opcode::WRITE => Op::Write(read_sge(slot)?),
            opcode::READ => Op::Read(read_sge(slot)?),
            opcode::REDUCE => {
                let (codes, sge) = (Reduce::read(slot), read_sge(slot)?);
                let reduction = REDUCE_CODES.decode(codes.reduce_type(), codes.reduce_op())?;
                let (local_addr, len) = sge.map_or((0, 0), |sge| (sge.addr, sge.len));
                let addrs = [("local_addr", local_addr), ("rmt_addr", remote_addr)];
                check_elements(reduction.dtype, addrs, len)?;
                Op::Reduce(sge, reduction)
            }
            opcode::ATOMIC_WRITE => {
                DecodeError::unless_equal("inline_en", control.inline_en(), true)?;
                check_message_length(control, ATOMIC_WRITE_BYTES)?;
                DecodeError::unless_aligned("rmt_addr", remote_addr, ATOMIC_WRITE_ALIGN)?;
                Op::AtomicWrite(AtomicData::read(slot).data())
            }
            other => return Err(DecodeError::Opcode(other)),
        };
        Ok(Self {
            owner: control.owner(),
            cqe: control.cqe(),
            fence: control.fence(),
            remote_addr,
            rkey: RemoteKey::read(slot).rkey(),
            op,
        })
    }
}

/// Returns its length.
#[inline]
fn write_sge(sge: Option<Sge>, slot: &mut Slot) -> Option<u32> {
    let sge = sge?;
    SgeLength::ZERO
        .with_length(sge.len)
        .with_lkey(sge.lkey)
        .write(slot);
    SgeAddr::ZERO.with_local_addr(sge.addr).write(slot);
    Some(sge.len)
}

#[inline]
fn read_sge(slot: &Slot) -> Result<Option<Sge>, DecodeError> {
    let (control, count) = (Control::read(slot), Ranges::read(slot).sge_num());
    DecodeError::unless_zero("inline_en outside an atomic write", control.inline_en())?;
    DecodeError::unless_within("sge_num", count, 0, 1)?;
    let sge = (count == 1).then_some(Sge {
        addr: SgeAddr::read(slot).local_addr(),
        len: SgeLength::read(slot).length(),
        lkey: SgeLength::read(slot).lkey(),
    });
    check_message_length(control, sge.map_or(0, |sge| sge.len))?;
    Ok(sge)
}

#[inline]
fn check_message_length(control: Control, len: u32) -> Result<(), DecodeError> {
    let (msg_len, max) = (control.msg_len(), MAX_WQE_BYTES);
    if msg_len != len {
        return Err(DecodeError::MessageLength { msg_len, len });
    }
    if len > max {
        return Err(DecodeError::TooLong { len, max });
    }
    Ok(())
}

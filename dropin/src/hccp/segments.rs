//! Memory that is registered for UB, or imported from a peer.

use jumar::hal::{Access, Span};
use jumar::tables::ccu::Token;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Hccp, check_unused, registrable, remote_access};
use crate::abi::Ptr;
use crate::abi::bits::import_seg_flag::MAPPING;
use crate::abi::bits::reg_seg_flag::{ACCESS, TOKEN_ID_VALID, TOKEN_POLICY};
use crate::abi::constants::*;
use crate::abi::ub::{HccpTokenId, MemRegInfo, MrImportInfoT, MrRegInfoT};
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Result, one_of, refuse};
use crate::runtime::memory::PAGE;

const KEY_MAGIC: [u8; 12] = *b"jumar-memory";
/// A descriptor's token id is 20 bits wide, and the calls give it shifted by 8.
const TOKEN_ID_MASK: u32 = (1 << 20) - 1;
pub(super) const TOKEN_ID_SHIFT: u32 = 8;

pub struct TokenId {
    pub(super) port: Handle,
}

pub struct Segment {
    pub(super) port: Handle,
    token: Handle,
    span: Span,
    /// The mock's key, of which descriptors carry a part as the token id.
    region: u32,
    token_value: u32,
}

pub struct RemoteSegment {
    pub(super) port: Handle,
    pub(super) token_id: u32,
    pub(super) token_value: u32,
}

/// What a `MemKey` holds.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Key {
    magic: [u8; 12],
    token_id: u32,
}

named!(
    TokenId = "token id",
    Segment = "registered memory",
    RemoteSegment = "imported memory"
);

impl Segment {
    pub(super) fn token_id(&self) -> u32 {
        self.region & TOKEN_ID_MASK
    }
}

impl Hccp {
    pub(super) fn is_registered(&self, device: &Device, span: Span, token: Token) -> bool {
        self.segments.values().any(|segment| {
            Token::new(segment.token_id(), segment.token_value) == token
                && device.raw.registered(segment.region) == Some(span)
        })
    }
}

/// The mock numbers each registration itself, so this number only stands for the handle.
pub fn allocate_token(
    process: &Process,
    port: Handle,
    info: Ptr<HccpTokenId>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.ports.get(port)?;
    let (info, out) = (info.out("info")?, handle.out("tokenIdHandle")?);
    let handle = hccp.token_ids.add(TokenId { port });
    info.set(HccpTokenId {
        token_id: (handle.serial() as u32 & TOKEN_ID_MASK) << TOKEN_ID_SHIFT,
    });
    out.set(handle);
    Ok(())
}

pub fn free_token(process: &Process, port: Handle, token: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.check_port(port, "token id", hccp.token_ids.get(token)?.port)?;
    let is_used = hccp.segments.values().any(|segment| segment.token == token);
    check_unused("token id", &[("registered memory", is_used)])?;
    hccp.token_ids.remove(token).map(drop)
}

pub fn register(
    process: &Process,
    port: Handle,
    info: Ptr<MrRegInfoT>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let device = hccp.ports.get(port)?.device.clone();
    let (mut both, out) = (info.read("lmemInfo")?, handle.out("lmemHandle")?);
    let (attr, flags) = (both.r#in, both.r#in.ub_flags);
    one_of(
        "tokenPolicy",
        TOKEN_POLICY.of(flags),
        &[TOKEN_POLICY_PLAIN_TEXT],
    )?;
    if attr.mem.addr % PAGE != 0 {
        refuse!(
            Invalid,
            "addr is {:#x}, but must be a multiple of {PAGE}",
            attr.mem.addr
        );
    }
    let span = registrable(process, &device, attr.mem.addr, attr.mem.size)?;
    let token = if TOKEN_ID_VALID.is_set(flags) {
        attr.ub_token_id_handle
    } else {
        Handle::NULL
    };
    if TOKEN_ID_VALID.is_set(flags) {
        hccp.check_port(port, "token id", hccp.token_ids.get(token)?.port)?;
        let mut sharers = hccp
            .segments
            .values()
            .filter(|segment| segment.token == token);
        if let Some(other) = sharers.find(|segment| segment.span.overlaps(span)) {
            refuse!(
                Invalid,
                "the {span} overlap the {} that have the same token id",
                other.span
            );
        }
    }
    let allows = |right| ACCESS.of(flags) & (right | MEM_SEG_ACCESS_LOCAL_ONLY) == right;
    let region = match remote_access(allows(MEM_SEG_ACCESS_READ), allows(MEM_SEG_ACCESS_WRITE)) {
        Some(access) => device.raw.register(span, access, attr.ub_token_value),
        // The mock has no region without rights, so this one takes a token that no peer is told.
        None => device
            .raw
            .register(span, Access::Read, !attr.ub_token_value),
    }?;
    let segment = Segment {
        port,
        token,
        span,
        region,
        token_value: attr.ub_token_value,
    };
    let key = Key {
        magic: KEY_MAGIC,
        token_id: segment.token_id(),
    };
    let handle = hccp.segments.add(segment);
    both.out = MemRegInfo::new_zeroed();
    both.out.key.value[..size_of::<Key>()].copy_from_slice(key.as_bytes());
    both.out.key.size = size_of::<Key>() as u8;
    (both.out.ub_token_id, both.out.ub_target_seg_handle) =
        (key.token_id << TOKEN_ID_SHIFT, handle.0);
    out.set(handle);
    info.write("lmemInfo", both)
}

pub fn unregister(process: &Process, port: Handle, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    let segment = hccp.segments.get(handle)?;
    hccp.check_port(port, "memory", segment.port)?
        .device
        .raw
        .deregister(segment.region)?;
    hccp.segments.remove(handle).map(drop)
}

/// Nothing is asked of the owner, so a wrong token value shows only when a request runs.
pub fn import(
    process: &Process,
    port: Handle,
    info: Ptr<MrImportInfoT>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.ports.get(port)?;
    let (mut both, out) = (info.read("rmemInfo")?, handle.out("rmemHandle")?);
    let attr = both.r#in;
    let key = attr
        .key
        .value
        .get(..attr.key.size.into())
        .and_then(|bytes| Key::read_from_bytes(bytes).ok());
    let Some(Key {
        magic: KEY_MAGIC,
        token_id,
    }) = key
    else {
        refuse!(
            Invalid,
            "the key of {} bytes is not what RaCtxLmemRegister gave",
            attr.key.size
        );
    };
    if MAPPING.is_set(attr.ub_flags) {
        refuse!(Unsupported, "the mock cannot map imported UB memory");
    }
    let handle = hccp.remote_segments.add(RemoteSegment {
        port,
        token_id,
        token_value: attr.ub_token_value,
    });
    both.out.ub_target_seg_handle = handle.0;
    out.set(handle);
    info.write("rmemInfo", both)
}

pub fn unimport(process: &Process, port: Handle, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.check_port(port, "memory", hccp.remote_segments.get(handle)?.port)?;
    hccp.remote_segments.remove(handle).map(drop)
}

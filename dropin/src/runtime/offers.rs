//! The mapped path's two ways to a peer: by key between processes, and by loan within one.

use jumar::mock::{RawDevice, RawMapping, Seat};
use jumar::{Chip, ErrorKind};

use super::contexts::Context;
use super::devices::sdid;
use crate::abi::constants::*;
use crate::abi::runtime::AclrtServerPid;
use crate::abi::{Char, Out, Ptr};
use crate::lock;
use crate::process::Process;
use crate::refusal::{Cause, Refusal, Result, one_of, refuse, within};

/// With its final zero.
const KEY_BYTES: usize = 65;
const KEY_PREFIX: &str = "jumar-";
const MAX_PIDS: u64 = 65536;

/// What a key says. Grants within the server and beyond it go to different offers of the mock, so
/// that neither kind stands in for the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    owner: u32,
    near: u32,
    /// Only the 910_93 has one.
    far: u32,
}

/// Memory or a notify that has a key.
pub struct Offer {
    pub key: Key,
    pub is_for_anyone: bool,
    raw: RawDevice,
    /// The mock's offers that are not withdrawn yet.
    open: Vec<u32>,
}

/// A peer's memory or notify, mapped on a device.
pub struct Import {
    pub key: Option<Key>,
    pub mapping: RawMapping,
    raw: RawDevice,
}

/// The mappings of one allocation or notify on this process's other devices.
#[derive(Default)]
pub struct Loans(Vec<Loan>);

struct Loan {
    borrower: usize,
    import: Import,
    lender: RawDevice,
    offer: u32,
}

fn ipc_error(error: jumar::Error) -> Refusal {
    match error.kind() {
        ErrorKind::Exhausted => error.into(),
        _ => Cause::Code(ACL_ERROR_RT_IPC_ERROR).because(error),
    }
}

fn check_mappable(chip: Chip, own: Seat, other: Seat) -> Result<()> {
    let shares_pod = chip == Chip::Ascend910_93 && own.super_pod == other.super_pod;
    if own.server != other.server && !shares_pod {
        refuse!(
            Code(ACL_ERROR_RT_LINK_TYPE_NOT_SUPPORTED),
            "a {chip} of server {} cannot map what belongs to server {}",
            own.server,
            other.server
        );
    }
    Ok(())
}

impl Key {
    /// It fills the whole buffer, so that a key which was cut short is noticed.
    fn text(self) -> String {
        let Self { owner, near, far } = self;
        let number = u128::from(owner) << 64 | u128::from(near) << 32 | u128::from(far);
        format!(
            "{KEY_PREFIX}{number:0digits$x}",
            digits = KEY_BYTES - 1 - KEY_PREFIX.len()
        )
    }

    pub fn read(key: Ptr<Char>) -> Result<Self> {
        let text = key.read_text("key", KEY_BYTES - 1)?;
        let number = text
            .strip_prefix(KEY_PREFIX)
            .and_then(|hex| u128::from_str_radix(hex, 16).ok());
        let key = number.map(|n| Self {
            owner: (n >> 64) as u32,
            near: (n >> 32) as u32,
            far: n as u32,
        });
        match key.filter(|key| key.text() == text) {
            Some(key) => Ok(key),
            None => refuse!(Invalid, "{text:?} is not a whole key of {KEY_BYTES} bytes"),
        }
    }

    /// Checks the buffer that a key will go to.
    pub fn buffer(key: Ptr<Char>, len: u64) -> Result<Out<Char>> {
        let out = key.out("key")?;
        one_of("len", len, &[KEY_BYTES as u64]).map(|()| out)
    }
}

impl Offer {
    pub fn open(
        process: &Process,
        context: &Context,
        offer: impl Fn() -> jumar::Result<u32>,
    ) -> Result<Self> {
        let (device, near) = (&context.device, offer()?);
        let key = Key {
            owner: device.index as u32,
            near,
            far: 0,
        };
        let mut made = Self {
            key,
            is_for_anyone: false,
            raw: device.raw.clone(),
            open: vec![near],
        };
        if process.chip() == Chip::Ascend910_93 {
            made.key.far = offer().inspect_err(|_| drop(made.withdraw()))?;
            made.open.push(made.key.far);
        }
        Ok(made)
    }

    /// Hands out the key, with or without a check of who brings it back.
    pub fn publish(&mut self, out: Out<Char>, is_for_anyone: bool) -> Result<()> {
        self.is_for_anyone = is_for_anyone;
        for &offer in self.open.iter().filter(|_| is_for_anyone) {
            self.raw.grant_offer_to_all(offer)?;
        }
        out.set_text(&self.key.text());
        Ok(())
    }

    pub fn grant_near(&self, pids: Ptr<i32>, count: u64) -> Result<()> {
        self.grant(self.key.near, pids, count)
    }

    pub fn grant_far(
        &self,
        process: &Process,
        servers: Ptr<AclrtServerPid>,
        count: u64,
    ) -> Result<()> {
        let pod = process.seat(self.key.owner as usize)?.super_pod;
        for server in servers.read_list("serverPids", count, MAX_PIDS)? {
            if !process
                .seats()
                .any(|seat| (seat.super_pod, sdid(seat)) == (pod, server.sdid))
            {
                refuse!(
                    Invalid,
                    "no device of this super pod has sdid {}",
                    server.sdid
                );
            }
            self.grant(self.key.far, server.pid, server.num)?;
        }
        Ok(())
    }

    fn grant(&self, offer: u32, pids: Ptr<i32>, count: u64) -> Result<()> {
        for pid in pids.read_list("pid", count, MAX_PIDS)? {
            within("a pid", pid, 1..=i32::MAX)?;
            self.raw.grant_offer(offer, pid as u32).map_err(ipc_error)?;
        }
        Ok(())
    }

    /// Fails while an importer has not closed the key.
    pub fn withdraw(&mut self) -> Result<()> {
        while let Some(&offer) = self.open.last() {
            self.raw.withdraw_offer(offer).map_err(ipc_error)?;
            self.open.pop();
        }
        Ok(())
    }
}

impl Import {
    pub fn open(
        process: &Process,
        context: &Context,
        key: Key,
        is_notify: bool,
        enables_access: bool,
    ) -> Result<Self> {
        let (device, owner) = (&context.device, key.owner as usize);
        let seat = process.seat(owner)?;
        check_mappable(process.chip(), device.seat, seat)?;
        let is_near = seat.server == device.seat.server;
        let has_access =
            enables_access || owner == device.index || lock(&context.peers).contains(&owner);
        if is_near && !has_access {
            refuse!(
                Invalid,
                "peer access is not enabled, and flags do not ask for it"
            );
        }
        if !is_near && enables_access {
            refuse!(
                Invalid,
                "the key is from another server, so flags must be 0"
            );
        }
        let offer = if is_near { key.near } else { key.far };
        let mapping = device.raw.accept_offer(offer).map_err(ipc_error)?;
        let import = Self {
            key: Some(key),
            mapping,
            raw: device.raw.clone(),
        };
        if mapping.is_notify != is_notify {
            import.release()?;
            refuse!(
                Invalid,
                "the key is {}",
                if is_notify { "memory's" } else { "a notify's" }
            );
        }
        Ok(import)
    }

    pub fn release(&self) -> Result<()> {
        Ok(self.raw.unmap(self.mapping)?)
    }
}

impl Loans {
    /// Maps what `offer` offers on the borrower's device, unless it is there already.
    pub fn lend(
        &mut self,
        lender: &Context,
        borrower: &Context,
        offer: impl FnOnce() -> jumar::Result<u32>,
    ) -> Result<RawMapping> {
        if !lock(&borrower.peers).contains(&lender.device.index) {
            let (own, peer) = (borrower.id, lender.id);
            refuse!(
                Invalid,
                "device {own} has not enabled peer access to device {peer}"
            );
        }
        let (lender, device) = (lender.device.raw.clone(), &borrower.device);
        if let Some(loan) = self.0.iter().find(|loan| loan.borrower == device.index) {
            return Ok(loan.import.mapping);
        }
        let offer = offer()?;
        let mapping = device.raw.accept_offer(offer);
        let mapping = mapping.inspect_err(|_| drop(lender.withdraw_offer(offer)))?;
        let import = Import {
            key: None,
            mapping,
            raw: device.raw.clone(),
        };
        self.0.push(Loan {
            borrower: device.index,
            import,
            lender,
            offer,
        });
        Ok(mapping)
    }

    pub fn recall(&mut self) -> Result<()> {
        while let Some(loan) = self.0.pop() {
            loan.import.release()?;
            loan.lender.withdraw_offer(loan.offer)?;
        }
        Ok(())
    }
}

pub fn enable_peer_access(process: &Process, peer: i32, flags: u32) -> Result<()> {
    let (context, index) = (process.runtime().current()?, process.index_of(peer)?);
    one_of("flags", flags, &[0])?;
    if index == context.device.index {
        refuse!(Invalid, "device {peer} is the context's own");
    }
    check_mappable(process.chip(), context.device.seat, process.seat(index)?)?;
    lock(&context.peers).insert(index);
    Ok(())
}

/// The peer is of the same server, and need not be visible.
pub fn enable_access_by_physical_id(
    process: &Process,
    id: u32,
    physical_id: u32,
    flags: u32,
) -> Result<()> {
    let context = process.runtime().current()?;
    one_of("devIdDes", id, &[context.id])?;
    one_of("flag", flags, &[0])?;
    let own = context.device.seat;
    let is_meant = |seat: Seat| (seat.server, seat.physical_id) == (own.server, physical_id);
    let found = process.seats().position(is_meant);
    let Some(index) = found.filter(|&index| index != context.device.index) else {
        refuse!(
            Invalid,
            "this server has no other device with physical id {physical_id}"
        );
    };
    lock(&context.peers).insert(index);
    Ok(())
}

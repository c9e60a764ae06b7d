//! The 950's collective communication unit, as its driver offers it.

use std::ops::Range;

use jumar_tables::ccu::{Resource, Token};

use super::{ConnectionId, DeviceAddr, Exported, Span};
use crate::Result;

/// One die of an open CCU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CcuDie {
    /// Where its resources lie in the device's address space.
    pub window: DeviceAddr,
    /// What a launch entry must carry. The backend adds it to a [`Task::Ccu`](crate::Task::Ccu).
    pub key: u32,
    /// The ids that programs may use. A resource can have gaps, and a die that is out of order
    /// has none.
    pub usable: Vec<(Resource, Range<u16>)>,
}

impl CcuDie {
    /// A die with all of a 950's resources.
    pub fn new(window: DeviceAddr, key: u32) -> Self {
        let whole = |&resource: &Resource| (resource, 0..resource.count());
        let usable = Resource::ALL.iter().map(whole).collect();
        Self {
            window,
            key,
            usable,
        }
    }
}

/// The CCU of a [`Device`](super::Device). Every method acts at once, apart from any stream.
///
/// Ids are absolute, and the caller keeps its programs apart. [`Share`](crate::ccu::Share) does
/// that. All methods but `open` need the CCU to be open.
pub trait Ccu: Send + Sync {
    /// Takes the CCU, clears all its flags, and describes its dies. The error is `InUse` while
    /// anyone, in any process, has it open.
    fn open(&self) -> Result<Vec<CcuDie>>;

    /// Gives it back, with all its channels.
    ///
    /// # Safety
    /// No launch is unfinished.
    unsafe fn close(&self) -> Result<()>;

    /// Writes whole instructions from id `first` on. They are not checked until they run.
    /// [`Task::CcuLoad`](crate::Task::CcuLoad) does the same in stream order.
    ///
    /// # Safety
    /// The caller holds these ids, and whoever launches them next vouches for this code.
    unsafe fn load(&self, die: u8, first: u16, code: &[u8]) -> Result<()>;

    /// Reads GSA, Xn or CKE registers.
    fn read_registers(&self, die: u8, file: Resource, ids: Range<u16>) -> Result<Vec<u64>>;

    /// Clears all flags of some CKE registers.
    ///
    /// # Safety
    /// The caller holds these ids.
    unsafe fn clear_flags(&self, die: u8, ckes: Range<u16>) -> Result<()>;

    /// What programs, here and on a peer with a channel, need to reach `span`. It lies in one
    /// allocation or in a die's window. One serves all allocations until the CCU is closed. A
    /// window may have its own.
    fn token(&self, span: Span) -> Result<Token>;

    /// Makes `channel` a loopback: its memory is this device's, and its registers the other die's.
    fn create_loopback(&self, die: u8, channel: u16) -> Result<()>;

    /// Makes this end of a channel, and the record that the other end needs. It takes the port and
    /// the TP of `via`, a UB connection to the peer that outlives it. With `None` the backend finds
    /// a way itself, if it can.
    fn create_channel(&self, die: u8, channel: u16, via: Option<ConnectionId>) -> Result<Exported>;

    /// Ties this end to the one that exported `remote`. It does not wait for that end.
    fn connect_channel(&self, die: u8, channel: u16, remote: &Exported) -> Result<()>;

    /// Destroys this end, or a loopback. After `Ok` nothing more comes in through it, and a
    /// mission at either end that uses it faults.
    ///
    /// # Safety
    /// The caller holds this id.
    unsafe fn destroy_channel(&self, die: u8, channel: u16) -> Result<()>;
}

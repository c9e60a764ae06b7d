//! RoCE on the 910 family: the requests in a queue pair's ring, its doorbell and its completions.

pub(crate) mod layout;

pub(crate) mod opcode {
    pub const WRITE: u8 = 3;
    pub const READ: u8 = 5;
    pub const REDUCE: u8 = 0x14;
    pub const ATOMIC_WRITE: u8 = 0x17;
}

//! UB, the 950's fabric: the requests in a jetty's ring, and their completions.

pub(crate) mod layout;

pub(crate) mod opcode {
    pub const WRITE: u8 = 3;
    pub const WRITE_NOTIFY: u8 = 5;
    pub const READ: u8 = 6;
    pub const NOP: u8 = 0x11;
}

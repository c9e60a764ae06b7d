//! What lets a die reach a peer: tokens, and the entries of its channel table.

use core::fmt;

use crate::word::{fit, words};
use crate::{EncodeError, Slot};

words! {
    TokenBits: u64 @ 0 { value: u32 = 32, id: u32 = 20, valid: bool = 1, scale: u8 = 2, __: u16 = 9 }
    Path: u64 @ 128 {
        tpn: u32 = 24, pfe: u8 = 4, first_jetty: u16 = 16, extra_jetties: u8 = 7, die: u8 = 1,
        __: u16 = 12,
    }
    WindowToken: u64 @ 180 { id: u32 = 20, value: u32 = 32, __: u16 = 12 }
    Window: u64 @ 232 { addr: u64 = 41, valid: bool = 1, __: u32 = 22 }
}

const WINDOW_SHIFT: u32 = 23;

/// The right to reach some memory. It is a secret, so `Debug` leaves its value out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Token {
    /// 20 bits.
    pub id: u32,
    /// The secret.
    pub value: u32,
    /// Whether this is a token at all.
    pub valid: bool,
    /// Loop offsets of the address beside it are shifted left by this, 2 bits.
    pub scale: u8,
}

impl Token {
    /// What a program adds to a token word to raise its `scale` by one.
    #[doc(hidden)]
    pub const SCALE_UNIT: u64 = TokenBits::ZERO.with_scale(1).0;

    /// A valid token that scales nothing.
    pub const fn new(id: u32, value: u32) -> Self {
        Self {
            id,
            value,
            valid: true,
            scale: 0,
        }
    }

    /// The register's value.
    pub fn encode(self) -> Result<u64, EncodeError> {
        let bits = TokenBits::ZERO
            .with_id(fit("token id", self.id, TokenBits::FULL.id())?)
            .with_scale(fit("token scale", self.scale, TokenBits::FULL.scale())?);
        Ok(bits.with_value(self.value).with_valid(self.valid).0)
    }

    /// Reads a register's value. Any bits make one.
    #[inline]
    pub const fn decode(word: u64) -> Self {
        let bits = TokenBits(word);
        Self {
            id: bits.id(),
            value: bits.value(),
            valid: bits.valid(),
            scale: bits.scale(),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({})", self.id)
    }
}

/// An entry of a die's channel table, which ties it to one die of one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelEntry {
    /// The peer's port, in network order.
    pub eid: [u8; 16],
    /// The route there, 24 bits.
    pub tpn: u32,
    /// The entry of the port table, 4 bits.
    pub pfe: u8,
    /// The first of the channel's jetties.
    pub first_jetty: u16,
    /// How many more there are, 7 bits.
    pub extra_jetties: u8,
    /// The die that has this entry.
    pub die: u8,
    /// The address of the window of the peer's die, a multiple of 8 MiB.
    pub window: u64,
    /// The token of that window. Its scale is not stored.
    pub token: Token,
}

impl ChannelEntry {
    /// The entry's words.
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        if self.window.trailing_zeros() < WINDOW_SHIFT {
            return Err(EncodeError::Invalid {
                field: "window address",
                value: self.window,
                expected: "a multiple of 8 MiB",
            });
        }
        let eid = u128::from_be_bytes(self.eid);
        let mut slot = [eid as u64, (eid >> 64) as u64, 0, 0, 0, 0, 0, 0];
        let jetties = Path::FULL.extra_jetties();
        Path::ZERO
            .with_tpn(fit("TP number", self.tpn, Path::FULL.tpn())?)
            .with_pfe(fit("PFE id", self.pfe, Path::FULL.pfe())?)
            .with_first_jetty(self.first_jetty)
            .with_extra_jetties(fit("extra jetties", self.extra_jetties, jetties)?)
            .with_die(fit("die", self.die, Path::FULL.die())?)
            .write(&mut slot);
        WindowToken::ZERO
            .with_id(fit("token id", self.token.id, WindowToken::FULL.id())?)
            .with_value(self.token.value)
            .write(&mut slot);
        Window::ZERO
            .with_addr(self.window >> WINDOW_SHIFT)
            .with_valid(self.token.valid)
            .write(&mut slot);
        Ok(slot)
    }

    /// Reads an entry. Any bits make one.
    #[inline]
    pub fn decode(slot: &Slot) -> Self {
        let (path, token, window) = (
            Path::read(slot),
            WindowToken::read(slot),
            Window::read(slot),
        );
        Self {
            eid: (u128::from(slot[1]) << 64 | u128::from(slot[0])).to_be_bytes(),
            tpn: path.tpn(),
            pfe: path.pfe(),
            first_jetty: path.first_jetty(),
            extra_jetties: path.extra_jetties(),
            die: path.die(),
            window: window.addr() << WINDOW_SHIFT,
            token: Token {
                valid: window.valid(),
                ..Token::new(token.id(), token.value())
            },
        }
    }
}

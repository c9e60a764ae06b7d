//! What the host and a die tell each other through the driver: sizes, ports, jetties and missions.

use super::{Resource, Token};
use crate::word::{fit, words};
use crate::{EncodeError, Slot};

words! {
    Port: u32 @ 0 { first_jetty: u16 = 16, extra_jetties: u8 = 7, first_context: u8 = 7, __: u8 = 2 }
    Doorbell: u64 @ 64 {
        pfe: u8 = 4, die: u8 = 1, is_virtual: bool = 1, has_token: bool = 1, __: u8 = 1,
        token_id: u32 = 20, token_value: u32 = 32, blocks_log2: u8 = 4,
    }
    Ring: u16 @ 188 { first_block: u16 = 12, __: u8 = 4 }
    State: u32 @ 32 { killed: bool = 1, die: u8 = 2, status: u16 = 16, __: u16 = 13 }
    Place: u64 @ 64 {
        __: u8 = 5, at: u16 = 16, end: u16 = 16, start: u16 = 16, profiling: bool = 1,
        valid: bool = 1, __: u16 = 9,
    }
}

/// The id of the first jetty that is set aside for a die.
pub const FIRST_JETTY: u16 = 1024;
/// The jetty contexts of a die.
pub const JETTIES: u16 = 128;
/// The entries of a die's port table. Die 1's are numbered behind die 0's.
pub const PORTS: u16 = 16;
/// The blocks of 64 bytes that a die's jetties share.
pub const WQE_BLOCKS: u16 = 4096;

/// Where the ring of the jetty with this context lies in the die's window.
pub const fn ring_offset(context: u16) -> u64 {
    0x100_0000 + context as u64 * (256 << 10)
}

/// The five words in which a die reports its sizes, each as the count less one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities(pub [u32; 5]);

impl Capacities {
    /// Those of a whole die.
    pub fn whole() -> Self {
        let mut words = [0, 0, 0, u32::from(JETTIES - 1) << 16, (PORTS - 1).into()];
        for &resource in Resource::ALL {
            let (word, low, _) = Self::field(resource);
            words[word] |= u32::from(resource.count() - 1) << low;
        }
        Self(words)
    }

    /// How many there are of `resource`.
    pub fn count(&self, resource: Resource) -> u32 {
        let (word, low, mask) = Self::field(resource);
        (self.0[word] >> low & mask) + 1
    }

    /// How many jetty contexts there are.
    pub fn jetties(&self) -> u32 {
        (self.0[3] >> 16) + 1
    }

    const fn field(resource: Resource) -> (usize, u32, u32) {
        match resource {
            Resource::Instruction => (0, 0, 0xffff),
            Resource::Mission => (0, 16, 0xff),
            Resource::LoopEngine => (0, 24, 0xff),
            Resource::Gsa => (1, 0, 0xffff),
            Resource::Xn => (1, 16, 0xffff),
            Resource::Cke => (2, 0, 0xffff),
            Resource::Slice => (2, 16, 0xffff),
            Resource::Channel => (3, 0, 0xffff),
        }
    }
}

/// An entry of the port (PFE) table: the jetties of one UB function, and their contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortEntry {
    /// The id of the first jetty.
    pub first_jetty: u16,
    /// How many more there are, 7 bits.
    pub extra_jetties: u8,
    /// The context of the first, 7 bits.
    pub first_context: u8,
}

impl PortEntry {
    /// Its bytes.
    pub const BYTES: u32 = 8;
    /// All of a die's jetties, each with the context of its own number.
    pub const WHOLE: Self = Self {
        first_jetty: FIRST_JETTY,
        extra_jetties: (JETTIES - 1) as u8,
        first_context: 0,
    };

    /// The entry, at the start of a slot.
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        let (mut slot, max) = (Slot::default(), Port::FULL.extra_jetties());
        Port::ZERO
            .with_first_jetty(self.first_jetty)
            .with_extra_jetties(fit("extra jetties", self.extra_jetties, max)?)
            .with_first_context(fit("jetty context", self.first_context, max)?)
            .write(&mut slot);
        Ok(slot)
    }

    /// Reads an entry. Any bits make one.
    pub fn decode(slot: &Slot) -> Self {
        let port = Port::read(slot);
        Self {
            first_jetty: port.first_jetty(),
            extra_jetties: port.extra_jetties(),
            first_context: port.first_context(),
        }
    }

    /// The context of `jetty`, if it is one of these.
    pub fn context_of(&self, jetty: u16) -> Option<u16> {
        let nth = jetty.checked_sub(self.first_jetty)?;
        (nth <= self.extra_jetties.into()).then(|| nth + u16::from(self.first_context))
    }
}

/// What a die needs to post on a jetty. It keeps the ring's indices there too, which start at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JettyContext {
    /// The virtual address of the jetty's doorbell.
    pub doorbell: u64,
    /// The doorbell's token.
    pub token: Token,
    /// The entry of the port table, 4 bits.
    pub pfe: u8,
    /// The die.
    pub die: u8,
    /// The first of the die's [`WQE_BLOCKS`] that the ring has.
    pub first_block: u16,
    /// The logarithm of how many, 4 bits.
    pub blocks_log2: u8,
}

impl JettyContext {
    /// Its bytes.
    pub const BYTES: u32 = 32;

    /// The context, at the start of a slot.
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        let (mut slot, full) = ([self.doorbell, 0, 0, 0, 0, 0, 0, 0], Doorbell::FULL);
        Doorbell::ZERO
            .with_pfe(fit("PFE id", self.pfe, full.pfe())?)
            .with_die(fit("die", self.die, full.die())?)
            .with_is_virtual(true)
            .with_has_token(self.token.valid)
            .with_token_id(fit("token id", self.token.id, full.token_id())?)
            .with_token_value(self.token.value)
            .with_blocks_log2(fit("ring size", self.blocks_log2, full.blocks_log2())?)
            .write(&mut slot);
        let first = fit("WQE block", self.first_block, Ring::FULL.first_block())?;
        Ring::ZERO.with_first_block(first).write(&mut slot);
        Ok(slot)
    }

    /// Reads a context. Any bits make one.
    pub fn decode(slot: &Slot) -> Self {
        let bell = Doorbell::read(slot);
        Self {
            doorbell: slot[0],
            token: Token {
                valid: bell.has_token(),
                ..Token::new(bell.token_id(), bell.token_value())
            },
            pfe: bell.pfe(),
            die: bell.die(),
            first_block: Ring::read(slot).first_block(),
            blocks_log2: bell.blocks_log2(),
        }
    }
}

/// Where a mission is, or where it stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissionContext {
    /// The die, 2 bits.
    pub die: u8,
    /// 0, or one of [`status`](super::status).
    pub status: u16,
    /// The current instruction.
    pub at: u16,
    /// The launch's first instruction.
    pub start: u16,
    /// Where the launch ends.
    pub end: u16,
    /// Whether a launch has the mission.
    pub valid: bool,
}

impl MissionContext {
    /// The context's words.
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        let mut slot = Slot::default();
        State::ZERO
            .with_die(fit("die", self.die, State::FULL.die())?)
            .with_status(self.status)
            .write(&mut slot);
        Place::ZERO
            .with_at(self.at)
            .with_end(self.end)
            .with_start(self.start)
            .with_valid(self.valid)
            .write(&mut slot);
        Ok(slot)
    }

    /// Reads a context. Any bits make one.
    pub fn decode(slot: &Slot) -> Self {
        let (state, place) = (State::read(slot), Place::read(slot));
        Self {
            die: state.die(),
            status: state.status(),
            at: place.at(),
            start: place.start(),
            end: place.end(),
            valid: place.valid(),
        }
    }
}

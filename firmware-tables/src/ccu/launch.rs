//! The submission queue entry that starts a mission.

use core::fmt;

use super::{DIES, Resource};
use crate::stars::layout::{CcuMission, CcuProgram};
use crate::stars::{Op, Sqe, UNLIMITED_CREDIT};
use crate::{Chip, DecodeError, EncodeError, Slot};

/// The arguments of one launch.
pub const ARGUMENTS: usize = 13;

const FIRST_ARGUMENT_WORD: usize = 3;
/// The longest timeout that the watchdog's credit covers.
const MAX_CREDIT_S: u16 = 1091;

/// Values of a mission's status, which is a major code above a minor one.
pub mod status {
    /// An instruction that the die does not run.
    pub const UNSUPPORTED: u16 = 0x100;
    /// A length that the operation does not take.
    pub const LOCAL_LENGTH: u16 = 0x201;
    /// Something of this device that is not there.
    pub const LOCAL_ACCESS: u16 = 0x202;
    /// Something of the peer that is not there, or not open to this die.
    pub const REMOTE_ACCESS: u16 = 0x302;
    /// The peer did not answer.
    pub const ACK_TIMEOUT: u16 = 0x500;
    /// The launch has another key than the die.
    pub const WRONG_KEY: u16 = 0x901;
    /// The mission was stopped.
    pub const KILLED: u16 = 0x902;
}

/// A run of one mission, from instruction `start` until it reaches `start + count`.
///
/// Its `Debug` leaves out the arguments, which hold tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Launch {
    /// 0 or 1.
    pub die: u8,
    /// From 0 to 15.
    pub mission: u8,
    /// The first instruction.
    pub start: u16,
    /// At least 1. Jumps and loops may leave the range.
    pub count: u16,
    /// How long the mission may take, in seconds. In an entry 0 is for ever, but a backend puts
    /// [`Self::DEFAULT_TIMEOUT_S`] in its place.
    pub timeout_s: u16,
    /// Whether only the first argument exists.
    pub has_one_argument: bool,
    /// What the program can load.
    pub arguments: [u64; ARGUMENTS],
}

impl Launch {
    /// The vendor's default timeout.
    pub const DEFAULT_TIMEOUT_S: u16 = 1836;

    /// A launch with the default timeout, and arguments of 0.
    pub const fn new(die: u8, mission: u8, start: u16, count: u16) -> Self {
        Self {
            die,
            mission,
            start,
            count,
            timeout_s: Self::DEFAULT_TIMEOUT_S,
            has_one_argument: false,
            arguments: [0; ARGUMENTS],
        }
    }

    /// The launches that run this range with any number of `arguments`, in order on one stream.
    /// The program must begin with one load for each, the i-th from argument i mod 13.
    pub fn with_arguments(self, arguments: &[u64]) -> impl Iterator<Item = Self> {
        let last = arguments.len().saturating_sub(1) / ARGUMENTS;
        (0..=last).map(move |nth| {
            let (skipped, mut launch) = (nth * ARGUMENTS, self);
            launch.arguments =
                core::array::from_fn(|at| arguments.get(skipped + at).copied().unwrap_or(0));
            let skipped = u16::try_from(skipped).unwrap_or(u16::MAX);
            launch.start = self.start.saturating_add(skipped);
            launch.count = self.count.saturating_sub(skipped);
            if nth < last {
                launch.count = launch.count.min(ARGUMENTS as u16);
            }
            launch
        })
    }

    /// Refuses what the vendor's runtime would.
    pub fn check(&self) -> Result<(), DecodeError> {
        let last = |resource: Resource| u32::from(resource.count()) - 1;
        DecodeError::unless_within("die_id", self.die, 0, u32::from(DIES) - 1)?;
        DecodeError::unless_within("mission_id", self.mission, 0, last(Resource::Mission))?;
        DecodeError::unless_within("inst_start_id", self.start, 0, last(Resource::Instruction))?;
        DecodeError::unless_within("inst_cnt", self.count, 1, u16::MAX.into())
    }

    /// The entry's two slots. `key` is the die's mission key, and the rest is as in an [`Sqe`].
    pub fn encode(&self, key: u32, task_id: u32, wr_cqe: bool) -> Result<[Slot; 2], EncodeError> {
        self.check().map_err(EncodeError::Refused)?;
        let kernel_credit = match self.timeout_s {
            1..=MAX_CREDIT_S => ((u64::from(self.timeout_s) * 1_000_000_000) >> 32) as u8,
            _ => UNLIMITED_CREDIT,
        };
        let sqe = Sqe {
            wr_cqe,
            kernel_credit,
            ..Sqe::new(Chip::Ascend950, task_id, Op::CcuLaunch)
        };
        let mut slots = [sqe.encode(Chip::Ascend950)?, Slot::default()];
        CcuMission::ZERO
            .with_mission_id(self.mission)
            .with_die_id(self.die)
            .with_ccu_size(self.has_one_argument)
            .with_timeout(self.timeout_s)
            .write(&mut slots[0]);
        CcuProgram::ZERO
            .with_inst_start_id(self.start)
            .with_inst_cnt(self.count)
            .with_key(key)
            .write(&mut slots[0]);
        slots.as_flattened_mut()[FIRST_ARGUMENT_WORD..].copy_from_slice(&self.arguments);
        Ok(slots)
    }

    /// Reads the slots of an [`Op::CcuLaunch`], and gives their key too.
    #[inline]
    pub fn decode(slots: &[Slot; 2]) -> Result<(Self, u32), DecodeError> {
        let (mission, program) = (CcuMission::read(&slots[0]), CcuProgram::read(&slots[0]));
        let launch = Self {
            die: mission.die_id(),
            mission: mission.mission_id(),
            start: program.inst_start_id(),
            count: program.inst_cnt(),
            timeout_s: mission.timeout(),
            has_one_argument: mission.ccu_size(),
            arguments: core::array::from_fn(|at| slots.as_flattened()[FIRST_ARGUMENT_WORD + at]),
        };
        launch.check().map(|()| (launch, program.key()))
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("die", &self.die)
            .field("mission", &self.mission)
            .field("start", &self.start)
            .field("count", &self.count)
            .field("timeout_s", &self.timeout_s)
            .finish_non_exhaustive()
    }
}

//! How a share of a die is divided. What peers write lies at the same place for every kernel.
//!
//! | Resource | In order |
//! |---|---|
//! | Xn | the inbox; for each signal, a mailbox for each position; the kernel's own |
//! | CKE | each signal, with a bit for each position; meetings of the dies; all ones; one for each loop; events |
//! | Channels | one for each position on the axis. The rank's own is the loopback |

use std::ops::Range;

use jumar_tables::ccu::{Resource, Xn};

use super::{Shape, invalid};
use crate::Result;

/// So many shares of the default size fit into a die.
const SHARES: u16 = 8;
pub(super) const INBOX: u16 = 32;
pub(super) const SIGNALS: u16 = 16;
pub(super) const SLICES_PER_LOOP: u16 = Shape::MAX_SIDE as u16;
const MAILBOXES: u16 = SIGNALS * Shape::MAX_SIDE as u16;
const FIXED_CKES: u16 = SIGNALS + 2;
const EVENT_CKES: u16 = 16;

/// The ids that one rank's programs may use, and those of its peers that they write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) shape: Shape,
    pub(super) loops: u8,
    pub(super) dies: Vec<DieLayout>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct DieLayout {
    ids: Vec<Range<u16>>,
    /// By position on the axis.
    pub(super) doors: Vec<Door>,
}

/// Where a share's registers begin, and so where others reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Door {
    xn: u16,
    cke: u16,
}

impl Layout {
    /// The loops of a share, of which eight fit into a die.
    pub const DEFAULT_LOOPS: u8 = (Resource::Slice.count() / SHARES / SLICES_PER_LOOP) as u8;

    /// The instructions of every share.
    pub(crate) const INSTRUCTIONS: usize = (Resource::Instruction.count() / SHARES) as usize;

    /// What the first [`Mesh`](super::Mesh) on idle devices gets. It needs no device.
    pub fn first(shape: Shape, loops: u8) -> Result<Self> {
        let needs = needs(loops)?;
        let ids = |resource| 0..needs[resource as usize].1 as u16;
        let dies = shape.dies().map(|die| DieLayout::new(shape.side(die), ids));
        let dies = dies.collect();
        Ok(Self { shape, loops, dies })
    }

    /// The rank and its mesh.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The Xn registers of `die` that no built-in kernel writes, from which
    /// [`Builder::take_arguments_from`](super::Builder::take_arguments_from) reads.
    pub fn inbox(&self, die: u8) -> Option<Range<u16>> {
        let first = self.dies.get(usize::from(die))?.ids(Resource::Xn).start;
        Some(first..first + INBOX)
    }
}

/// What a share with so many loops takes of a die.
pub(super) fn needs(loops: u8) -> Result<Vec<(Resource, usize)>> {
    if !(2..=128).contains(&loops) {
        return Err(invalid(format_args!(
            "a share has from 2 to 128 loops, not {loops}"
        )));
    }
    let loops = u16::from(loops);
    let need = |resource| match resource {
        Resource::Slice => loops * SLICES_PER_LOOP,
        Resource::LoopEngine => loops,
        Resource::Cke => FIXED_CKES + loops + EVENT_CKES,
        Resource::Channel => Shape::MAX_SIDE as u16,
        Resource::Mission => 1,
        other => other.count() / SHARES,
    };
    let all = Resource::ALL.iter();
    Ok(all.map(|&one| (one, need(one).into())).collect())
}

impl DieLayout {
    /// All doors are like its own, until the peers' are known.
    pub(super) fn new(side: usize, ids: impl Fn(Resource) -> Range<u16>) -> Self {
        Self {
            doors: vec![Door::new(&ids); side],
            ids: Resource::ALL.iter().map(|&one| ids(one)).collect(),
        }
    }

    pub(super) fn ids(&self, resource: Resource) -> Range<u16> {
        self.ids[resource as usize].clone()
    }

    pub(super) fn door(&self) -> Door {
        Door::new(|resource| self.ids(resource))
    }

    pub(super) fn channel(&self, position: usize) -> u16 {
        self.ids(Resource::Channel).start + position as u16
    }

    /// The CKE whose flags are all set, from which signals are sent.
    pub(super) fn ones(&self) -> u16 {
        self.door().meetings() + 1
    }

    pub(super) fn first_loop_cke(&self) -> u16 {
        self.ids(Resource::Cke).start + FIXED_CKES
    }

    pub(super) fn event_ckes(&self) -> Range<u16> {
        let end = self.ids(Resource::Cke).end;
        end - EVENT_CKES..end
    }

    pub(super) fn variables(&self) -> Range<u16> {
        let all = self.ids(Resource::Xn);
        all.start + INBOX + MAILBOXES..all.end
    }
}

impl Door {
    pub(super) fn new(ids: impl Fn(Resource) -> Range<u16>) -> Self {
        Self {
            xn: ids(Resource::Xn).start,
            cke: ids(Resource::Cke).start,
        }
    }

    pub(super) fn signal(self, signal: u16) -> u16 {
        self.cke + signal
    }

    /// What the rank at position `from` sends with `signal`.
    pub(super) fn mailbox(self, signal: u16, from: usize) -> Xn {
        Xn(self.xn + INBOX + signal * Shape::MAX_SIDE as u16 + from as u16)
    }

    pub(super) fn meetings(self) -> u16 {
        self.cke + SIGNALS
    }
}

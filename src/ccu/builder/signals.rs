//! How ranks, and the two dies of one, wait for each other.
//!
//! Flags do not count, so none may be set again before it was taken. In each step every rank
//! signals all others and waits for them, so a peer is at most one step ahead, and it is enough
//! that consecutive steps use different flags. Each step of a kernel therefore has flags of its
//! own, a pass of a loop has at least two steps, and all kernels end on flags that none begins
//! with. That last step also keeps the next kernel out of mailboxes that are still being read.

use jumar_tables::ccu::{Flags, Instruction, Wait, Xn};

use super::{Address, Builder, Pool};
use crate::ccu::layout::SIGNALS;

/// The signal and the meeting with which kernels end.
pub(super) const CLOSING: u16 = 0;

pub(super) fn pool() -> Pool {
    Pool {
        ids: 0..SIGNALS,
        taken: usize::from(CLOSING) + 1,
    }
}

impl Builder<'_> {
    /// Tells the ranks of the axis these addresses, and that the memory there is ready for them.
    /// For each it returns those of all ranks by position, this one's included.
    ///
    /// They hold until the kernel, or this pass of a loop, ends with its barrier.
    pub fn exchange<const N: usize>(&mut self, addresses: [Address; N]) -> [Vec<Address>; N] {
        self.check_common("an exchange");
        self.scope().has_signals = true;
        if addresses.iter().any(|one| one.position != self.position()) {
            self.misuse("a peer's address cannot be passed on");
        }
        let token = self.send(self.words[0]);
        let sent = addresses.map(|own| {
            let addr = self.xn(own.addr);
            (own, self.send(addr))
        });
        self.hear(token);
        sent.map(|(own, signal)| {
            self.hear(signal);
            let door = self.own().door();
            let of = |position| match position == own.position {
                true => own,
                false => Address {
                    addr: self.var(door.mailbox(signal, position)),
                    token: door.mailbox(token, position),
                    position,
                },
            };
            (0..self.side()).map(of).collect()
        })
    }

    /// Waits until all ranks of the axis have come here. A kernel that has an exchange or a
    /// barrier ends with another, so that no rank leaves while peers use its memory.
    pub fn barrier(&mut self) {
        self.check_common("a barrier");
        self.scope().has_signals = true;
        let signal = self.signals.take();
        self.barrier_on(signal);
    }

    /// Waits until the rank's other die has come here. Every kernel of a grid begins and ends so.
    pub fn meet_other_die(&mut self) {
        self.check_common("a meeting of the dies");
        if !self.shape().is_grid() {
            return self.misuse("a line of ranks has only one die at work");
        }
        self.scope().has_meetings = true;
        let meeting = self.meetings.take();
        self.meet_on(meeting);
    }

    pub(super) fn barrier_on(&mut self, signal: u16) {
        for peer in self.shape().others(self.die) {
            let cke = self.own().doors[peer].signal(signal);
            self.raise_at(peer, cke, 1 << self.position());
        }
        self.hear(signal);
    }

    pub(super) fn meet_on(&mut self, meeting: u16) {
        let other = self.layout.dies[usize::from(self.die ^ 1)].door();
        let (cke, mask) = (self.own().door().meetings(), 1 << meeting);
        self.raise_at(self.position(), other.meetings(), mask);
        self.take(Flags { cke, mask });
    }

    /// Sets flags at the far end of the channel of `position`.
    fn raise_at(&mut self, position: usize, to: u16, mask: u16) {
        let cke = self.own().ones();
        self.code.push(Instruction::SyncFlags {
            to,
            from: Flags { cke, mask },
            channel: self.own().channel(position),
            wait: Wait::default(),
            set: Flags::default(),
        });
    }

    /// Each value has a signal of its own, since nothing orders two of them.
    fn send(&mut self, from: Xn) -> u16 {
        let (signal, position) = (self.signals.take(), self.position());
        for peer in self.shape().others(self.die) {
            let door = self.own().doors[peer];
            let (cke, mask) = (door.signal(signal), 1 << position);
            self.code.push(Instruction::SyncXn {
                to: door.mailbox(signal, position),
                from,
                channel: self.own().channel(peer),
                set_at_peer: Flags { cke, mask },
                wait: Wait::default(),
                set: Flags::default(),
            });
        }
        signal
    }

    fn hear(&mut self, signal: u16) {
        let mask = self.shape().others(self.die).map(|peer| 1 << peer).sum();
        let cke = self.own().door().signal(signal);
        self.take(Flags { cke, mask });
    }

    fn check_common(&mut self, what: &str) {
        if !self.scope().is_common {
            self.misuse(format_args!(
                "{what} cannot stand in a condition or a function"
            ));
        }
    }
}

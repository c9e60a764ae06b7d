//! Copies from memory to memory, which run beside the kernel.

use jumar_tables::ccu::{Flags, Gsa, Instruction, Memory, Place, Transfer, Xn};

use super::{Address, Builder, Var};

/// The end of a [`copy`](Builder::copy).
#[derive(Debug)]
#[must_use = "a copy must be waited for"]
pub struct Event {
    id: u16,
    builder: u32,
}

impl Builder<'_> {
    /// Starts a copy of 0 to 256 MiB, between ranges that do not overlap. At most one is a peer's.
    pub fn copy(&mut self, from: Address, to: Address, bytes: Var) -> Event {
        let own = self.position();
        if from.position != own && to.position != own {
            self.misuse("a copy cannot have peers at both ends");
        }
        let far = if from.position == own { to } else { from };
        let (id, channel) = (self.events.take(), self.own().channel(far.position));
        let (length, done) = (self.xn(bytes), self.event_flags(id));
        let [from, to] = [from, to].map(|end| {
            let gsa = Gsa(self.gsas.take());
            self.point(gsa, end);
            self.place(end, gsa, end.token)
        });
        // A transfer of no bytes is undefined.
        let start = self.jump_unless(bytes, 0);
        self.raise(done);
        let end = self.jump();
        self.land(start);
        let transfer = Transfer::new(from, to, length, channel, done);
        self.code.push(Instruction::Transfer(transfer));
        self.land(end);
        self.scope().events.push(id);
        let builder = self.id;
        Event { id, builder }
    }

    /// Waits until these copies, which this block has started, have landed.
    pub fn wait(&mut self, events: impl IntoIterator<Item = Event>) {
        for Event { id, builder } in events {
            self.check_own(builder);
            let open = &mut self.scope().events;
            match open.iter().position(|&own| own == id) {
                Some(at) => drop(open.swap_remove(at)),
                None => self.misuse("a copy is not waited for in the block that starts it"),
            }
            self.take(self.event_flags(id));
        }
    }

    fn event_flags(&self, id: u16) -> Flags {
        Flags {
            cke: self.own().event_ckes().start + id / 16,
            mask: 1 << (id % 16),
        }
    }

    /// `to = address`
    pub(super) fn point(&mut self, to: Gsa, address: Address) {
        let (a, b) = (self.zero_gsa, self.xn(address.addr));
        self.code.push(Instruction::AddGsaXn { to, a, b });
    }

    /// The operand for the memory that `address` lies in.
    pub(super) fn place(&self, address: Address, addr: Gsa, token: Xn) -> Place {
        match address.position == self.position() {
            true => Place::Memory(Memory { addr, token }),
            false => Place::PeerMemory(Memory { addr, token }),
        }
    }
}

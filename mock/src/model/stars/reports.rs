//! A queue's completions.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use jumar_tables::Slot;
use jumar_tables::stars::{self, Cqe, Header, Op, Outcome};

use super::{Code, Queue, Refusal};
use crate::host::monotonic_ns;

impl Queue<'_, '_> {
    /// Writes the completion of the entry at the head, before software can see the head move.
    #[cold]
    pub(super) fn report(&mut self, slot: &Slot, op: Op) {
        self.turn.finish();
        let outcome = match op {
            // Software takes 0 for no time at all.
            Op::Placeholder if self.map.mode.is_sim() => {
                Outcome::Timestamp(1 + self.map.header().clock.now_ps.load(Relaxed) / 1000)
            }
            Op::Placeholder => Outcome::Timestamp(monotonic_ns()),
            _ => Outcome::Done {
                sqe_type: op.sqe_type(),
            },
        };
        self.complete(slot, self.map.ring(self.engine).next(self.head), outcome);
    }

    /// A full completion queue holds its submission queue until software writes the CQ head.
    pub(super) fn has_completion_room(&self) -> bool {
        let completions = self
            .map
            .completions(self.engine, self.map.chip.limits().cqe_bytes);
        let next = completions.slot(self.engine.completed.load(Relaxed) + 1);
        next != self.engine.completion_head.load(Acquire)
    }

    /// Reports the entry at the head as failed, and parks the queue on it.
    #[cold]
    pub(super) fn fail(&mut self, slot: &Slot, refusal: &Refusal<Code>) {
        self.catch_up();
        if !self.has_completion_room() {
            return;
        }
        let Code(error_type, error_code) = refusal.code;
        self.engine.refusal.set(&refusal.reason);
        self.map.note_fault(self.device, &refusal.reason);
        self.engine.blocked.store(0, Relaxed);
        let outcome = Outcome::Failed {
            sqe_type: Header::peek(self.map.chip, slot).sqe_type,
            error_type,
            error_code,
        };
        self.complete(slot, self.head, outcome);
        self.engine.parked.store(1, Release);
    }

    #[cold]
    pub(super) fn complete(&self, slot: &Slot, head: u32, outcome: Outcome) {
        let (chip, engine) = (self.map.chip, self.engine);
        let completions = self.map.completions(engine, chip.limits().cqe_bytes);
        let nth = engine.completed.load(Relaxed);
        let header = Header::peek(chip, slot);
        let cqe = Cqe {
            phase: completions.phase(nth),
            sq_id: engine.id.load(Relaxed) as u16,
            sq_head: head as u16,
            task_id: header.task_id,
            stream_id: header.stream_id,
            placeholder: header.sqe_type == stars::sqe_type::PLACEHOLDER,
            outcome,
        };
        // Every value came from a field of the same width.
        completions.write(nth, &cqe.encode(chip).unwrap_or_default());
        engine.completed.store(nth + 1, Relaxed);
        engine
            .completion_tail
            .store(completions.slot(nth + 1), Release);
        fence(SeqCst);
        self.map.device(self.device).completion.raise(u32::MAX);
    }
}

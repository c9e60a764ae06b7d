//! A queue that somebody watches. It remembers no entry and fuses none, so the others pay nothing.

use std::sync::atomic::Ordering::Relaxed;

use super::{Queue, Step, Verdict};
use crate::map::Ring;
use crate::model::memo::{Action, Memo};
use crate::watch::{Deed, Ending};

impl<'a> Queue<'a, '_> {
    /// As `run_to_tail`, for a trace in wall time.
    #[cold]
    #[inline(never)]
    pub(super) fn run_watched(&mut self, ring: Ring<'_>, memo: &mut Memo<'a, '_>) {
        while self.head != self.tail {
            let slot = ring.read(self.head);
            if self.engine.blocked.load(Relaxed) == 0 {
                self.map.begin_entry(self.engine, self.head, &slot);
            }
            let step = self.step(&slot, memo, None);
            self.turn.finish();
            self.leave(&step);
            match step {
                Ok(Step::Done) => self.head = ring.next(self.head),
                Ok(Step::Blocked) => return,
                Ok(Step::Later) => return self.map.mark_ready(self.id),
                Err(refusal) => return self.fail(&slot, &refusal),
            }
            self.engine.blocked.store(0, Relaxed);
            self.catch_up();
        }
    }

    pub(super) fn leave(&self, step: &Verdict<Step>) {
        let ending = match step {
            Ok(Step::Done) => Ending::Done,
            Ok(_) => Ending::Held,
            Err(_) => Ending::Failed,
        };
        self.map.leave_entry(self.engine, ending);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn act_watched(&mut self, action: &Action<'a>) -> Verdict<Step> {
        let (map, engine) = (self.map, self.engine);
        if let Action::Store { notify, value, .. } = *action {
            map.note(engine, || map.recording(notify, value));
        }
        let step = self.act(action)?;
        map.note(engine, || match (*action, &step) {
            (Action::Move(transfer, _), Step::Done) => Some(transfer.deed()),
            (Action::Wait { notify, .. }, Step::Done) => {
                Some(Deed::Passed(map.flag(notify, 1), true))
            }
            _ => None,
        });
        Ok(step)
    }
}

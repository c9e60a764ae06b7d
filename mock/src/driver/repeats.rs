//! The entries of batches that a stream is given again and again, so that they are encoded once.

use jumar_hal::Task;
use jumar_tables::Slot;

use super::connections::route_of;
use crate::map::Route;

const PLACES: usize = 16;
const MAX_TASKS: usize = 512;

#[derive(Default)]
pub(super) struct Repeats([Repeat; PLACES]);

#[derive(Default)]
pub(super) struct Repeat {
    /// Where the last batch of this place lay. One is kept only when it comes a second time.
    address: usize,
    tasks: Vec<Task>,
    /// How many notifies the device had destroyed when the handles in `tasks` were checked.
    destroyed: u64,
    /// Each with the number of its task within the batch.
    pub(super) entries: Vec<(Slot, u32)>,
}

impl Repeats {
    #[inline]
    pub(super) fn place_of(&mut self, tasks: &[Task]) -> &mut Repeat {
        let mixed = (tasks.as_ptr().addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.0[(mixed >> 60) as usize % PLACES]
    }
}

impl Repeat {
    #[inline]
    pub(super) fn holds(&self, tasks: &[Task], destroyed: u64) -> bool {
        self.destroyed == destroyed && self.tasks == tasks
    }

    /// Notes that `tasks` became `entries`.
    pub(super) fn note(
        &mut self,
        tasks: &[Task],
        destroyed: u64,
        entries: impl Iterator<Item = (Slot, u32)>,
    ) {
        let is_again =
            std::mem::replace(&mut self.address, tasks.as_ptr().addr()) == tasks.as_ptr().addr();
        if is_again && tasks.len() <= MAX_TASKS && tasks.iter().all(is_only_entries) {
            tasks.clone_into(&mut self.tasks);
            self.entries.clear();
            self.entries.extend(entries);
            self.destroyed = destroyed;
        }
    }
}

/// Whether submitting `task` does nothing but write entries, which are the same each time.
fn is_only_entries(task: &Task) -> bool {
    match task.connection() {
        Some(via) => route_of(via) == Route::Mapped,
        None => matches!(
            task,
            Task::Record { .. } | Task::Wait { .. } | Task::Copy { .. }
        ),
    }
}

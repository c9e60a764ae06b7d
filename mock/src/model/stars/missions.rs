//! Entries that launch a CCU mission, and hold their queue until it has ended.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use jumar_tables::Slot;
use jumar_tables::ccu::{Launch, status};
use jumar_tables::stars::{Sqe, error_type};

use super::{Code, MALFORMED, Queue, Step, Verdict, refuse};
use crate::map::Mission;
use crate::model::ccu::{Reached, Run, Timed};
use crate::watch::Deed;

impl Queue<'_, '_> {
    /// Starts or resumes the mission, and at its end leaves the head on the entry's second slot.
    #[inline(never)]
    pub(super) fn launch(
        &mut self,
        sqe: &Sqe,
        first: &Slot,
        timed: Option<Timed<'_>>,
    ) -> Verdict<Step> {
        self.catch_up();
        let (map, engine) = (self.map, self.engine);
        let last = map.ring(engine).next(self.head);
        if last == self.tail {
            return Err(refuse(MALFORMED, "the tail cuts off a CCU launch"));
        }
        let slots = [*first, map.ring(engine).read(last)];
        let (launch, key) = Launch::decode(&slots).map_err(|why| refuse(MALFORMED, why))?;
        let mission = &map.ccu(self.device).dies[usize::from(launch.die)].missions
            [usize::from(launch.mission)];
        if map.mission_runner(mission.holder.load(Acquire)) != Some(self.id) {
            self.take_mission(mission, &launch, self.limit_s(sqe, launch.timeout_s.into()))?;
        }

        let mut run = Run::new(map, self.id, &launch, &mut self.turn.mover, timed);
        let blocked = engine.blocked.load(Relaxed);
        let (error_type, stop) = match run.advance(key) {
            Ok(Reached::End) => {
                run.forget();
                map.note(engine, || Deed::Heard(engine));
                mission.holder.store(0, Release);
                engine.blocked.store(0, Relaxed);
                self.head = last;
                return Ok(Step::Done);
            }
            Ok(_) if engine.expired.load(Acquire) == blocked => {
                let why = format_args!("the mission timed out after {} s", blocked as u32);
                (error_type::TIMEOUT, refuse(status::KILLED, why))
            }
            Ok(Reached::Wait) => return Ok(Step::Blocked),
            Ok(Reached::Pause) => return Ok(Step::Later),
            Err(refusal) => (error_type::EXCEPTION, refusal),
        };
        run.forget();
        Err(refuse(
            Code(error_type, stop.code.into()),
            run.stop(stop.code, &stop.reason),
        ))
    }

    /// The whole mission counts as one wait of its queue, which the watchdog ends.
    fn take_mission(&self, mission: &Mission, launch: &Launch, limit_s: u32) -> Verdict<()> {
        self.engine.blocked.store(0, Relaxed);
        self.block(limit_s, &"a mission")?;
        let own = u64::from(self.id.0 + 1) << 32 | self.engine.blocked.load(Relaxed) >> 32;
        let take = |holder| self.map.mission_runner(holder).is_none().then_some(own);
        if mission.holder.fetch_update(AcqRel, Acquire, take).is_err() {
            let Launch { die, mission, .. } = launch;
            let why = format_args!("CCU die {die}: another queue is running mission {mission}");
            return Err(refuse(Code(error_type::CONFLICT, 0), why));
        }
        mission.begin(launch);
        (self.map).note(self.engine, || Deed::Launched(launch.die, launch.mission));
        Ok(())
    }
}

//! Loop groups. Each instance runs until it must wait, and then the next one does.

use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::ccu::{Instruction, LoopWord, OffsetWord, ParallelWord, Resource, Xn, status};

use super::issue::Shift;
use super::{Reached, Run, Verdict, beyond, refuse, unsupported};
use crate::map::LoopContext;

impl Run<'_, '_> {
    /// Starts the group at the program counter, or resumes it.
    pub(super) fn run_group(&mut self, loops: u16, parallel: Xn, offsets: Xn) -> Verdict<Reached> {
        let mission = self.mission;
        if mission.instances.load(Relaxed) == 0 {
            let parallel = ParallelWord::decode(self.xn(parallel)?);
            mission.offsets.store(self.xn(offsets)?, Relaxed);
            mission
                .instances
                .store(self.start_instances(loops, parallel)?, Relaxed);
        }
        let offsets = OffsetWord::decode(mission.offsets.load(Relaxed));
        let instances = mission
            .loops
            .iter()
            .take(mission.instances.load(Relaxed) as usize);
        let mut reached = Ok(Reached::End);
        for (nth, instance) in instances.enumerate() {
            match self.as_instance(nth, |run| run.run_instance(instance, offsets)) {
                Ok(Reached::End) => {}
                Ok(Reached::Wait) => reached = Ok(Reached::Wait),
                interrupted => {
                    reached = interrupted;
                    break;
                }
            }
        }
        self.shortcut.end();
        if matches!(reached, Ok(Reached::End)) {
            mission.instances.store(0, Relaxed);
            self.join_instances();
        }
        reached
    }

    /// Returns how many there are.
    fn start_instances(&mut self, loops: u16, parallel: ParallelWord) -> Verdict<u32> {
        let (group, contexts) = (self.at, &self.mission.loops);
        let (need, supply) = (parallel.instances().count(), contexts.len());
        if !(1..=supply).contains(&need) {
            let why = format_args!(
                "the group has {need} loop instances, but must have from 1 to {supply}"
            );
            return Err(refuse(status::LOCAL_ACCESS, why));
        }
        for (context, (nth, copy)) in contexts.iter().zip(parallel.instances()) {
            let Instruction::Loop { first, last, word } =
                self.fetch(u32::from(loops) + u32::from(nth))?
            else {
                return Err(unsupported(format_args!(
                    "the group at {group} needs a Loop here"
                )));
            };
            let word = self.xn(word)?;
            let LoopWord {
                iterations, engine, ..
            } = LoopWord::decode(word);
            if usize::from(engine) >= supply {
                return Err(beyond(Resource::LoopEngine, engine.into()));
            }
            if iterations == 0 || first > last {
                return Err(unsupported(
                    "a loop needs at least one iteration and one instruction",
                ));
            }
            context.word.store(word, Relaxed);
            context.body[0].store(first.into(), Relaxed);
            context.body[1].store(last.into(), Relaxed);
            context.copy.store(copy.into(), Relaxed);
            context.iteration.store(0, Relaxed);
            context.pc.store(first.into(), Relaxed);
        }
        self.at = group;
        Ok(need as u32)
    }

    fn run_instance(&mut self, context: &LoopContext, offsets: OffsetWord) -> Verdict<Reached> {
        let word = LoopWord::decode(context.word.load(Relaxed));
        let [first, last] = context.body.each_ref().map(|id| id.load(Relaxed));
        let (copy, step) = (context.copy.load(Relaxed), u64::from(word.step));
        if self.timed.is_none() {
            self.shortcut.begin(step * u64::from(word.iterations));
        }
        for iteration in context.iteration.load(Relaxed)..word.iterations.into() {
            let shift = Shift {
                addr: u64::from(copy) * u64::from(offsets.addr) + u64::from(iteration) * step,
                slice: copy * u32::from(offsets.slice),
                cke: copy * u32::from(offsets.cke),
            };
            for pc in context.pc.load(Relaxed)..=last {
                context.pc.store(pc, Relaxed);
                if self.fuel <= 0 {
                    return Ok(Reached::Pause);
                }
                let instruction = self.fetch(pc)?;
                if !self.issue(&instruction, &shift)? {
                    return Ok(Reached::Wait);
                }
            }
            context.pc.store(first, Relaxed);
            context.iteration.store(iteration + 1, Relaxed);
        }
        Ok(Reached::End)
    }
}

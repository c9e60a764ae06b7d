//! One rank of a job whose other ranks run the same code elsewhere. All that it learns of them comes
//! through its communicator, so it serves any backend and any launcher.

use std::io::{self, Write};
use std::time::Duration;

use jumar::mock::Machine;
use jumar::{Communicator, Config, Engine, ErrorKind, ReduceOp, Result, Stream};
use nix::time::{ClockId, clock_gettime};

use super::Job;
use super::args::Backend;
use super::callers::{Elapsed, Ranks, Team};
use super::case::Case;
use super::part::Part;
use super::values::Values;

/// This rank, from the first algorithm to the last.
pub struct Member<'a> {
    job: &'a Job,
    /// Has the job's usual settings, so that no forced algorithm binds the swapping of results.
    comm: &'a Communicator,
    stream: &'a Stream,
    /// Where the rank runs on the mock directly.
    machine: Option<&'a Machine>,
    /// The communicator under test, if it has other settings.
    tested: Option<Communicator>,
}

struct Joined<'a> {
    member: &'a Member<'a>,
    case: Case,
    part: Part<'a>,
}

impl<'a> Member<'a> {
    pub fn new(
        job: &'a Job,
        comm: &'a Communicator,
        stream: &'a Stream,
        machine: Option<&'a Machine>,
    ) -> Self {
        Self {
            job,
            comm,
            stream,
            machine,
            tested: None,
        }
    }

    /// Goes through the whole job. Only rank 0 prints to `out`, and fails for wrong elements.
    pub fn run(&mut self, out: &mut dyn Write) -> anyhow::Result<()> {
        let job = self.job;
        match self.comm.rank() {
            0 => job.lead(self, out),
            _ => job.sweep(self, &mut |_| Ok(())),
        }
    }

    pub fn abort(&self, error: &anyhow::Error) {
        for comm in self.tested.iter().chain([self.comm]) {
            comm.abort(format_args!("{error:#}"));
        }
    }

    /// Every rank's `own`. No rank returns before all have called.
    ///
    /// Each rank adds its number to zeros, as halves that every engine can sum, with a check word.
    fn gather(&self, own: u64) -> Result<Vec<u64>> {
        let mut halves = vec![[0; 3]; self.comm.ranks()];
        halves[self.comm.rank()] = [own, own >> 32, !(own ^ own >> 32)].map(|it| it as i32);
        let all = self.comm.npu().upload(halves.as_flattened())?;
        self.comm
            .all_reduce(&all, &all, ReduceOp::Sum, self.stream)?;
        self.stream.synchronize()?;
        let whole = |words: &[i32]| match words[0] ^ words[1] ^ words[2] {
            -1 => Ok(u64::from(words[1] as u32) << 32 | u64::from(words[0] as u32)),
            _ => Err(ErrorKind::Fault.because(format_args!(
                "wrong elements reached rank {} when the ranks swapped results",
                self.comm.rank()
            ))),
        };
        all.to_vec::<i32>()?.chunks(3).map(whole).collect()
    }

    fn all(&self, own: Duration) -> Result<impl Iterator<Item = Duration>> {
        let all = self.gather(own.as_nanos() as u64)?;
        Ok(all.into_iter().map(Duration::from_nanos))
    }

    fn longest(&self, own: Duration) -> Result<Duration> {
        Ok(self.all(own)?.fold(own, Duration::max))
    }

    /// From the first rank's `start` to the last rank's `end`, on a clock that all share.
    fn span(&self, (start, end): (Duration, Duration)) -> Result<Duration> {
        Ok(self.longest(end)? - self.all(start)?.fold(start, Duration::min))
    }
}

impl Ranks for Member<'_> {
    fn configure(&mut self, config: &Config) -> Result<()> {
        self.tested = None;
        if *config != self.job.args.usual_config() {
            // Should the job's own meeting have failed, this says why.
            self.gather(0)?;
            let all: Vec<_> = (0..self.comm.ranks()).collect();
            self.tested = Some(self.comm.subgroup_with(&all, config)?);
        }
        Ok(())
    }

    fn seat(&self, case: &Case) -> Result<Box<dyn Team + '_>> {
        let tested = self.tested.as_ref().unwrap_or(self.comm);
        Ok(Box::new(Joined {
            member: self,
            case: *case,
            part: Part::new(case, tested, self.stream)?,
        }))
    }
}

impl Team for Joined<'_> {
    fn first_call(&self) -> Result<(String, Engine)> {
        let caller = self.part.caller()?;
        caller.enqueue()?;
        caller.synchronize()?;
        Ok(self.part.last_method())
    }

    fn load(&self, round: u64) -> Result<()> {
        self.part.load(&Values::new(&self.case, round))?;
        self.member.gather(0).map(drop)
    }

    fn time(&self, iterations: u32) -> Result<Elapsed> {
        let (member, caller) = (self.member, self.part.caller()?);
        let modelled_now = || member.machine.and_then(Machine::now);
        member.gather(0)?;
        let (modelled_start, start) = (modelled_now(), monotonic()?);
        for _ in 0..iterations {
            caller.enqueue()?;
            caller.synchronize()?;
        }
        let (end, modelled) = (monotonic()?, modelled_start.zip(modelled_now()));
        Ok(Elapsed {
            wall: match member.job.args.site.spans_hosts {
                true => member.longest(end - start)?,
                false => member.span((start, end))?,
            },
            modelled: modelled.map(|ends| member.span(ends)).transpose()?,
        })
    }

    fn time_on_device(&self, calls: u32) -> Result<Option<Duration>> {
        let member = self.member;
        if member.job.args.backend != Backend::Vendor {
            return Ok(None);
        }
        let (npu, caller) = (member.comm.npu(), self.part.caller()?);
        let (start, end) = (npu.event()?, npu.event()?);
        member.gather(0)?;
        member.stream.timestamp(&start)?;
        (0..calls).try_for_each(|_| caller.enqueue())?;
        member.stream.timestamp(&end)?;
        caller.synchronize()?;
        member.longest(npu.elapsed(&start, &end)?).map(Some)
    }

    fn count_wrong(&self, round: u64) -> Result<u64> {
        let own = self.part.count_wrong(&Values::new(&self.case, round))?;
        // A collective that is broken must not be able to hide this rank's own count.
        let all = self
            .member
            .gather(own)?
            .into_iter()
            .fold(0, u64::saturating_add);
        Ok(all.max(own))
    }
}

/// A time that all processes of one computer share.
fn monotonic() -> Result<Duration> {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_err(|errno| {
        ErrorKind::Runtime.because(format_args!(
            "cannot read the clock: {}",
            io::Error::from(errno)
        ))
    })?;
    Ok(now.into())
}

#[cfg(test)]
mod tests {
    use jumar::testing::Cluster;
    use jumar::{Collective, DataType};

    use super::super::tests::{case, job};
    use super::*;

    #[test]
    fn every_rank_learns_the_same_time_and_the_wrong_elements_of_all() {
        let (job, case) = (
            job("all-gather --ranks 3"),
            case(Collective::AllGather, DataType::I32, 3, 5),
        );
        let seen = Cluster::new(3).unwrap().run_threads(|rank| {
            let member = Member::new(&job, &rank.comm, &rank.stream, None);
            let gathered = member.gather(u64::MAX - rank.id as u64)?;
            assert_eq!(gathered, [u64::MAX, u64::MAX - 1, u64::MAX - 2]);
            let team = member.seat(&case)?;
            team.load(0)?;
            assert_eq!(team.count_wrong(0)?, 3 * 3 * 5);
            let elapsed = team.time(2)?;
            assert_eq!(team.count_wrong(0)?, 0);
            Ok(elapsed)
        });
        let seen = seen.unwrap();
        assert_eq!(seen, [seen[0]; 3]);
    }
}

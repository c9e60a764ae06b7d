//! One rank of a job whose other ranks run the same code elsewhere. All that it learns of them comes
//! through its communicator, so it serves any backend and any launcher.

use std::io::{self, Write};
use std::time::Duration;

use jumar::topology::Topology;
use jumar::{Communicator, ErrorKind, ReduceOp, Result, Stream};
use nix::time::{ClockId, clock_gettime};

use super::BenchArgs;
use super::args::Backend;
use super::callers::Team;
use super::case::Case;
use super::part::Part;
use super::values::Values;

struct Joined<'a> {
    comm: &'a Communicator,
    stream: &'a Stream,
    case: Case,
    part: Part<'a>,
    uses_events: bool,
    shares_clock: bool,
}

/// Takes one rank through all cases. Only rank 0 prints to `out`, and fails for wrong elements.
pub fn run(
    args: &BenchArgs,
    topology: &Topology,
    cases: &[Case],
    comm: &Communicator,
    stream: &Stream,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let seat = |case: &Case| -> Result<Box<dyn Team>> {
        let (part, case) = (Part::new(case, comm, stream)?, *case);
        Ok(Box::new(Joined {
            comm,
            stream,
            case,
            part,
            uses_events: args.backend == Backend::Vendor,
            shares_clock: !args.site.spans_hosts,
        }))
    };
    match comm.rank() {
        0 => super::lead(args, topology, cases, &seat, out),
        _ => cases
            .iter()
            .try_for_each(|case| super::measure_case(args, case, &seat).map(drop)),
    }
}

impl Joined<'_> {
    /// Every rank's `own`. No rank returns before all have called.
    ///
    /// `--algorithm` binds these calls too, and only all-reduce has a form in every algorithm. So
    /// each rank adds its number to zeros, as halves that every engine can sum.
    fn gather(&self, own: u64) -> Result<Vec<u64>> {
        let mut halves = vec![[0; 2]; self.comm.ranks()];
        halves[self.comm.rank()] = [own as i32, (own >> 32) as i32];
        let all = self.comm.npu().upload(halves.as_flattened())?;
        self.comm
            .all_reduce(&all, &all, ReduceOp::Sum, self.stream)?;
        self.stream.synchronize()?;
        let whole = |pair: &[i32]| u64::from(pair[1] as u32) << 32 | u64::from(pair[0] as u32);
        Ok(all.to_vec::<i32>()?.chunks(2).map(whole).collect())
    }

    fn longest(&self, own: Duration) -> Result<Duration> {
        let all = self.gather(own.as_nanos() as u64)?.into_iter();
        Ok(all.map(Duration::from_nanos).fold(own, Duration::max))
    }
}

impl Team for Joined<'_> {
    fn algorithm(&self) -> Result<String> {
        self.part.caller()?.algorithm()
    }

    fn load(&self, round: u64) -> Result<()> {
        self.part.load(&Values::new(&self.case, round))?;
        self.gather(0).map(drop)
    }

    fn time(&self, iterations: u32) -> Result<Duration> {
        let caller = self.part.caller()?;
        self.gather(0)?;
        let start_ns = monotonic_ns()?;
        for _ in 0..iterations {
            caller.enqueue()?;
            caller.synchronize()?;
        }
        let end_ns = monotonic_ns()?;
        if !self.shares_clock {
            return self.longest(Duration::from_nanos(end_ns - start_ns));
        }
        let first_start_ns = self.gather(start_ns)?.into_iter().fold(start_ns, u64::min);
        let last_end_ns = self.gather(end_ns)?.into_iter().fold(end_ns, u64::max);
        Ok(Duration::from_nanos(last_end_ns - first_start_ns))
    }

    fn time_on_device(&self, calls: u32) -> Result<Option<Duration>> {
        if !self.uses_events {
            return Ok(None);
        }
        let (npu, caller) = (self.comm.npu(), self.part.caller()?);
        let (start, end) = (npu.event()?, npu.event()?);
        self.gather(0)?;
        self.stream.timestamp(&start)?;
        (0..calls).try_for_each(|_| caller.enqueue())?;
        self.stream.timestamp(&end)?;
        caller.synchronize()?;
        self.longest(npu.elapsed(&start, &end)?).map(Some)
    }

    fn count_wrong(&self, round: u64) -> Result<u64> {
        let own = self.part.count_wrong(&Values::new(&self.case, round))?;
        // A collective that is broken must not be able to hide this rank's own count.
        let all = self.gather(own)?.into_iter().fold(0, u64::saturating_add);
        Ok(all.max(own))
    }
}

/// A time that all processes of one computer share.
fn monotonic_ns() -> Result<u64> {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_err(|errno| {
        ErrorKind::Runtime.because(format_args!(
            "cannot read the clock: {}",
            io::Error::from(errno)
        ))
    })?;
    Ok(Duration::from(now).as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use jumar::testing::Cluster;
    use jumar::{Collective, DataType};

    use super::super::tests::case;
    use super::*;

    #[test]
    fn every_rank_learns_the_same_time_and_the_wrong_elements_of_all() {
        let case = case(Collective::AllGather, DataType::I32, 3, 5);
        let seen = Cluster::new(3).unwrap().run_threads(|rank| {
            let (comm, stream) = (&rank.comm, &rank.stream);
            let part = Part::new(&case, comm, stream)?;
            let team = Joined {
                comm,
                stream,
                case,
                part,
                uses_events: false,
                shares_clock: true,
            };
            let gathered = team.gather(u64::MAX - rank.id as u64)?;
            assert_eq!(gathered, [u64::MAX, u64::MAX - 1, u64::MAX - 2]);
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

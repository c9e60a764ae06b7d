//! Times `jumar bench` beside Open MPI and MPICH: `cargo bench --bench versus_mpi -- --help`.

use std::io::{self, Read, Seek, Write};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use indicatif::BinaryBytes;
use jumar::Collective;

const RUN_PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/run_peer.sh");
/// What each run's iterations should take together.
const RUN_US: f64 = 200_000.0;
/// The most that the peers' benchmark takes.
const MAX_BYTES: u64 = 1 << 32;
/// The exit status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;

/// Times jumar's mock beside Open MPI and MPICH, on fp32 data.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench versus_mpi --")]
struct Options {
    /// What to time
    #[arg(long, default_value = "all-reduce")]
    #[arg(value_parser = PossibleValuesParser::new(Collective::ALL.iter().map(|it| it.name())))]
    collective: String,
    /// Sizes of a rank's larger buffer
    #[arg(long, default_value = "8,4K,256K,16M", value_delimiter = ',')]
    #[arg(value_parser = parse_size)]
    sizes: Vec<u64>,
    /// 2 to 256
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(2..=256))]
    ranks: u32,
    /// Runs of each contender at each size, of which the median is shown
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// The seconds that one run may take
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// Cargo passes this for `cargo bench`, but not for `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
enum Contender {
    Peer(&'static str),
    Jumar {
        callers: &'static str,
        buffers: &'static str,
    },
}

const CONTENDERS: [Contender; 4] = [
    Contender::Peer("openmpi"),
    Contender::Peer("mpich"),
    Contender::Jumar {
        callers: "single",
        buffers: "registered",
    },
    Contender::Jumar {
        callers: "processes",
        buffers: "plain",
    },
];

const LEGEND: &str = "\
ratio:              the faster MPI's time over jumar's, so above 1 jumar is ahead
single/registered:  one thread calls for all ranks, and peers reach the buffers directly.
                    It saves the context switches and the copies that MPI pays for.
processes/plain:    a process for each rank, and buffers that pass through a staging area.
                    It is like for like with MPI.";

fn main() -> ExitCode {
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    match compare(&Options::parse(), &mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compare(options: &Options, out: &mut dyn Write) -> Result<()> {
    let (collective, ranks, repeats) = (&options.collective, options.ranks, options.repeats);
    let cores = std::thread::available_parallelism()?;
    writeln!(
        out,
        "fp32 {collective}, {ranks} ranks on {cores} cores: \
         microseconds of wall time a call, median of {repeats}\n{LEGEND}\n"
    )?;
    let [a, b, c, d] = CONTENDERS.map(Contender::name);
    let (size, ratio) = ("size", "ratio");
    writeln!(
        out,
        "{size:>10} {a:>12} {b:>12} {c:>19} {ratio:>6} {d:>17} {ratio:>6}"
    )?;
    for &bytes in &options.sizes {
        let [openmpi, mpich, single, processes] = medians(options, bytes)?;
        let (size, peer) = (BinaryBytes(bytes).to_string(), openmpi.min(mpich));
        writeln!(
            out,
            "{size:>10} {openmpi:>12.2} {mpich:>12.2} {single:>19.2} {:>6.2} {processes:>17.2} {:>6.2}",
            peer / single,
            peer / processes
        )?;
    }
    Ok(())
}

/// The contenders take turns, so that a computer whose speed drifts favours none.
fn medians(options: &Options, bytes: u64) -> Result<[f64; CONTENDERS.len()]> {
    let pilot = ((32 << 20) / bytes).clamp(2, 1000);
    let mut series = CONTENDERS.map(|contender| (contender, pilot, Vec::new()));
    for (contender, iterations, _) in &mut series {
        let pilot_us = contender.time_us(options, bytes, pilot)?;
        *iterations = ((RUN_US / pilot_us) as u64).clamp(5, 1_000_000);
    }
    for _ in 0..options.repeats {
        for (contender, iterations, times) in &mut series {
            times.push(contender.time_us(options, bytes, *iterations)?);
        }
    }
    Ok(series.map(|(_, _, mut times)| {
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
    }))
}

impl Contender {
    fn name(self) -> String {
        match self {
            Self::Peer(name) => name.into(),
            Self::Jumar { callers, buffers } => format!("{callers}/{buffers}"),
        }
    }

    /// One run, which fails if its results are wrong.
    fn time_us(self, options: &Options, bytes: u64, iterations: u64) -> Result<f64> {
        let (collective, ranks) = (&options.collective, options.ranks);
        let time_us = match self {
            Self::Peer(name) => {
                let args = format!("{name} {collective} {bytes} {iterations} {ranks}");
                run(RUN_PEER, &args, options.timeout).and_then(|text| {
                    let last = text.lines().last().and_then(|line| line.parse().ok());
                    last.with_context(|| format!("expected a time, not {text:?}"))
                })
            }
            Self::Jumar { callers, buffers } => {
                // The peers warm up for as many calls.
                let warm_up = 1 + iterations / 10;
                let args = format!(
                    "bench {collective} --ranks {ranks} -b {bytes} -e {bytes} -n {iterations} \
                     -w {warm_up} --callers {callers} --buffers {buffers} --format json"
                );
                run(env!("CARGO_BIN_EXE_jumar"), &args, options.timeout).and_then(|text| {
                    let json: serde_json::Value = serde_json::from_str(&text)?;
                    json["rows"][0]["wall_us"].as_f64().context("no wall_us")
                })
            }
        };
        time_us.with_context(|| format!("{} at {}", self.name(), BinaryBytes(bytes)))
    }
}

/// The standard output of a program that succeeds in time.
fn run(program: &str, args: &str, timeout_s: u32) -> Result<String> {
    // Not a pipe, which a rank that outlives its launcher would hold open.
    let mut output = tempfile::tempfile()?;
    let status = Command::new("timeout")
        .args(["--foreground", "--kill-after=5"])
        .args([&timeout_s.to_string(), program])
        .args(args.split(' '))
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .status()
        .context("cannot run timeout, from the package coreutils")?;
    ensure!(
        status.code() != Some(TIMED_OUT),
        "it did not finish within --timeout {timeout_s}"
    );
    let mut text = String::new();
    output.rewind()?;
    output.read_to_string(&mut text)?;
    ensure!(status.success(), "it failed with {status}\n{text}");
    Ok(text)
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    (bytes.ok())
        .filter(|bytes| (1..=MAX_BYTES).contains(bytes))
        .ok_or("expected from 1 to 4G bytes, such as 8, 4K or 16M")
}

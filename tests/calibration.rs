//! The timing model against what others measured on real devices. Each row of the table names its
//! source. `cargo test --workspace --test calibration -- --nocapture` prints the errors.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::time::Duration;

use jumar::hal::net::{Connection, ConnectionState, Path};
use jumar::hal::{Access, QueuePairConfig, Task};
use jumar::testing::{Cluster, Mode, machine_in};
use jumar::topology::{Preset, Topology};
use jumar::{Chip, DataType, ReduceOp, Result};

const PUBLISHED: &str = include_str!("data/published-timings.csv");
/// The source sent 128 MiB in blocks. Each takes the model as long as the first.
const BLOCKS: usize = 4;

struct Row<'a> {
    chip: Chip,
    ranks: usize,
    servers: usize,
    operation: &'a str,
    bytes: usize,
    engine: &'a str,
    measured_us: f64,
}

/// The rows that say on which chip they were measured.
fn rows() -> impl Iterator<Item = Row<'static>> {
    PUBLISHED.lines().skip(1).filter_map(|line| {
        let fields: Vec<_> = line.split(',').collect();
        let chip = match fields[1] {
            "910B" => Chip::Ascend910B,
            "910_93" => Chip::Ascend910_93,
            _ => return None,
        };
        let [ranks, servers, bytes] = [2, 3, 5].map(|index| fields[index].parse().unwrap());
        let by_rate = || bytes as f64 / fields[8].parse::<f64>().unwrap() / 1e3;
        Some(Row {
            chip,
            ranks,
            servers,
            operation: fields[4],
            bytes,
            engine: fields[9],
            measured_us: fields[7].parse().unwrap_or_else(|_| by_rate()),
        })
    })
}

/// One block of a stream of one-sided transfers.
fn one_sided(row: &Row) -> Result<Duration> {
    let preset = Preset::for_chip(row.chip);
    let is_roce = row.engine.starts_with("ROCE");
    let peer = match (row.chip, row.servers) {
        // The first device that only RoCE reaches.
        (Chip::Ascend910_93, _) if is_roce => 768,
        // Not the other die of the package.
        (_, 1) => 2,
        _ => preset.ranks_per_server(),
    };
    let machine = machine_in(&Topology::preset(preset, peer + 1)?, Mode::TIMING_ONLY)?;
    let npus = [machine.npu(0)?, machine.npu(peer)?];
    let mut ends = npus.each_ref().map(|npu| match is_roce {
        true => Connection::new(npu, Path::Roce(QueuePairConfig::default())),
        false => Connection::new(npu, Path::Mapped),
    });
    for end in &mut ends {
        assert_eq!(end.poll()?, ConnectionState::Exchangeable);
    }
    let records = [ends[0].record()?, ends[1].record()?];
    ends[0].import(&records[1])?;
    ends[1].import(&records[0])?;
    let [via, back] = ends.each_ref().map(|end| end.id().unwrap());
    let own = npus[0].allocate(DataType::U8, row.bytes)?;
    let theirs = npus[1].allocate(DataType::U8, row.bytes)?;
    let (_region, exported) = npus[1].register(back, theirs.all(), Access::ReadWrite)?;
    let (_import, remote) = npus[0].import_region(via, &exported)?;
    let (local, reduce) = (own.all().span(), None);
    let task = match row.operation {
        "read" => Task::Read {
            via,
            from: remote,
            to: local,
            reduce,
        },
        _ => Task::Write {
            via,
            from: local,
            to: remote,
            reduce,
            then: None,
        },
    };
    let device = npus[0].device();
    let stream = device.create_stream()?;
    // SAFETY: nothing else uses the buffers, and they outlive the stream.
    assert_eq!(unsafe { device.submit(stream, &[task; BLOCKS]) }?, BLOCKS);
    let ended = device.wait_any(&[(stream, BLOCKS as u64)], Duration::from_secs(60));
    device.destroy_stream(stream)?;
    assert!(ended?.is_some());
    Ok(machine.now().unwrap() / BLOCKS as u32)
}

/// On registered buffers, by the algorithm that `auto` picks.
fn collective(row: &Row) -> Result<Duration> {
    let cluster = Cluster::in_mode(row.chip, row.ranks, Mode::TIMING_ONLY)?;
    cluster.run(|rank| {
        let block = rank.npu.allocate(DataType::F32, row.bytes / 4)?;
        let all = (rank.npu).allocate(DataType::F32, row.ranks * row.bytes / 4)?;
        let (comm, stream) = (&rank.comm, &rank.stream);
        let windows = [comm.register(block.clone())?, comm.register(all.clone())?];
        match row.operation {
            "allgather" => comm.all_gather(&block, &all, stream)?,
            _ => comm.reduce_scatter(&all, &block, ReduceOp::Sum, stream)?,
        }
        Ok(windows)
    })?;
    Ok(cluster.now().unwrap())
}

#[test]
fn fitted_and_large_transfers_are_near_their_published_times() -> Result<()> {
    // Each row's size, and its modelled over its measured time.
    let mut series = BTreeMap::<_, Vec<(usize, f64)>>::new();
    for row in rows() {
        let modelled = match row.operation {
            "read" | "write" => one_sided(&row)?,
            _ => collective(&row)?,
        };
        let ratio = modelled.as_secs_f64() * 1e6 / row.measured_us;
        let name = (row.chip.name(), row.engine, row.servers, row.operation);
        series.entry(name).or_default().push((row.bytes, ratio));
    }

    println!("| Chip | Path | Servers | Operation | KiB | Smallest | Largest | Median | Worst |");
    println!("|---|---|--:|---|---|--:|--:|--:|--:|");
    let distance = |ratio: f64| ratio.max(1.0 / ratio);
    let (mut fitted, mut largest) = (Vec::new(), Vec::new());
    for ((chip, engine, servers, operation), points) in &series {
        let ((least, first), (most, last)) = (points[0], points[points.len() - 1]);
        let mut ratios: Vec<_> = points.iter().map(|point| point.1).collect();
        ratios.sort_by(|a, b| distance(*a).total_cmp(&distance(*b)));
        let (median, worst) = (ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
        let (least, most) = (least >> 10, most >> 10);
        println!(
            "| {chip} | {engine} | {servers} | {operation} | {least} to {most} \
             | {first:.2} | {last:.2} | {median:.2} | {worst:.2} |"
        );
        if *engine == "HCCS (hixl_cs)" {
            fitted.push(distance(worst));
        }
        if matches!(*operation, "read" | "write") {
            largest.push(distance(last));
        }
    }
    assert_eq!((fitted.len(), largest.len()), (4, 12));
    assert!(fitted.iter().all(|&factor| factor < 1.5), "{fitted:?}");
    assert!(largest.iter().all(|&factor| factor < 1.65), "{largest:?}");
    Ok(())
}

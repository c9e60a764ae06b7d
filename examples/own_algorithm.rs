//! An all-reduce of your own: written, checked, and run on eight mock devices.
//!
//! ```sh
//! cargo run --example own_algorithm -- my-ring.json
//! jumar check my-ring.json
//! jumar bench all-reduce --plan my-ring.json
//! ```

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};

use jumar::plan::Area::{Input, Output};
use jumar::plan::Builder;
use jumar::testing::Cluster;
use jumar::topology::{Preset, Topology};
use jumar::{Collective, ReduceOp};

const RANKS: u32 = 8;

/// Each chunk goes round the ring twice: for `adding_steps` to be summed, then to be handed out.
pub fn ring(ranks: u32, adding_steps: u32) -> Builder {
    let mut plan = Builder::new("my-ring", Collective::AllReduce, ranks).chunks_per_block(ranks);
    for rank in 0..ranks {
        plan.copy(rank, Input.of(rank, 0..ranks), Output.of(rank, 0..ranks));
    }
    for step in 0..2 * (ranks - 1) {
        plan.next_step();
        for rank in 0..ranks {
            let left = (rank + ranks - 1) % ranks;
            let chunk = (left + 2 * ranks - step) % ranks;
            let (from, to) = (Output.at(left, chunk), Output.at(rank, chunk));
            if step < adding_steps {
                plan.reduce(rank, from, to);
            } else {
                plan.copy(rank, from, to);
            }
        }
    }
    plan
}

/// Shows a wrong plan refused, and a right one run.
pub fn demonstrate() -> Result<(), Box<dyn Error>> {
    // One step too many adds. There is no `CheckedPlan` of that, so it cannot run.
    let refusal = ring(RANKS, RANKS)
        .check()
        .expect_err("it adds inputs twice");
    println!("refused: {refusal}");

    let mut config = Cluster::config();
    config.plans.push(ring(RANKS, RANKS - 1).check()?);
    let topology = Topology::preset(Preset::Ascend950, RANKS as usize)?;
    let cluster = Cluster::with_config(&topology, &config)?;
    let sums = cluster.run(|rank| {
        let data = rank.npu.upload(&[rank.id as f32; 1000])?;
        rank.comm
            .all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
        Ok((rank.comm.last_algorithm(), data))
    })?;
    for (algorithm, sum) in sums {
        assert_eq!(algorithm, "my-ring");
        assert_eq!(sum.to_vec::<f32>()?, [28.0; 1000]);
    }
    println!("my-ring gave every rank the sum 28");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    demonstrate()?;
    if let Some(path) = std::env::args_os().nth(1) {
        let mut file = BufWriter::new(File::create(path)?);
        ring(RANKS, RANKS - 1).check()?.write_json(&mut file)?;
        file.flush()?;
    }
    Ok(())
}

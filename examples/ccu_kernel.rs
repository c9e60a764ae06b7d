//! A CCU kernel of your own, on four mock devices: a prefix sum, in which each rank gets the sum
//! of its own input and those of all ranks before it.
//!
//! ```sh
//! cargo run --example ccu_kernel
//! ```
#![allow(unsafe_code)]

use jumar::ccu::{Arithmetic, Builder, Mesh, Program, Run};
use jumar::mock::Machine;
use jumar::{Chip, DataType, ReduceOp, Result};

const RANKS: usize = 4;
const COUNT: usize = 100_000;

fn prefix_sum(k: &mut Builder<'_>) {
    let (input, output, size) = (k.address("input"), k.address("output"), k.size("bytes"));
    let [inputs] = k.exchange([input]);
    let sum = Arithmetic::new(DataType::I32, ReduceOp::Sum);
    match k.position() {
        0 => k.broadcast(input, &[output], size),
        own => k.reduce(&inputs[..=own], &[output], size, sum),
    }
}

/// Prints a line for each rank, if its sums are right.
pub fn main() -> Result<()> {
    let machine = Machine::new(Chip::Ascend950, RANKS)?;
    let npus = (0..RANKS).map(|id| machine.npu(id));
    let npus = npus.collect::<Result<Vec<_>>>()?;
    // Declared before the meshes, so that it outlives them even after an error.
    let mut ranks = Vec::new();
    let mut meshes = Mesh::of_all(&npus, &[RANKS])?;

    for (rank, (npu, mesh)) in npus.iter().zip(&mut meshes).enumerate() {
        let program = Program::build(mesh.layout()?, "prefix sum", prefix_sum)?;
        let input = npu.upload(&vec![10i32.pow(rank as u32); COUNT])?;
        let output = npu.allocate(DataType::I32, COUNT)?;
        let (from, to) = (input.all().span(), output.all().span());
        let arguments = vec![from.addr.0, to.addr.0, from.len];
        ranks.push((npu.stream()?, input, output));
        // SAFETY: all ranks run this kernel, and leave the buffers alone until it has finished.
        unsafe { mesh.launch(&ranks[rank].0, &program, &[Run { die: 0, arguments }]) }?;
    }

    for ((stream, _, output), expected) in ranks.iter().zip([1, 11, 111, 1111]) {
        stream.synchronize()?;
        assert_eq!(output.to_vec::<i32>()?, vec![expected; COUNT]);
        println!("{COUNT} sums of {expected}");
    }
    Ok(())
}

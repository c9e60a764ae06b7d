//! All-to-all, from memory to memory. Its elements are bytes.

use super::{Form, Job, Scratch};
use crate::ccu::{Address, Arithmetic, Builder, Var};

pub(super) const LINE: Form = Form {
    program: line,
    arguments,
    scratch: Scratch::Input,
};

/// Peers would write over the input of a rank in place, so it sends from a copy.
fn line(k: &mut Builder<'_>, _: Arithmetic) {
    let (input, stride) = (k.address("input"), k.value("its stride"));
    let (source, source_stride) = (k.address("source"), k.value("its stride"));
    let (staged, output) = (k.value("staged bytes"), k.address("output"));
    let (block, bytes) = (k.value("own block"), k.value("bytes"));

    let sources = blocks(k, source, source_stride);
    k.unless_equal(staged, 0, |k| {
        let inputs = blocks(k, input, stride);
        copy_each(k, &inputs, &sources, staged);
    });
    let [outputs] = k.exchange([output]);
    let targets = k.offsets(&outputs, block);
    copy_each(k, &sources, &targets, bytes);
}

/// One for each rank.
fn blocks(k: &mut Builder<'_>, first: Address, stride: Var) -> Vec<Address> {
    let mut blocks = vec![first];
    for nth in 1..k.side() {
        blocks.push(k.offset(blocks[nth - 1], stride));
    }
    blocks
}

fn copy_each(k: &mut Builder<'_>, from: &[Address], to: &[Address], bytes: Var) {
    let pairs = from.iter().zip(to);
    let copies: Vec<_> = pairs.map(|(&from, &to)| k.copy(from, to, bytes)).collect();
    k.wait(copies);
}

fn arguments(job: &Job, _: u8) -> Vec<u64> {
    let [source, staged] = job.staged();
    let source_stride = if job.is_in_place { staged } else { job.stride };
    vec![
        job.input,
        job.stride,
        source,
        source_stride,
        staged,
        job.output,
        job.own_block(),
        job.count,
    ]
}

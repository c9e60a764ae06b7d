//! All-gather. Its elements are bytes.

use super::{Form, Job, Scratch};
use crate::ccu::{Address, Arithmetic, Builder, Size, Var};

pub(super) const LINE: Form = Form {
    program: line,
    arguments: |job, _| vec![job.input, job.output, job.own_block(), job.count],
    scratch: Scratch::Nothing,
};

pub(super) const GRID: Form = Form {
    program: grid,
    arguments: grid_arguments,
    scratch: Scratch::Nothing,
};

fn line(k: &mut Builder<'_>, _: Arithmetic) {
    let (input, output) = (k.address("input"), k.address("output"));
    let (block, size) = (k.value("own block"), k.size("bytes"));
    spread(k, input, output, block, size);
}

/// Writes `input` into every output of the axis at `block`, and returns those outputs.
pub(super) fn spread(
    k: &mut Builder<'_>,
    input: Address,
    output: Address,
    block: Var,
    size: Size,
) -> Vec<Address> {
    let [outputs] = k.exchange([output]);
    let targets = k.offsets(&outputs, block);
    k.broadcast(input, &targets, size);
    outputs
}

/// Each die spreads one half of the block, and then passes on the halves that the other received.
fn grid(k: &mut Builder<'_>, _: Arithmetic) {
    let (input, output) = (k.address("own half"), k.address("output"));
    let (block, size) = (k.value("its place"), k.size("its bytes"));
    let (at, step) = (k.value("first received half"), k.value("step"));
    let received = k.size("received bytes");
    let mut outputs = spread(k, input, output, block, size);
    k.barrier();
    k.meet_other_die();

    outputs.remove(k.position());
    let blocks = k.variable(k.shape().side(k.die() ^ 1) as u64);
    k.repeat(blocks, |k| {
        let (source, targets) = (k.offset(output, at), k.offsets(&outputs, at));
        k.broadcast(source, &targets, received);
        k.add(at, step);
    });
}

fn grid_arguments(job: &Job, die: u8) -> Vec<u64> {
    let (own, other) = (job.half(die), job.half(die ^ 1));
    let [first, step] = job.blocks_of_axis(die ^ 1);
    let (input, place) = (job.input + own.start, job.own_block() + own.start);
    vec![
        input,
        job.output,
        place,
        own.len,
        first + other.start,
        step,
        other.len,
    ]
}

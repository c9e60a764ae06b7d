//! Reduce-scatter.

use super::{Form, Job, Scratch};
use crate::ccu::{Address, Arithmetic, Builder, Size, Var};

pub(super) const LINE: Form = Form {
    program: line,
    arguments: |job, _| {
        let [block, bytes] = [job.own_block(), job.count].map(|count| count * job.input_size);
        vec![job.input, job.output, block, bytes]
    },
    scratch: Scratch::Nothing,
};

pub(super) const GRID: Form = Form {
    program: grid,
    arguments: grid_arguments,
    scratch: Scratch::Results(|shape| shape.side(0).max(shape.side(1))),
};

fn line(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, output) = (k.address("input"), k.address("output"));
    let (block, size) = (k.value("own block"), k.size("bytes"));
    collect(k, [input, output], block, size, arithmetic);
}

/// Reduces what every input of the axis has at `block` into `output`.
pub(super) fn collect(
    k: &mut Builder<'_>,
    [input, output]: [Address; 2],
    block: Var,
    size: Size,
    arithmetic: Arithmetic,
) {
    let [inputs] = k.exchange([input]);
    let sources = k.offsets(&inputs, block);
    k.reduce(&sources, &[output], size, arithmetic);
}

/// Each die reduces one half of the blocks that the other's axis will need, into the scratch
/// memory. Then it finishes the half of its own block that the other dies have begun.
fn grid(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, scratch) = (k.address("input"), k.address("scratch"));
    let (from, from_step) = (k.value("first half"), k.value("step"));
    let (to, to_step) = (k.value("first partial"), k.value("bytes of a partial"));
    let first_size = k.size("bytes of a half");
    let (partial, output) = (k.value("own partial"), k.address("its output"));
    let second_size = k.size("its bytes");

    let [inputs, scratches] = k.exchange([input, scratch]);
    let blocks = k.variable(k.shape().side(k.die() ^ 1) as u64);
    k.repeat(blocks, |k| {
        let (sources, target) = (k.offsets(&inputs, from), k.offset(scratch, to));
        k.reduce(&sources, &[target], first_size, arithmetic);
        k.add(from, from_step);
        k.add(to, to_step);
    });
    k.meet_other_die();
    k.barrier();

    let partials = k.offsets(&scratches, partial);
    k.reduce(&partials, &[output], second_size, arithmetic.of_results());
}

fn grid_arguments(job: &Job, die: u8) -> Vec<u64> {
    let (own, other) = (job.half(die), job.half(die ^ 1));
    let [first, step] = job.blocks_of_axis(die ^ 1);
    // The partials of die 1 lie behind those of die 0.
    let partials = |die: u8| job.half(die).start * job.shape.side(1) as u64;
    let own_partial = partials(die ^ 1) + job.shape.position(die) as u64 * other.len;
    let (narrow, wide) = (job.input_size, job.output_size);
    vec![
        job.input,
        job.scratch,
        (first + own.start) * narrow,
        step * narrow,
        partials(die) * wide,
        own.len * wide,
        own.len * narrow,
        own_partial * wide,
        job.output + other.start * wide,
        other.len * wide,
    ]
}

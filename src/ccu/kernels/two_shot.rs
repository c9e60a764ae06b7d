//! All-reduce in which each element is reduced by one rank. The result goes from the slices
//! straight to all outputs.

use super::{Form, Job, Scratch};
use crate::ccu::{Arithmetic, Builder};

pub(super) const LINE: Form = Form {
    program: line,
    arguments: |job, _| {
        let own = job.all().cut(job.shape.rank(), job.shape.ranks());
        let (narrow, wide) = (job.input_size, job.output_size);
        vec![
            job.input,
            job.output,
            own.start * narrow,
            own.start * wide,
            own.len * narrow,
        ]
    },
    scratch: Scratch::Nothing,
};

pub(super) const GRID: Form = Form {
    program: grid,
    arguments: grid_arguments,
    scratch: Scratch::Results(|_| 1),
};

fn line(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, output) = (k.address("input"), k.address("output"));
    let (from, to, size) = (
        k.value("own part"),
        k.value("its result"),
        k.size("its bytes"),
    );
    let [inputs, outputs] = k.exchange([input, output]);
    let (sources, targets) = (k.offsets(&inputs, from), k.offsets(&outputs, to));
    k.reduce(&sources, &targets, size, arithmetic);
}

/// Each die reduces a part of one half into the scratch memory. The other dies all-reduce that
/// part across, and the first then spreads it along its own axis.
fn grid(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, scratch, output) = (
        k.address("input"),
        k.address("scratch"),
        k.address("output"),
    );
    let (from, to, size) = (
        k.value("own part"),
        k.value("its result"),
        k.size("its bytes"),
    );
    let result_size = k.size("bytes of its result");
    let (piece, piece_size) = (k.value("piece across"), k.size("its bytes"));

    let [inputs, scratches, mut outputs] = k.exchange([input, scratch, output]);
    let (sources, partial) = (k.offsets(&inputs, from), k.offset(scratch, to));
    k.reduce(&sources, &[partial], size, arithmetic);
    k.meet_other_die();
    k.barrier();

    let (partials, targets) = (k.offsets(&scratches, piece), k.offsets(&outputs, piece));
    k.reduce(&partials, &targets, piece_size, arithmetic.of_results());
    k.barrier();
    k.meet_other_die();

    outputs.remove(k.position());
    let (result, targets) = (k.offset(output, to), k.offsets(&outputs, to));
    k.broadcast(result, &targets, result_size);
}

fn grid_arguments(job: &Job, die: u8) -> Vec<u64> {
    let shape = job.shape;
    let part = |die| job.half(die).cut(shape.position(die), shape.side(die));
    let (own, piece) = (
        part(die),
        part(die ^ 1).cut(shape.position(die), shape.side(die)),
    );
    let (narrow, wide) = (job.input_size, job.output_size);
    vec![
        job.input,
        job.scratch,
        job.output,
        own.start * narrow,
        own.start * wide,
        own.len * narrow,
        own.len * wide,
        piece.start * wide,
        piece.len * wide,
    ]
}

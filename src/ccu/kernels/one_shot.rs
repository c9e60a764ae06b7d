//! All-reduce in which every rank reduces everything, in the order of the positions.

use super::{Form, Job, Scratch};
use crate::ccu::{Arithmetic, Builder};

pub(super) const LINE: Form = Form {
    program: line,
    arguments: |job, _| {
        let [source, staged] = job.staged();
        vec![
            job.input,
            source,
            staged,
            job.output,
            job.count * job.input_size,
        ]
    },
    scratch: Scratch::Input,
};

pub(super) const GRID: Form = Form {
    program: grid,
    arguments: grid_arguments,
    scratch: Scratch::Results(|_| 1),
};

/// A rank in place would write over what its peers still read, so it gives them a copy.
fn line(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, source, staged) = (
        k.address("input"),
        k.address("source"),
        k.value("staged bytes"),
    );
    let (output, size) = (k.address("output"), k.size("bytes"));
    let copied = k.copy(input, source, staged);
    k.wait([copied]);
    let [sources] = k.exchange([source]);
    k.reduce(&sources, &[output], size, arithmetic);
}

/// Each die reduces one half into the scratch memory, and then finishes the other half.
fn grid(k: &mut Builder<'_>, arithmetic: Arithmetic) {
    let (input, partial) = (k.address("own half"), k.address("its partial"));
    let first_size = k.size("its bytes");
    let (other_partial, output) = (k.address("other partial"), k.address("its output"));
    let second_size = k.size("its bytes");

    let [inputs, partials] = k.exchange([input, other_partial]);
    k.reduce(&inputs, &[partial], first_size, arithmetic);
    k.meet_other_die();
    k.barrier();
    // In place, the other die's peers must have read this half before it is written.
    k.meet_other_die();
    k.reduce(&partials, &[output], second_size, arithmetic.of_results());
}

fn grid_arguments(job: &Job, die: u8) -> Vec<u64> {
    let (own, other) = (job.half(die), job.half(die ^ 1));
    let (narrow, wide) = (job.input_size, job.output_size);
    vec![
        job.input + own.start * narrow,
        job.scratch + own.start * wide,
        own.len * narrow,
        job.scratch + other.start * wide,
        job.output + other.start * wide,
        other.len * wide,
    ]
}

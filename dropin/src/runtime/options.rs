//! Settings of things that the mock lacks, which frameworks make at their start.

use crate::abi::{Char, Enum, Ptr};
use crate::process::Process;
use crate::refusal::{Cause, Result, within};

const MAX_TEXT: usize = 4096;
/// Not "not supported", of which `torch_npu` only warns before it carries on.
const NO_SUCH_OPERATOR: i32 = 100024;

/// Deterministic kernels, debug kernels and strong consistency. The mock's kernels always repeat.
pub type SystemOptions = [i64; 3];

fn index_of(option: Enum) -> Result<usize> {
    within("opt", option, 0..=2).map(|()| option as usize)
}

pub fn set(process: &Process, option: Enum, value: i64) -> Result<()> {
    process.runtime().system_options[index_of(option)?] = value;
    Ok(())
}

pub fn get(process: &Process, option: Enum, value: Ptr<i64>) -> Result<()> {
    value.write("value", process.runtime().system_options[index_of(option)?])
}

/// A kernel always ends, and a wait for an event ends when the event's stream fails.
pub fn set_timeout(_: &Process, _seconds: u32) -> Result<()> {
    Ok(())
}

/// It compiles nothing, so no option matters.
pub fn set_for_compiler(_: &Process, _option: Enum, value: Ptr<Char>) -> Result<()> {
    value.read_text("value", MAX_TEXT).map(drop)
}

/// Where PyTorch turns on the 910 family when it finds no `aclnn` kernel. It calls from a thread of
/// its own, whose failure can reach the program after that has read the result. So waits fail too.
pub fn refuse_operator(process: &Process, name: Ptr<Char>) -> Result<()> {
    let name = name.read_text("opType", MAX_TEXT)?;
    let refusal = Cause::Code(NO_SUCH_OPERATOR).because(format_args!(
        "the mock has no operator {name}: it runs collectives, so compute on the CPU"
    ));
    if let Ok(context) = process.runtime().current() {
        (context.lost_operator).get_or_init(|| refusal.clone().routine());
    }
    Err(refusal)
}

/// The mock keeps no log of the program's own.
pub fn log() -> Result<()> {
    Ok(())
}

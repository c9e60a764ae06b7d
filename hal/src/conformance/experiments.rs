//! Questions that the vendor's documents leave open. Any answer passes, and is reported.

use std::thread;

use super::expect::{Checked, pattern, require};
use super::lane::GLANCE;
use super::rig::{Rig, copy, part, record};
use crate::{Access, DataType, ReduceOp, Reduction, Reductions, Result, Task};

checks! { experiments:
    Once a_double_record,
    Once integer_overflow_in_a_copy,
    EachPath integer_overflow_in_a_transfer,
    Once rounding_in_a_copy,
    EachPath rounding_in_a_transfer,
    EachUbPath ub_posted_by_the_host,
}

/// A sum: its type, its name, and the bits of the target and of the source.
type Sum = (DataType, &'static str, u32, u32);

const OVERFLOWS: &[Sum] = &[
    (DataType::I8, "max + 1", 0x7f, 1),
    (DataType::I8, "min - 1", 0x80, 0xff),
    (DataType::I16, "max + 1", 0x7fff, 1),
    (DataType::I32, "max + 1", 0x7fff_ffff, 1),
    (DataType::I32, "min - 1", 0x8000_0000, u32::MAX),
    (DataType::U32, "max + 1", u32::MAX, 1),
];

/// The two ties tell rounding to even from truncating, and from rounding up.
const ROUNDINGS: &[Sum] = &[
    (DataType::F16, "2048 + 1", 0x6800, 0x3c00),
    (DataType::F16, "2050 + 1", 0x6801, 0x3c00),
    (DataType::F16, "max + max", 0x7bff, 0x7bff),
    (DataType::F16, "two subnormals", 1, 1),
    (DataType::Bf16, "256 + 1", 0x4380, 0x3f80),
    (DataType::Bf16, "258 + 1", 0x4381, 0x3f80),
    (DataType::Bf16, "max + max", 0x7f7f, 0x7f7f),
    (DataType::Bf16, "two subnormals", 1, 1),
];

fn a_double_record(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, notify) = (end.stream()?, end.notify()?);
    lane.run(&[record(notify), record(notify), end.wait(notify)])?;
    lane.queue(&[end.wait(notify)])?;
    if lane.reaches_within(lane.submitted(), 4 * GLANCE)? {
        rig.observe("two records", "let two waits pass");
        return Ok(());
    }
    rig.observe("two records", "let one wait pass");
    end.stream()?.run(&[record(notify)])?;
    Ok(lane.finish()?)
}

fn integer_overflow_in_a_copy(rig: &Rig) -> Checked {
    in_a_copy(rig, OVERFLOWS)
}

fn integer_overflow_in_a_transfer(rig: &Rig) -> Checked {
    in_a_transfer(rig, OVERFLOWS)
}

fn rounding_in_a_copy(rig: &Rig) -> Checked {
    in_a_copy(rig, ROUNDINGS)
}

fn rounding_in_a_transfer(rig: &Rig) -> Checked {
    in_a_transfer(rig, ROUNDINGS)
}

/// Reports each of `sums` that is claimed. `add` gets the target and the source, and gives the sum.
fn observe_sums(
    rig: &Rig,
    (engine, claimed): (&str, Reductions),
    sums: &[Sum],
    add: impl Fn(Option<Reduction>, &[u8], &[u8]) -> Result<Vec<u8>>,
) -> Result<()> {
    for &(dtype, name, target, source) in sums {
        let (op, size) = (ReduceOp::Sum, dtype.size() as usize);
        if claimed.contains(Reduction { dtype, op }) {
            let [target, source] = [target, source].map(u32::to_le_bytes);
            let sum = add(
                Some(Reduction { dtype, op }),
                &target[..size],
                &source[..size],
            )?;
            let digits: String = sum.iter().rev().map(|byte| format!("{byte:02x}")).collect();
            let subject = format_args!("{dtype} {name} in a {engine}");
            rig.observe(subject, format_args!("0x{digits}"));
        }
    }
    Ok(())
}

fn in_a_copy(rig: &Rig, sums: &[Sum]) -> Checked {
    let end = rig.first();
    let (lane, claimed) = (end.stream()?, end.device().info().capabilities.copy_reduces);
    observe_sums(rig, ("copy", claimed), sums, |reduce, target, source| {
        let (from, target) = (end.filled(source)?, end.filled(target)?);
        let to = target.addr;
        lane.run(&[Task::Copy { from, to, reduce }])?;
        end.download(target, target.len)
    })?;
    require_observations(rig)
}

fn in_a_transfer(rig: &Rig, sums: &[Sum]) -> Checked {
    let (link, can) = (rig.link()?, rig.path_capabilities()?);
    let (near, far, via) = (link.near, link.far, link.via);
    let (local, theirs) = (near.allocate(4)?, far.allocate(4)?);
    let (remote, (landed, notify)) = (link.share(theirs, Access::ReadWrite)?, link.notify()?);
    let (lane, receiver) = (near.stream()?, far.stream()?);
    observe_sums(
        rig,
        ("read", can.read_reduces),
        sums,
        |reduce, target, source| {
            let len = target.len() as u64;
            let (from, to) = (remote, part(local, 0, len));
            near.upload(target, to)?;
            far.upload(source, part(theirs, 0, len))?;
            lane.run(&[Task::Read {
                via,
                from,
                to,
                reduce,
            }])?;
            near.download(to, len)
        },
    )?;
    observe_sums(
        rig,
        ("write", can.write_reduces),
        sums,
        |reduce, target, source| {
            let len = target.len() as u64;
            let (from, to, then) = (part(local, 0, len), remote, Some(notify));
            near.upload(source, from)?;
            far.upload(target, part(theirs, 0, len))?;
            lane.run(&[Task::Write {
                via,
                from,
                to,
                reduce,
                then,
            }])?;
            receiver.run(&[far.wait(landed)])?;
            far.download(part(theirs, 0, len), len)
        },
    )?;
    require_observations(rig)
}

fn require_observations(rig: &Rig) -> Checked {
    let has_some = !rig.observations.borrow().is_empty();
    require(has_some, "no reduction is claimed")
}

/// The vendor's own collectives post from the device, so nobody is known to rely on this.
fn ub_posted_by_the_host(rig: &Rig) -> Checked {
    const LEN: u64 = 1 << 18;
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (new, old) = (pattern(1, LEN), pattern(2, LEN));
    let (source, target) = (near.filled(&new)?, far.filled(&old)?);
    let (back, kept) = (near.filled(&old)?, near.filled(&old)?);
    let (remote, (landed, notify)) = (link.share(target, Access::ReadWrite)?, link.notify()?);
    let observe = |subject, bytes: Vec<u8>| match bytes {
        _ if bytes == new => rig.observe(subject, "moved everything"),
        _ if bytes == old => rig.observe(subject, "moved nothing"),
        _ => rig.observe(subject, "moved a part, or wrong bytes"),
    };

    let (lane, gate) = (near.stream()?, near.notify()?);
    lane.queue(&[near.wait(gate), link.write(source, remote, Some(notify))])?;
    thread::sleep(GLANCE);
    observe("a write before its doorbell", far.download(target, LEN)?);
    near.stream()?.run(&[record(gate)])?;
    far.stream()?.run(&[far.wait(landed)])?;
    observe("a write at its notify", far.download(target, LEN)?);
    lane.run(&[link.read(remote, back), copy(back, kept)])?;
    observe("a read at its doorbell's end", near.download(kept, LEN)?);
    Ok(())
}

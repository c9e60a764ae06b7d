//! Tasks that fail: how that is reported, and what it leaves untouched.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use super::expect::{Checked, pattern, require};
use super::host::call;
use super::lane::GLANCE;
use super::link::Link;
use super::rig::{Held, Rig, copy, part, record};
use crate::{Access, Error, ErrorKind, FaultStatus, RemoteAddr, Result, Span, Task};

checks! { faults:
    Once a_wait_times_out_in_whole_seconds,
    Once a_panic_fails_its_host_task,
    Once a_new_stream_runs_after_a_fault,
    Once a_copy_stays_within_its_allocations,
    EachPath a_region_grants_only_its_rights,
    EachPath a_region_grants_only_its_range,
    EachPath a_deregistered_region_cannot_be_written,
    EachPath a_deregistered_region_cannot_be_read,
    EachPath a_withdrawn_notify_is_out_of_reach,
}

/// Runs `bad` as a stream's second task. The stream must stop there, and keep giving its error.
fn stops_its_stream(rig: &Rig, bad: Task, kind: ErrorKind, what: &str) -> Result<Error> {
    let end = rig.first();
    let (bytes, old) = (pattern(1, 64), pattern(2, 64));
    let (source, before, after) = (end.filled(&bytes)?, end.filled(&old)?, end.filled(&old)?);
    let (lane, tasks) = (
        end.stream()?,
        [copy(source, before), bad, copy(source, after)],
    );
    let error = lane.error_of(&tasks, what)?;
    ensure!(error.kind() == kind, "{what} gave {error:?}, not {kind:?}");
    let blamed = error.fault().map(|fault| (fault.device, fault.task));
    let culprit = Some((end.device().info().id, 1));
    ensure!(
        blamed == culprit,
        "{what} was blamed on device and task {blamed:?}, not {culprit:?}"
    );
    for (method, later) in [
        ("progress", lane.progress().err()),
        ("submit", lane.offer(&tasks[2..]).err()),
        (
            "wait_any",
            end.device().wait_any(&[(lane.id, 3)], GLANCE).err(),
        ),
    ] {
        ensure!(
            later.as_ref() == Some(&error),
            "{method} gave {later:?} after {error:?}"
        );
    }
    end.release(Held::Stream(lane.id))?;
    end.holds(before, &bytes, "the target of the task before a failed one")?;
    end.holds(after, &old, "the target of the task after a failed one")?;
    Ok(error)
}

fn a_wait_times_out_in_whole_seconds(rig: &Rig) -> Checked {
    let wait = Task::Wait {
        notify: rig.first().notify()?,
        timeout: Duration::from_millis(1),
    };
    let started = Instant::now();
    stops_its_stream(rig, wait, ErrorKind::Timeout, "a wait that nobody records")?;
    let waited = started.elapsed();
    // The device's clock is not the host's.
    ensure!(
        waited >= Duration::from_millis(900),
        "1 ms was rounded up to only {waited:?}"
    );
    Ok(())
}

fn a_panic_fails_its_host_task(rig: &Rig) -> Checked {
    require(cfg!(panic = "unwind"), "this program aborts on a panic")?;
    let end = rig.first();
    // Unlike `panic!`, this prints nothing.
    let panics = end.function(|_| resume_unwind(Box::new(())))?;
    let error = stops_its_stream(rig, call(panics, 0), ErrorKind::Fault, "a panic")?;
    let status = error.fault().map(|fault| fault.status);
    ensure!(
        status == Some(FaultStatus::Host),
        "a panic was reported as {status:?}"
    );
    Ok(end.stream()?.run(&[call(end.function(drop)?, 0)])?)
}

/// The vendor's runtime stops either a whole context at a failed task, or nothing at all.
fn a_new_stream_runs_after_a_fault(rig: &Rig) -> Checked {
    let end = rig.first();
    let (notify, timeout) = (end.notify()?, Duration::from_millis(1));
    let failed = end.stream()?;
    failed.error_of(
        &[Task::Wait { notify, timeout }],
        "a wait that nobody records",
    )?;
    end.release(Held::Stream(failed.id))?;
    let queued = (end.stream()).and_then(|lane| lane.queue(&[record(notify)]).map(|()| lane));
    require(
        queued.is_ok(),
        "a fault stops the device until it is opened again",
    )?;
    Ok(queued?.finish()?)
}

/// A backend may refuse a bad task itself, or leave that to the chip.
fn is_refusal_or_fault(error: &Error, what: &str) -> Result<()> {
    let fits = match error.kind() {
        ErrorKind::Fault => error.fault().is_some(),
        kind => kind == ErrorKind::InvalidArgument,
    };
    ensure!(
        fits,
        "{what} gave {error:?}, neither a refusal nor a fault with its report"
    );
    Ok(())
}

fn a_copy_stays_within_its_allocations(rig: &Rig) -> Checked {
    let end = rig.first();
    let (live, freed) = (end.allocate(4096)?, end.allocate(4096)?);
    let lanes = [end.stream()?, end.stream()?, end.stream()?];
    end.release(Held::Memory(freed))?;
    for (lane, (task, what)) in lanes.iter().zip([
        (copy(freed, live), "a copy from freed memory"),
        (
            copy(part(live, 0, 64), part(live, 4064, 64)),
            "a copy past the end",
        ),
        (
            copy(part(live, 0, 64), part(live, 32, 64)),
            "a copy onto its own source",
        ),
    ]) {
        is_refusal_or_fault(&lane.error_of(&[task], what)?, what)?;
    }
    Ok(())
}

const PAGE: u64 = 4096;

/// A region of one whole page with memory on both sides, on a connection of its own: a failure may
/// leave a connection unusable, and a transport may round a region to pages.
struct Target<'a> {
    link: Link<'a>,
    memory: Span,
    /// Where the region starts in `memory`.
    start: u64,
    region: Held,
    remote: RemoteAddr,
    local: Span,
}

impl<'a> Target<'a> {
    fn new(rig: &'a Rig, access: Access) -> Checked<Self> {
        let link = rig.link()?;
        let memory = link.far.filled(&pattern(1, 4 * PAGE))?;
        let start = 2 * PAGE - memory.addr.0 % PAGE;
        let (region, exported) = link.register(part(memory, start, PAGE), access)?;
        Ok(Self {
            link,
            memory,
            start,
            region: Held::Region(region),
            remote: link.import_region(&exported)?.1,
            local: link.near.filled(&pattern(2, 64))?,
        })
    }

    fn at(&self, offset: i64) -> RemoteAddr {
        let addr = self.remote.addr.wrapping_add_signed(offset);
        RemoteAddr {
            addr,
            ..self.remote
        }
    }

    fn write(&self, offset: i64) -> Task {
        self.link.write(self.local, self.at(offset), None)
    }

    fn read(&self, offset: i64) -> Task {
        self.link.read(self.at(offset), self.local)
    }

    /// Runs `bad`, and a signal that must not arrive.
    fn error_of(&self, bad: Task, what: &str) -> Result<Error> {
        let Link { near, far, .. } = self.link;
        let (lane, (own, notify)) = (near.stream()?, self.link.notify()?);
        let error = lane.error_of(&[bad, self.link.signal(notify)], what)?;
        is_refusal_or_fault(&error, what)?;
        let waiting = format!("a wait for the signal behind {what}");
        far.stream()?.blocks_on(far.wait(own), &waiting)?;
        near.release(Held::Stream(lane.id))?;
        Ok(error)
    }

    /// `bad` must fail, and move no byte in either direction.
    fn denies(&self, bad: Task, what: &str) -> Result<Error> {
        let error = self.error_of(bad, what)?;
        let Link { near, far, .. } = self.link;
        far.holds(
            self.memory,
            &pattern(1, 4 * PAGE),
            format_args!("the peer after {what}"),
        )?;
        near.holds(
            self.local,
            &pattern(2, 64),
            format_args!("local memory after {what}"),
        )?;
        Ok(error)
    }
}

fn a_region_grants_only_its_rights(rig: &Rig) -> Checked {
    let target = Target::new(rig, Access::Read)?;
    target.denies(target.write(0), "a write to a read-only region")?;
    let target = Target::new(rig, Access::Write)?;
    target.denies(target.read(0), "a read of a write-only region")?;
    if let Some(reduction) = rig.path_capabilities()?.write_reduces.iter().next() {
        let target = Target::new(rig, Access::Write)?;
        let reduce = Task::Write {
            via: target.link.via,
            from: target.local,
            to: target.remote,
            reduce: Some(reduction),
            then: None,
        };
        target.denies(reduce, "a reduce into a write-only region")?;
    }
    Ok(())
}

fn a_region_grants_only_its_range(rig: &Rig) -> Checked {
    for (offset, place) in [(-64, "before"), (PAGE as i64, "after")] {
        let target = Target::new(rig, Access::ReadWrite)?;
        target.denies(
            target.write(offset),
            &format!("a write just {place} a region"),
        )?;
        let target = Target::new(rig, Access::ReadWrite)?;
        target.denies(
            target.read(offset),
            &format!("a read just {place} a region"),
        )?;
    }
    // How much of it lands within the region is left open.
    let target = Target::new(rig, Access::ReadWrite)?;
    target.error_of(target.write(PAGE as i64 - 63), "a write one byte too long")?;
    let end = target.start + PAGE;
    let (beyond, old) = (part(target.memory, end, PAGE), pattern(1, 4 * PAGE));
    let expected = &old[end as usize..][..PAGE as usize];
    Ok((target.link.far).holds(beyond, expected, "the bytes after a region")?)
}

fn a_deregistered_region_cannot_be_written(rig: &Rig) -> Checked {
    is_out_of_reach(rig, Target::write, "a write to a deregistered region")
}

fn a_deregistered_region_cannot_be_read(rig: &Rig) -> Checked {
    is_out_of_reach(rig, Target::read, "a read of a deregistered region")
}

fn is_out_of_reach<'a>(rig: &'a Rig, task: fn(&Target<'a>, i64) -> Task, what: &str) -> Checked {
    require(rig.path_capabilities()?.revokes, "the path cannot revoke")?;
    let target = Target::new(rig, Access::ReadWrite)?;
    let link = target.link;
    // A backend that remembers what worked once must forget it.
    link.near
        .stream()?
        .run(&[link.read(target.remote, link.near.allocate(64)?)])?;
    link.far.release(target.region)?;
    // Nor does a new region over the same bytes revive the old one.
    link.register(part(target.memory, target.start, PAGE), Access::ReadWrite)?;
    let error = target.denies(task(&target, 0), what)?;
    ensure!(
        error.kind() == ErrorKind::Fault,
        "{what} gave {error:?}, not a fault"
    );
    Ok(())
}

fn a_withdrawn_notify_is_out_of_reach(rig: &Rig) -> Checked {
    require(rig.path_capabilities()?.revokes, "the path cannot revoke")?;
    let link = rig.link()?;
    let (far, what) = (link.far, "a signal to a withdrawn notify");
    let own = far.notify()?;
    let (region, exported) = link.export(own)?;
    let (_, notify) = link.import_notify(&exported)?;
    far.release(Held::Region(region))?;
    is_refusal_or_fault(
        &link.near.stream()?.error_of(&[link.signal(notify)], what)?,
        what,
    )?;
    Ok(far
        .stream()?
        .blocks_on(far.wait(own), "a wait on a withdrawn notify")?)
}

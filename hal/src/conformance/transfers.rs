//! Reads, writes and signals between two devices.

use super::expect::{Checked, pattern, refused};
use super::lane::{LONG_RUN, run_together};
use super::notifies::{count_wait, counting};
use super::rig::{Held, Rig, copy, part, record};
use super::streams::OVERFLOW;
use crate::{Access, CountCondition, ErrorKind, PathKind, RemoteNotify};

checks! { transfers:
    EachPath a_signal_records_the_peers_notify,
    EachPath a_write_lands_before_its_notify,
    EachPath a_signal_on_another_connection_follows_writes,
    EachPath a_finished_write_has_left_its_source,
    EachPath a_finished_read_has_brought_its_bytes,
    EachPath transfers_wait_their_turn,
    EachPath a_full_ring_takes_what_fits,
    EachPath rings_wrap_in_a_long_exchange,
    EachPath streams_take_turns_on_a_connection,
    EachPath only_ub_sets_bits_of_a_counter,
}

/// The offsets in the source and in the target, and the length.
const CASES: [(u64, u64, u64); 6] = [
    (0, 0, 0),
    (1, 2, 1),
    (0, 8, 16),
    (7, 64, 17),
    (64, 3, 4097),
    (5, 9, 1 << 20),
];

/// A source, a target, and the target after the transfer.
fn case_bytes((from, to, len): (u64, u64, u64)) -> [Vec<u8>; 3] {
    let (source, target) = (pattern(1, len + 128), pattern(2, len + 128));
    let mut expected = target.clone();
    expected[to as usize..][..len as usize]
        .copy_from_slice(&source[from as usize..][..len as usize]);
    [source, target, expected]
}

fn a_signal_records_the_peers_notify(rig: &Rig) -> Checked {
    let link = rig.link()?;
    for link in [link, link.reversed()] {
        let (sender, receiver) = (link.near.stream()?, link.far.stream()?);
        let ((own, remote), (_, unrelated)) = (link.notify()?, link.notify()?);
        sender.run(&[link.signal(unrelated)])?;
        for what in ["a wait before any signal", "a second wait after one signal"] {
            receiver.blocks_on(link.far.wait(own), what)?;
            sender.run(&[link.signal(remote)])?;
            receiver.finish()?;
        }
    }
    Ok(())
}

fn a_write_lands_before_its_notify(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (sender, receiver, (own, notify)) = (near.stream()?, far.stream()?, link.notify()?);
    for case @ (from, to, len) in CASES {
        let [source, old, expected] = case_bytes(case);
        let source = part(near.filled(&source)?, from, len);
        let (target, seen) = (far.filled(&old)?, far.filled(&old)?);
        let remote = link.share(target, Access::Write)?.offset(to);
        let with_then = [link.write(source, remote, Some(notify))];
        let with_signal = [link.write(source, remote, None), link.signal(notify)];
        for (tasks, how) in [
            (&with_then[..], "its own notify"),
            (&with_signal, "a signal"),
        ] {
            far.upload(&old, target)?;
            let what = format!("a write of {len} bytes, seen after {how}");
            let look = [far.wait(own), copy(target, seen)];
            run_together([(&receiver, &look), (&sender, tasks)]).map_err(|e| e.context(&what))?;
            far.holds(seen, &expected, what)?;
        }
    }
    Ok(())
}

fn a_signal_on_another_connection_follows_writes(rig: &Rig) -> Checked {
    let (data, flags) = (rig.link()?, rig.link()?);
    let (near, far) = (data.near, data.far);
    let (bytes, old) = (pattern(1, 1 << 20), pattern(2, 1 << 20));
    let (source, target, seen) = (near.filled(&bytes)?, far.filled(&old)?, far.filled(&old)?);
    let (remote, (own, notify)) = (data.share(target, Access::Write)?, flags.notify()?);
    run_together([
        (&far.stream()?, &[far.wait(own), copy(target, seen)]),
        (
            &near.stream()?,
            &[data.write(source, remote, None), flags.signal(notify)],
        ),
    ])?;
    Ok(far.holds(
        seen,
        &bytes,
        "a write, seen after a signal on another connection",
    )?)
}

fn a_finished_write_has_left_its_source(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (sender, receiver, (own, notify)) = (near.stream()?, far.stream()?, link.notify()?);
    for len in [8, 1 << 20] {
        let (bytes, old) = (pattern(1, len), pattern(2, len));
        let (source, next, target) = (near.filled(&bytes)?, near.filled(&old)?, far.filled(&old)?);
        let write = link.write(source, link.share(target, Access::Write)?, None);
        sender.run(&[write, copy(next, source), link.signal(notify)])?;
        receiver.run(&[far.wait(own)])?;
        far.holds(target, &bytes, "a write whose source was reused at once")?;
    }
    Ok(())
}

fn a_finished_read_has_brought_its_bytes(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, lane) = (link.near, link.near.stream()?);
    for case @ (from, to, len) in CASES {
        let [source, old, expected] = case_bytes(case);
        let (target, seen) = (near.filled(&old)?, near.filled(&old)?);
        let remote = link.share(link.far.filled(&source)?, Access::Read)?;
        lane.run(&[
            link.read(remote.offset(from), part(target, to, len)),
            copy(target, seen),
        ])?;
        near.holds(
            seen,
            &expected,
            format_args!("a read of {len} bytes, seen by the next task"),
        )?;
    }
    Ok(())
}

/// A transport that is given its requests at submission must still not start them.
fn transfers_wait_their_turn(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (bytes, old) = (pattern(1, 8), pattern(2, 8));
    let (fresh, source, target) = (near.filled(&bytes)?, near.filled(&old)?, far.filled(&old)?);
    let (remote, (own, notify)) = (link.share(target, Access::Write)?, link.notify()?);
    let (sender, receiver, gate) = (near.stream()?, far.stream()?, near.notify()?);
    sender.queue(&[near.wait(gate), link.write(source, remote, Some(notify))])?;
    receiver.blocks_on(far.wait(own), "a wait for a write that is held back")?;
    near.stream()?.run(&[copy(fresh, source), record(gate)])?;
    sender.finish()?;
    receiver.finish()?;
    Ok(far.holds(
        target,
        &bytes,
        "a write whose source was filled after its submission",
    )?)
}

fn a_full_ring_takes_what_fits(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (bytes, old) = (pattern(1, 8 * OVERFLOW), pattern(2, 8 * OVERFLOW));
    let (source, target, back) = (near.filled(&bytes)?, far.filled(&old)?, near.filled(&old)?);
    let (remote, (own, notify)) = (link.share(target, Access::ReadWrite)?, link.notify()?);
    let (lane, opener, gate) = (near.stream()?, near.stream()?, near.notify()?);
    let overflow = |tasks: Vec<_>| {
        lane.queue(&[near.wait(gate)])?;
        let rest = lane.fill(&tasks)?;
        opener.run(&[record(gate)])?;
        lane.run(rest)
    };
    let words = || (0..OVERFLOW).map(|i| 8 * i);

    let writes = words().map(|at| link.write(part(source, at, 8), remote.offset(at), None));
    overflow(writes.chain([link.signal(notify)]).collect())?;
    far.stream()?.run(&[far.wait(own)])?;
    far.holds(target, &bytes, "more writes than a ring holds")?;
    overflow(
        words()
            .map(|at| link.read(remote.offset(at), part(back, at, 8)))
            .collect(),
    )?;
    Ok(near.holds(back, &bytes, "more reads than a ring holds")?)
}

/// Every word goes through one mailbox, so a notify that is early, lost or doubled shows. Requests
/// of several sizes take turns, so that some straddle a ring's end.
fn rings_wrap_in_a_long_exchange(rig: &Rig) -> Checked {
    const ROUNDS: u64 = LONG_RUN / 2;
    let (there, back) = rig.link().map(|link| (link, link.reversed()))?;
    let (near, far) = (there.near, there.far);
    let (bytes, old) = (pattern(1, 8 * ROUNDS), pattern(2, 8 * ROUNDS));
    let (source, echoes, log) = (near.filled(&bytes)?, near.filled(&old)?, far.filled(&old)?);
    let mailbox = far.allocate(8)?;
    let (remote, remote_log) = (
        there.share(mailbox, Access::Write)?,
        there.share(log, Access::Read)?,
    );
    let ((full, fill), (empty, drain)) = (there.notify()?, back.notify()?);
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for (round, at) in (0..ROUNDS).map(|round| (round, 8 * round)) {
        let word = part(source, at, 8);
        match round % 3 {
            0 => sends.extend([there.write(word, remote, None), there.signal(fill)]),
            _ => sends.push(there.write(word, remote, Some(fill))),
        }
        receives.extend([
            far.wait(full),
            copy(mailbox, part(log, at, 8)),
            back.signal(drain),
        ]);
        sends.extend([
            near.wait(empty),
            there.read(remote_log.offset(at), part(echoes, at, 8)),
        ]);
    }
    run_together([(&near.stream()?, &sends), (&far.stream()?, &receives)])?;
    far.holds(log, &bytes, "the words that were received")?;
    Ok(near.holds(echoes, &bytes, "the words that were read back")?)
}

fn streams_take_turns_on_a_connection(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let bytes = pattern(1, 64);
    let (source, target) = (near.filled(&bytes)?, far.filled(&pattern(2, 64))?);
    let (remote, (own, notify)) = (link.share(target, Access::Write)?, link.notify()?);
    let (lanes, receiver) = ([near.stream()?, near.stream()?], far.stream()?);
    for (lane, at) in lanes.iter().cycle().zip([0, 16, 32, 48]) {
        lane.run(&[link.write(part(source, at, 16), remote.offset(at), Some(notify))])?;
        receiver.run(&[far.wait(own)])?;
    }
    Ok(far.holds(target, &bytes, "what two streams wrote in turn")?)
}

fn only_ub_sets_bits_of_a_counter(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, counting(link.far)?);
    let counter = far.counter()?;
    let exported = far.device().export_counting_notify(link.far_via, counter);
    let exported = exported.inspect(|&(region, _)| far.keep(Held::Region(region)));
    if rig.path_kind()? != PathKind::Ub {
        return Ok(refused(
            exported,
            ErrorKind::Unsupported,
            "exporting a counter",
        )?);
    }
    let (_, notify) = link.import_notify(&exported?.1)?;
    let destroyed = far.release(Held::Counter(counter));
    refused(
        destroyed,
        ErrorKind::InUse,
        "destroying an exported counter",
    )?;

    let bits = |value| RemoteNotify { value, ..notify };
    let (source, remote) = (
        near.allocate(8)?,
        link.share(far.allocate(8)?, Access::Write)?,
    );
    let (sender, receiver) = (near.stream()?, far.stream()?);
    sender.run(&[link.signal(bits(0b001)), link.signal(bits(0b001))])?;
    let wait = count_wait(far, counter, CountCondition::Equal, 0b101, true);
    receiver.blocks_on(wait, "a wait for two bits after one")?;
    sender.run(&[link.write(source, remote, Some(bits(0b100)))])?;
    Ok(receiver.finish()?)
}

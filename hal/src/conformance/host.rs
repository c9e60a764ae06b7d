//! Host code in stream order.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use super::expect::{Checked, eventually, invalid, pattern, wrong};
use super::lane::LONG_RUN;
use super::rig::{Held, Rig, copy, record};
use crate::{HostFunctionId, Task};

checks! { host:
    Once functions_run_once_each_in_order,
    Once a_function_works_on_pinned_memory_between_copies,
    Once a_function_holds_its_stream_on_another_thread,
    Once a_removed_function_lasts_as_long_as_its_tasks,
    Both stale_and_foreign_functions_are_refused,
}

pub(super) fn call(function: HostFunctionId, argument: u64) -> Task {
    Task::Host { function, argument }
}

fn functions_run_once_each_in_order(rig: &Rig) -> Checked {
    let end = rig.first();
    let (sender, calls) = mpsc::channel();
    let function = end.function(move |argument| _ = sender.send(argument))?;
    // Fewer than a long run, since each costs a trip to another thread.
    let arguments: Vec<_> = (0..LONG_RUN / 5).map(|i| i << 40 | i).collect();
    let tasks: Vec<_> = arguments.iter().map(|&i| call(function, i)).collect();
    end.stream()?.run(&tasks)?;
    let calls: Vec<_> = calls.try_iter().collect();
    let right = calls
        .iter()
        .zip(&arguments)
        .take_while(|(a, b)| a == b)
        .count();
    let (made, all) = (calls.len(), arguments.len());
    ensure!(
        calls == arguments,
        "{all} tasks made {made} calls, and the first {right} were right"
    );
    Ok(())
}

fn a_function_works_on_pinned_memory_between_copies(rig: &Rig) -> Checked {
    let end = rig.first();
    let bytes = pattern(1, 1000);
    let (memory, pinned) = (end.filled(&bytes)?, end.pinned(1000)?);
    let function = end.function(move |addend| {
        let len = pinned.span().len as usize;
        // SAFETY: the rig keeps the memory, and the only stream that names it is held meanwhile.
        let bytes = unsafe { std::slice::from_raw_parts_mut(pinned.host().as_ptr(), len) };
        bytes
            .iter_mut()
            .for_each(|byte| *byte = byte.wrapping_add(addend as u8));
    })?;
    let pinned = pinned.span();
    let round = |addend| {
        [
            copy(memory, pinned),
            call(function, addend),
            copy(pinned, memory),
        ]
    };
    end.stream()?.run([round(3), round(40)].as_flattened())?;
    let expected: Vec<_> = bytes.iter().map(|byte| byte.wrapping_add(43)).collect();
    Ok(end.holds(memory, &expected, "what the host added to")?)
}

fn a_function_holds_its_stream_on_another_thread(rig: &Rig) -> Checked {
    let (end, patience) = (rig.first(), rig.patience);
    let ((entered, entries), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let function = end.function(move |_| {
        _ = entered.send(thread::current().id());
        _ = released
            .lock()
            .map(|released| released.recv_timeout(patience));
    })?;
    let lane = end.stream()?;
    lane.queue(&[call(function, 0)])?;
    let runner = entries.recv_timeout(patience);
    let runner = runner.map_err(|_| wrong("the function did not start with nobody waiting"))?;
    ensure!(
        runner != thread::current().id(),
        "the function ran inside submit"
    );
    lane.blocks_at(0, "a running host function")?;
    end.stream()?.run(&[record(end.notify()?)])?;
    drop(release);
    Ok(lane.finish()?)
}

fn a_removed_function_lasts_as_long_as_its_tasks(rig: &Rig) -> Checked {
    let end = rig.first();
    for runs in [true, false] {
        let (sender, calls) = mpsc::channel();
        let sender = Arc::new(sender);
        let captured = Arc::downgrade(&sender);
        let function = end.function(move |argument| _ = sender.send(argument))?;
        let (lane, gate) = (end.stream()?, end.notify()?);
        lane.queue(&[end.wait(gate), call(function, 7)])?;
        end.release(Held::Function(function))?;
        if runs {
            end.stream()?.run(&[record(gate)])?;
            lane.finish()?;
        }
        end.release(Held::Stream(lane.id))?;
        eventually(rig.patience, "a removed function to be dropped", || {
            Ok((captured.strong_count() == 0).then_some(()))
        })?;
        let (calls, expected) = (calls.try_iter().count(), usize::from(runs));
        ensure!(
            calls == expected,
            "a removed function ran {calls} times, not {expected}"
        );
    }
    Ok(())
}

fn stale_and_foreign_functions_are_refused(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let (lane, stale, foreign) = (end.stream()?, end.function(drop)?, other.function(drop)?);
    end.release(Held::Function(stale))?;
    let _successor = end.function(drop)?;
    for (id, what) in [
        (stale, "a removed function"),
        (foreign, "another device's function"),
    ] {
        invalid(lane.offer(&[call(id, 0)]), format_args!("calling {what}"))?;
        invalid(
            end.release(Held::Function(id)),
            format_args!("removing {what}"),
        )?;
    }
    Ok(())
}

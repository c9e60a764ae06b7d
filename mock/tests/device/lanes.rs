//! Operations that run on side lanes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use jumar_hal::{
    Buffer, DataType, Error, ErrorKind, MAX_SIDE_LANES, NotifyId, Npu, Operation, Owned, ReduceOp,
    Reduction, Result, Stream, Task,
};

use crate::{LONG, eventually, one_npu};

/// Forks a lane for each list of tasks, and joins them.
struct Forked {
    main: Vec<Task>,
    lanes: Vec<Vec<Task>>,
    /// Holds back the tasks of lane 0.
    is_held: AtomicBool,
    _notifies: Vec<[Owned<NotifyId>; 2]>,
}

fn record(notify: &Owned<NotifyId>) -> Task {
    let notify = notify.id();
    Task::Record { notify }
}

fn wait(notify: &Owned<NotifyId>, timeout: Duration) -> Task {
    let notify = notify.id();
    Task::Wait { notify, timeout }
}

fn add(state: &Buffer, from: usize, to: usize) -> Result<Task> {
    Ok(Task::Copy {
        from: state.slice(from..=from)?.span(),
        to: state.slice(to..=to)?.span().addr,
        reduce: Some(Reduction {
            dtype: DataType::I32,
            op: ReduceOp::Sum,
        }),
    })
}

impl Forked {
    fn new(npu: &Npu, work: Vec<Vec<Task>>) -> Result<Arc<Self>> {
        let notifies = work.iter().map(|_| Ok([npu.notify()?, npu.notify()?]));
        let notifies: Vec<_> = notifies.collect::<Result<_>>()?;
        let forks = notifies.iter().map(|[fork, _]| record(fork));
        let joins = notifies.iter().map(|[_, join]| wait(join, LONG));
        let lanes = work
            .into_iter()
            .zip(&notifies)
            .map(|(tasks, [fork, join])| {
                [vec![wait(fork, LONG)], tasks, vec![record(join)]].concat()
            });
        Ok(Arc::new(Self {
            main: forks.chain(joins).collect(),
            lanes: lanes.collect(),
            is_held: AtomicBool::new(false),
            _notifies: notifies,
        }))
    }

    fn enqueue(self: &Arc<Self>, stream: &Stream, buffer: &Buffer) -> Result<()> {
        // SAFETY: the tasks name only `buffer` and notifies that outlive the stream's work.
        unsafe { stream.enqueue_many((&[], LONG), self.clone(), 7, [buffer]) }
    }
}

impl Operation for Forked {
    fn tasks(&self) -> &[Task] {
        &self.main
    }

    fn side_lanes(&self) -> usize {
        self.lanes.len()
    }

    fn side_tasks(&self, _: u64, lane: usize, _: Duration) -> Result<Poll<&[Task]>> {
        Ok(match lane == 0 && self.is_held.load(SeqCst) {
            true => Poll::Pending,
            false => Poll::Ready(&self.lanes[lane]),
        })
    }

    fn explain(&self, ticket: u64, error: Error, task: Option<&Task>) -> Error {
        let place = |tasks: &Vec<Task>| tasks.iter().position(|other| Some(other) == task);
        let places: Vec<_> = self.lanes.iter().map(place).collect();
        error.context(format_args!("ticket {ticket} at {places:?}"))
    }
}

#[test]
fn lanes_that_need_each_other_get_past_full_rings() -> Result<()> {
    const TURNS: i32 = 3000;
    let (_, npu) = one_npu()?;
    let (ping, pong, state) = (npu.notify()?, npu.notify()?, npu.upload(&[1i32, 0, 0])?);
    let count = [add(&state, 0, 1)?, record(&ping), wait(&pong, LONG)];
    let sum = [wait(&ping, LONG), add(&state, 1, 2)?, record(&pong)];
    let work = [count, sum].map(|turn| turn.repeat(TURNS as usize));
    let (forked, stream) = (Forked::new(&npu, work.into())?, npu.stream()?);
    forked.enqueue(&stream, &state)?;
    forked.enqueue(&stream, &state)?;
    stream.synchronize_timeout(LONG)?;
    let last = 2 * TURNS;
    assert_eq!(state.to_vec::<i32>()?, [1, last, last * (last + 1) / 2]);
    Ok(())
}

#[test]
fn a_lane_that_is_not_ready_holds_up_no_other() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (ran, state) = (npu.notify()?, npu.upload(&[1i32, 0])?);
    let forked = Forked::new(&npu, vec![vec![add(&state, 0, 1)?], vec![record(&ran)]])?;
    let (stream, watcher) = (npu.stream()?, npu.stream()?);
    forked.is_held.store(true, SeqCst);
    forked.enqueue(&stream, &state)?;
    watcher.wait(&ran, LONG)?;
    watcher.synchronize_timeout(LONG)?;
    assert!(!stream.is_idle()?);
    forked.is_held.store(false, SeqCst);
    eventually(|| stream.is_idle().unwrap());
    assert_eq!(state.to_vec::<i32>()?, [1, 1]);
    Ok(())
}

#[test]
fn a_fault_on_a_lane_fails_the_stream_and_ends_all_lanes() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (never, also_never, state) = (npu.notify()?, npu.notify()?, npu.upload(&[1i32, 0])?);
    let doomed = vec![add(&state, 0, 1)?, wait(&never, Duration::from_secs(1))];
    let forked = Forked::new(&npu, vec![vec![wait(&also_never, LONG)], doomed])?;
    let before = machine.usage();
    let stream = npu.stream()?;
    forked.enqueue(&stream, &state)?;
    let error = stream.synchronize_timeout(LONG).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let text = error.to_string();
    assert!(text.starts_with("ticket 7 at [None, Some(2)]"), "{text}");
    assert_eq!(machine.usage(), before);
    assert_eq!(state.to_vec::<i32>()?, [1, 1]);
    Ok(())
}

#[test]
fn too_many_lanes_are_refused() -> Result<()> {
    let (_, npu) = one_npu()?;
    let forked = Forked::new(&npu, vec![Vec::new(); MAX_SIDE_LANES + 1])?;
    let (stream, state) = (npu.stream()?, npu.upload(&[0i32])?);
    forked.enqueue(&stream, &state)?;
    assert_eq!(
        stream.synchronize_timeout(LONG).unwrap_err().to_string(),
        "an operation has 17 side lanes, and the limit is 16"
    );
    Ok(())
}

//! How a stream feeds its operations, and what it tells them when it fails.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use jumar_hal::{
    Buffer, Error, ErrorKind, Fault, FaultStatus, NotifyId, Operation, Result, Stream, Task,
};

use crate::{LONG, Log, broken, scripted};

/// Three tasks, told apart by their notifies, and a script for the rest.
struct Probe {
    tasks: [Task; 3],
    log: Log,
    admission: Mutex<Result<Poll<()>>>,
    doom: OnceLock<Error>,
    abandonment: Result<()>,
}

impl Probe {
    fn new(log: &Log) -> Self {
        Self {
            tasks: [0, 1, 2].map(|id| Task::Record {
                notify: NotifyId(id),
            }),
            log: log.clone(),
            admission: Mutex::new(Ok(Poll::Ready(()))),
            doom: OnceLock::new(),
            abandonment: Ok(()),
        }
    }

    fn admitting(self, admission: Result<Poll<()>>) -> Self {
        *self.admission.lock().unwrap() = admission;
        self
    }
}

fn number(task: &Task) -> u64 {
    match task {
        Task::Record { notify } => notify.0,
        other => panic!("no probe has {other:?}"),
    }
}

impl Operation for Probe {
    fn admit(&self, _: u64, _: Option<Duration>) -> Result<Poll<()>> {
        self.admission.lock().unwrap().clone()
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn doomed(&self, _: u64) -> Option<Error> {
        self.doom.get().cloned()
    }

    fn explain(&self, ticket: u64, error: Error, task: Option<&Task>) -> Error {
        error.context(format_args!("ticket {ticket}, task {:?}", task.map(number)))
    }

    fn abandon(&self, ticket: u64, _: &Error) -> Result<()> {
        self.log.note(format!("abandon {ticket}"));
        self.abandonment.clone()
    }
}

fn enqueue(
    stream: &Stream,
    probe: &Arc<Probe>,
    ticket: u64,
    buffer: Option<&Buffer>,
) -> Result<()> {
    // SAFETY: a scripted device runs nothing.
    unsafe { stream.enqueue(probe.clone(), ticket, [buffer, None]) }
}

fn fault_at(task: u64) -> Error {
    let fault = Fault::new(0, 0, task, FaultStatus::Host);
    ErrorKind::Fault.because("planted").with_fault(fault)
}

/// The tickets that were abandoned.
fn abandoned(log: &Log) -> Vec<u64> {
    let ticket = |event: String| event.strip_prefix("abandon ")?.parse().ok();
    let mut tickets: Vec<_> = log.take().into_iter().filter_map(ticket).collect();
    tickets.sort_unstable();
    tickets.dedup();
    tickets
}

#[test]
fn a_device_that_takes_a_little_at_a_time_gets_each_task_once() -> Result<()> {
    let (npu, log) = scripted(|device, log| {
        let (log, mut room) = (log.clone(), [2, 0, 0, 1, 0].into_iter().cycle());
        device.expect_submit().returning(move |_, tasks| {
            let taken = &tasks[..tasks.len().min(room.next().unwrap())];
            taken
                .iter()
                .for_each(|task| log.note(number(task).to_string()));
            Ok(taken.len())
        });
        device.expect_progress().return_const(Ok(9));
    });
    let (stream, probe) = (npu.stream()?, Arc::new(Probe::new(&log)));
    (0..3).try_for_each(|ticket| enqueue(&stream, &probe, ticket, None))?;
    stream.synchronize_timeout(LONG)?;
    assert_eq!(log.take().concat(), "012012012");
    Ok(())
}

#[test]
fn an_operation_that_is_not_admitted_holds_back_those_behind_it() -> Result<()> {
    let (submitted, submissions) = mpsc::channel();
    let (npu, log) = scripted(|device, _| {
        device.expect_submit().returning(move |_, tasks| {
            submitted.send(()).unwrap();
            Ok(tasks.len())
        });
    });
    let (stream, late) = (
        npu.stream()?,
        Arc::new(Probe::new(&log).admitting(Ok(Poll::Pending))),
    );
    enqueue(&stream, &late, 7, None)?;
    enqueue(&stream, &Arc::new(Probe::new(&log)), 8, None)?;
    let error = stream
        .synchronize_timeout(Duration::from_millis(2))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "ticket 7, task None: the stream did not finish within 2ms"
    );
    assert_eq!(submissions.try_iter().count(), 0);

    *late.admission.lock().unwrap() = Ok(Poll::Ready(()));
    (0..2).for_each(|_| submissions.recv_timeout(LONG).unwrap());
    Ok(())
}

#[test]
fn a_refusal_fails_the_stream_and_destroys_it_once() -> Result<()> {
    for (by_device, admission) in [(true, Ok(Poll::Ready(()))), (false, Err(broken("no")))] {
        let (npu, log) = scripted(|device, _| {
            if by_device {
                device.expect_submit().return_const(Err(broken("no")));
            }
        });
        let (stream, buffer) = (npu.stream()?, npu.upload(&[1u8])?);
        let probe = Arc::new(Probe::new(&log).admitting(admission));
        enqueue(&stream, &probe, 0, Some(&buffer))?;
        assert_eq!(stream.synchronize_timeout(LONG), Err(broken("no")));
        assert_eq!(
            enqueue(&stream, &probe, 1, Some(&buffer)),
            Err(broken("no"))
        );
        buffer.write(&[2u8])?;
        drop(stream);
        assert_eq!(
            log.take()
                .iter()
                .filter(|event| *event == "destroy")
                .count(),
            1
        );
    }
    Ok(())
}

#[test]
fn a_fault_is_explained_by_its_operation_whichever_call_meets_it() -> Result<()> {
    for messenger in ["wait_any", "progress", "submit"] {
        let has_failed = Arc::new(AtomicBool::new(false));
        let (npu, log) = scripted(|device, _| {
            let has_failed = Arc::clone(&has_failed);
            let health = move || match has_failed.load(SeqCst) {
                true => Err(fault_at(4)),
                false => Ok(()),
            };
            match messenger {
                "wait_any" => {
                    _ = device
                        .expect_wait_any()
                        .returning(move |_, _| health().map(|()| None))
                }
                "progress" => {
                    _ = device
                        .expect_progress()
                        .returning(move |_| health().map(|()| 0))
                }
                _ => {
                    _ = device
                        .expect_submit()
                        .returning(move |_, tasks| health().map(|()| tasks.len()))
                }
            }
        });
        let (stream, probe) = (npu.stream()?, Arc::new(Probe::new(&log)));
        (0..3).try_for_each(|ticket| enqueue(&stream, &probe, ticket, None))?;
        has_failed.store(true, SeqCst);
        let mut unfinished = vec![1, 2];
        if messenger == "submit" {
            enqueue(&stream, &probe, 3, None)?;
            unfinished.push(3);
        }
        let error = stream.synchronize_timeout(LONG).unwrap_err();
        assert_eq!(
            error.to_string(),
            "ticket 1, task Some(1): planted",
            "{messenger}"
        );
        assert_eq!(abandoned(&log), unfinished, "{messenger}");
    }
    Ok(())
}

#[test]
fn a_fault_in_a_partly_submitted_operation_names_its_task() -> Result<()> {
    let (npu, log) = scripted(|device, _| {
        let mut room = [3, 2].into_iter();
        device
            .expect_submit()
            .returning(move |_, _| Ok(room.next().unwrap_or(0)));
        device.expect_wait_any().return_const(Err(fault_at(4)));
    });
    let (stream, probe) = (npu.stream()?, Arc::new(Probe::new(&log)));
    (0..2).try_for_each(|ticket| enqueue(&stream, &probe, ticket, None))?;
    let error = stream.synchronize_timeout(LONG).unwrap_err();
    assert_eq!(error.to_string(), "ticket 1, task Some(1): planted");
    Ok(())
}

#[test]
fn a_doomed_operation_ends_the_wait_unless_it_has_finished() -> Result<()> {
    let (npu, log) = scripted(|device, _| _ = device.expect_progress().return_const(Ok(3)));
    let (stream, probes) = (npu.stream()?, [(); 3].map(|()| Arc::new(Probe::new(&log))));
    for (ticket, probe) in (0..).zip(&probes) {
        enqueue(&stream, probe, ticket, None)?;
    }
    probes[0].doom.set(broken("too late to matter")).unwrap();
    probes[2].doom.set(broken("a peer died")).unwrap();
    assert_eq!(stream.synchronize_timeout(LONG), Err(broken("a peer died")));
    assert_eq!(abandoned(&log), [1, 2]);
    Ok(())
}

#[test]
fn an_older_cause_from_elsewhere_wins_over_the_fault_that_it_led_to() -> Result<()> {
    let probe = Arc::new(Probe::new(&Log::default()));
    let (npu, _) = scripted(|device, _| {
        let probe = Arc::clone(&probe);
        device.expect_wait_any().returning(move |_, _| {
            probe.doom.get_or_init(|| broken("a peer died"));
            Err(fault_at(0))
        });
    });
    let stream = npu.stream()?;
    enqueue(&stream, &probe, 0, None)?;
    assert_eq!(stream.synchronize_timeout(LONG), Err(broken("a peer died")));
    Ok(())
}

#[test]
fn buffers_that_a_peer_may_still_touch_are_leaked() -> Result<()> {
    let (npu, log) = scripted(|_, _| {});
    let probe = Probe {
        abandonment: Err(broken("the peer cannot be shut out")),
        ..Probe::new(&Log::default())
    };
    let (stream, buffer) = (npu.stream()?, npu.upload(&[1u8])?);
    enqueue(&stream, &Arc::new(probe), 0, Some(&buffer))?;
    drop(stream);
    assert_eq!(buffer.write(&[2u8]).unwrap_err().kind(), ErrorKind::InUse);
    drop(buffer);
    assert_eq!(log.take(), ["destroy"]);
    Ok(())
}

#[test]
fn buffers_that_cannot_be_taken_back_from_peers_can_only_be_dropped() -> Result<()> {
    let (npu, log) = scripted(|_, _| {});
    let probe = Probe {
        abandonment: Err(ErrorKind::Unsupported.because("a mapping cannot be revoked")),
        ..Probe::new(&Log::default())
    };
    let (stream, buffer) = (npu.stream()?, npu.upload(&[1u8])?);
    enqueue(&stream, &Arc::new(probe), 0, Some(&buffer))?;
    drop(stream);
    let refusal = buffer.write(&[2u8]).unwrap_err();
    assert!(
        refusal.to_string().ends_with("can only be dropped"),
        "{refusal}"
    );
    assert_eq!(log.take(), ["destroy"]);
    drop(buffer);
    assert_eq!(log.take(), ["free 0x1000"]);
    Ok(())
}

/// As when one test of a program leaves a call unscripted, and other tests run beside it.
#[test]
fn a_panic_in_the_background_does_not_strand_other_backlogs() -> Result<()> {
    struct Bomb(mpsc::Sender<()>);
    impl Operation for Bomb {
        fn tasks(&self) -> &[Task] {
            &[Task::Record {
                notify: NotifyId(0),
            }]
        }

        fn doomed(&self, _: u64) -> Option<Error> {
            if thread::current().name() == Some("jumar-pump") {
                self.0.send(()).unwrap();
                std::panic::resume_unwind(Box::new(()));
            }
            None
        }
    }
    let (went_off, explosions) = mpsc::channel();
    let stream = scripted(|_, _| {}).0.stream()?;
    // SAFETY: a scripted device runs nothing.
    unsafe { stream.enqueue(Arc::new(Bomb(went_off)), 0, [None, None]) }?;
    explosions.recv_timeout(LONG).unwrap();
    an_operation_that_is_not_admitted_holds_back_those_behind_it()
}

#[test]
fn a_panic_while_a_stream_closes_keeps_its_buffers_leased() -> Result<()> {
    struct Bomb;
    impl Operation for Bomb {
        fn tasks(&self) -> &[Task] {
            &[Task::Record {
                notify: NotifyId(0),
            }]
        }

        fn explain(&self, _: u64, _: Error, _: Option<&Task>) -> Error {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let (npu, _log) = scripted(|_, _| {});
    let (stream, buffer) = (npu.stream()?, npu.allocate(jumar_hal::DataType::U8, 8)?);
    // SAFETY: a scripted device runs nothing.
    unsafe { stream.enqueue(Arc::new(Bomb), 0, [Some(&buffer), None]) }?;
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(stream))).is_err());
    assert_eq!(buffer.to_vec::<u8>().unwrap_err().kind(), ErrorKind::InUse);
    Ok(())
}

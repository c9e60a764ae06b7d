//! The conformance suite itself, on devices with one flaw each.

use std::sync::{Arc, Mutex, mpsc};
use std::task::Poll;
use std::time::Duration;

use jumar_hal::conformance::{Suite, Verdict};
use jumar_hal::net::{Eid, LinkProtocol};
use jumar_hal::*;
use jumar_mock::Machine;

use crate::LONG;
use crate::conformance::{MAPPED, pair, ub};

#[derive(Clone)]
enum Flaw {
    /// Changes every task on its way to the device.
    Tasks(fn(&mut Task)),
    ReversesBatches,
    ClaimsWholeBatches,
    DeregistersNothing,
    GrantsEveryRight,
    WidensRegions,
    KeepsStreams,
    NamesTheFirstMark,
    ConnectsAnything,
    AbandonsNothing,
    KeepsTps,
    WritesRetriesUnasked,
    PanicsInProgress,
    /// Until the sender is dropped.
    HangsInSubmit(Arc<Mutex<mpsc::Receiver<()>>>),
}

struct Flawed {
    inner: Arc<dyn Device>,
    flaw: Flaw,
}

macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($arg: $type),*) -> Result<$result> {
            self.inner.$name($($arg),*)
        }
    )*};
    ($(unsafe fn $name:ident($($arg:ident: $type:ty),*);)*) => {$(
        unsafe fn $name(&self, $($arg: $type),*) -> Result<()> {
            // SAFETY: the caller's duties are the same.
            unsafe { self.inner.$name($($arg),*) }
        }
    )*};
}

impl Device for Flawed {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }
}

impl Memory for Flawed {
    forward! {
        fn allocate(len: u64) -> Span;
        fn allocate_pinned(len: u64) -> PinnedSpan;
        fn import_region(via: ConnectionId, region: &Exported) -> (ImportId, RemoteAddr);
    }
    forward! {
        unsafe fn free(span: Span);
        unsafe fn upload(from: &[u8], to: Span);
        unsafe fn download(from: Span, to: &mut [u8]);
        unsafe fn release_import(import: ImportId);
    }

    fn register(
        &self,
        via: ConnectionId,
        span: Span,
        access: Access,
    ) -> Result<(RegionId, Exported)> {
        match self.flaw {
            Flaw::GrantsEveryRight => self.inner.register(via, span, Access::ReadWrite),
            Flaw::WidensRegions => self
                .inner
                .register(via, span.addr.span(span.len + 1), access),
            _ => self.inner.register(via, span, access),
        }
    }

    fn deregister(&self, region: RegionId) -> Result<()> {
        match self.flaw {
            Flaw::DeregistersNothing => Ok(()),
            _ => self.inner.deregister(region),
        }
    }
}

impl Streams for Flawed {
    forward! {
        fn create_stream() -> StreamId;
        fn add_host_function(function: HostFunction) -> HostFunctionId;
        fn remove_host_function(function: HostFunctionId) -> ();
    }

    fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        match self.flaw {
            Flaw::KeepsStreams => Ok(()),
            _ => self.inner.destroy_stream(stream),
        }
    }

    unsafe fn submit(&self, stream: StreamId, tasks: &[Task]) -> Result<usize> {
        let mut tasks = tasks.to_vec();
        match &self.flaw {
            Flaw::Tasks(change) => tasks.iter_mut().for_each(change),
            Flaw::ReversesBatches => tasks.reverse(),
            Flaw::HangsInSubmit(until) => _ = until.lock().unwrap().recv_timeout(LONG),
            _ => {}
        }
        // SAFETY: the changed tasks name no more than the caller's.
        let taken = unsafe { self.inner.submit(stream, &tasks) }?;
        Ok(match self.flaw {
            Flaw::ClaimsWholeBatches => tasks.len(),
            _ => taken,
        })
    }

    fn progress(&self, stream: StreamId) -> Result<u64> {
        assert!(!matches!(self.flaw, Flaw::PanicsInProgress), "planted");
        self.inner.progress(stream)
    }

    fn wait_any(&self, marks: &[(StreamId, u64)], timeout: Duration) -> Result<Option<usize>> {
        let reached = self.inner.wait_any(marks, timeout)?;
        Ok(match self.flaw {
            Flaw::NamesTheFirstMark => reached.map(|_| 0),
            _ => reached,
        })
    }
}

impl Notifies for Flawed {
    forward! {
        fn create_notify() -> NotifyId;
        fn create_counting_notify() -> CountingNotifyId;
        fn export_notify(via: ConnectionId, notify: NotifyId) -> (RegionId, Exported);
        fn import_notify(via: ConnectionId, notify: &Exported) -> (ImportId, RemoteNotify);
    }
    forward! {
        unsafe fn destroy_notify(notify: NotifyId);
        unsafe fn destroy_counting_notify(notify: CountingNotifyId);
    }
}

impl Transport for Flawed {
    forward! {
        fn create_connection(config: &ConnectionConfig) -> (ConnectionId, Exported);
        fn ub_port(local: Eid) -> UbPort;
        fn poll_tp(request: TpRequest) -> Poll<TpReply>;
    }
    forward! {
        unsafe fn destroy_connection(connection: ConnectionId);
    }

    fn request_tp(&self, query: &TpQuery) -> Result<TpRequest> {
        let mut query = *query;
        if let (Flaw::WritesRetriesUnasked, TpQuery::Write { fields, .. }) =
            (&self.flaw, &mut query)
        {
            *fields |= TpAttributes::RETRIES;
        }
        self.inner.request_tp(&query)
    }

    fn abandon_tp(&self, request: TpRequest) {
        if !matches!(self.flaw, Flaw::AbandonsNothing) {
            self.inner.abandon_tp(request);
        }
    }

    fn release_tp(&self, tp: TpHandle) -> Result<()> {
        match self.flaw {
            Flaw::KeepsTps => Ok(()),
            _ => self.inner.release_tp(tp),
        }
    }

    fn connect(&self, local: ConnectionId, remote: &Exported) -> Result<()> {
        let connected = self.inner.connect(local, remote);
        match self.flaw {
            Flaw::ConnectsAnything => Ok(()),
            _ => connected,
        }
    }
}

/// What the suite says when it runs out of patience, which these tests keep short.
const IMPATIENT: [&str; 3] = ["stuck", "in vain", "did not return"];

/// `check` must fail on a device with `flaw`, and say `symptom`.
#[track_caller]
fn assert_caught(flaw: Flaw, check: &str, symptom: &str) {
    let is_a_wait = IMPATIENT.iter().any(|words| symptom.contains(words));
    let patience = if is_a_wait {
        Duration::from_secs(1)
    } else {
        LONG
    };
    let path = match check.starts_with("control::") {
        true => ub(LinkProtocol::UbCtp, None),
        false => MAPPED,
    };
    let suite = Suite::new([path])
        .with_patience(patience)
        .only(|name| name == check);
    let report = suite.run(|| {
        let npus = pair(&Machine::new(Chip::Ascend950, 2)?, [0, 1])?;
        Ok(npus.map(|npu| {
            let (inner, flaw) = (Arc::clone(npu.device()), flaw.clone());
            // SAFETY: no flaw touches pinned memory, and the model refuses what was freed.
            unsafe { Npu::new(Arc::new(Flawed { inner, flaw })) }
        }))
    });
    let says_it =
        |verdict: &_| matches!(verdict, Verdict::Failed(e) if e.to_string().contains(symptom));
    assert!(
        matches!(&report.outcomes[..], [outcome] if says_it(&outcome.verdict)),
        "expected {symptom:?}:\n{report}"
    );
}

/// Takes a task's place in the count, and does nothing.
const NOTHING: Task = Task::Copy {
    from: DeviceAddr(0).span(0),
    to: DeviceAddr(0),
    reduce: None,
};

/// A flaw that runs `$change` on each task that matches.
macro_rules! on {
    ($task:ident @ $pattern:pat => $change:expr) => {
        Flaw::Tasks(|$task| {
            if let $pattern = $task {
                $change
            }
        })
    };
}

#[test]
fn a_dropped_signal_is_caught() {
    let flaw = on!(task @ Task::Signal { .. } => *task = NOTHING);
    assert_caught(
        flaw,
        "transfers::a_signal_records_the_peers_notify",
        "stuck",
    );
}

#[test]
fn an_empty_write_that_loses_its_notify_is_caught() {
    let flaw = on!(task @ Task::Write { from: Span { len: 0, .. }, then, .. } => *then = None);
    assert_caught(flaw, "transfers::a_write_lands_before_its_notify", "stuck");
}

#[test]
fn a_skipped_wait_is_caught() {
    let flaw = on!(task @ Task::Wait { .. } => *task = NOTHING);
    assert_caught(
        flaw,
        "notifies::a_wait_takes_one_record",
        "did not hold its stream",
    );
}

#[test]
fn a_wait_that_never_times_out_is_caught() {
    let flaw = on!(task @ Task::Wait { timeout, .. } => *timeout = LONG);
    assert_caught(flaw, "faults::a_wait_times_out_in_whole_seconds", "in vain");
}

#[test]
fn a_wrong_count_condition_is_caught() {
    let flaw = on!(task @ Task::CountWait { until: until @ CountCondition::Greater, .. } => {
        *until = CountCondition::AtLeast
    });
    assert_caught(
        flaw,
        "notifies::a_count_wait_holds_until_its_condition",
        "Greater 5",
    );
}

#[test]
fn an_ignored_reduce_is_caught() {
    let copy = on!(task @ Task::Copy { reduce, .. } => *reduce = None);
    assert_caught(
        copy.clone(),
        "reductions::copies_reduce_as_claimed",
        "sum of int8",
    );
    assert_caught(
        copy,
        "reductions::copies_refuse_the_rest",
        "the unclaimed prod of int8",
    );
    let write = on!(task @ Task::Write { reduce, .. } => *reduce = None);
    assert_caught(write, "reductions::writes_reduce_as_claimed", "sum of int8");
    let read = on!(task @ Task::Read { reduce, .. } => *reduce = None);
    assert_caught(read, "reductions::reads_reduce_as_claimed", "sum of int8");
}

#[test]
fn one_float_type_taken_for_another_is_caught() {
    let flaw = on!(task @ Task::Copy {
        reduce: Some(Reduction { dtype: dtype @ DataType::Bf16, .. }), ..
    } => *dtype = DataType::F16);
    assert_caught(flaw, "reductions::copies_reduce_as_claimed", "sum of bf16");
}

#[test]
fn a_short_transfer_is_caught() {
    let copy = on!(task @ Task::Copy { from, .. } => from.len = from.len.min(4096));
    assert_caught(
        copy,
        "streams::copies_move_exactly_their_bytes",
        "of 4097 bytes",
    );
    let write = on!(task @ Task::Write { from, .. } => from.len = from.len.min(4096));
    assert_caught(
        write,
        "transfers::a_write_lands_before_its_notify",
        "of 4097 bytes",
    );
    let read = on!(task @ Task::Read { to, .. } => to.len = to.len.min(4096));
    assert_caught(
        read,
        "transfers::a_finished_read_has_brought_its_bytes",
        "of 4097 bytes",
    );
}

#[test]
fn a_truncated_host_argument_is_caught() {
    let flaw = on!(task @ Task::Host { argument, .. } => *argument &= u64::from(u32::MAX));
    assert_caught(
        flaw,
        "host::functions_run_once_each_in_order",
        "the first 1 were right",
    );
}

#[test]
fn streams_that_break_their_promises_are_caught() {
    assert_caught(
        Flaw::ReversesBatches,
        "streams::tasks_run_in_order_round_the_ring",
        "passed on",
    );
    assert_caught(
        Flaw::ClaimsWholeBatches,
        "streams::a_full_ring_takes_what_fits",
        "took all",
    );
    let check = "streams::wait_any_names_the_mark_that_was_reached";
    assert_caught(Flaw::NamesTheFirstMark, check, "gave Some(0), not Some(1)");
    let check = "streams::stale_and_foreign_streams_are_refused";
    assert_caught(Flaw::KeepsStreams, check, "a destroyed stream succeeded");
}

#[test]
fn a_deregister_that_does_nothing_is_caught() {
    let check = "faults::a_deregistered_region_cannot_be_written";
    assert_caught(
        Flaw::DeregistersNothing,
        check,
        "in vain for an error from a write",
    );
}

#[test]
fn what_cannot_be_given_back_fails_a_check_that_had_passed() {
    assert_caught(
        Flaw::DeregistersNothing,
        "regions::junk_is_not_imported",
        "tidying up",
    );
}

#[test]
fn ignored_rights_are_caught() {
    let check = "faults::a_region_grants_only_its_rights";
    assert_caught(
        Flaw::GrantsEveryRight,
        check,
        "in vain for an error from a write to a read-only",
    );
}

#[test]
fn a_region_one_byte_too_wide_is_caught() {
    let check = "faults::a_region_grants_only_its_range";
    assert_caught(
        Flaw::WidensRegions,
        check,
        "in vain for an error from a write one byte too long",
    );
}

#[test]
fn a_connect_that_refuses_nothing_is_caught() {
    assert_caught(
        Flaw::ConnectsAnything,
        "connections::an_end_connects_once",
        "twice succeeded",
    );
    let check = "connections::a_junk_record_connects_nothing";
    assert_caught(Flaw::ConnectsAnything, check, "no bytes succeeded");
}

#[test]
fn a_careless_control_plane_is_caught() {
    assert_caught(
        Flaw::AbandonsNothing,
        "control::an_abandoned_request_is_gone",
        "succeeded",
    );
    assert_caught(
        Flaw::KeepsTps,
        "control::a_released_tp_goes_with_its_jetty",
        "gone succeeded",
    );
    let check = "control::attributes_follow_their_mask";
    assert_caught(Flaw::WritesRetriesUnasked, check, "outside the mask");
}

#[test]
fn a_backend_that_panics_fails_its_check() {
    let check = "streams::copies_move_exactly_their_bytes";
    assert_caught(
        Flaw::PanicsInProgress,
        check,
        "the backend panicked: planted",
    );
}

#[test]
fn a_backend_that_hangs_fails_its_check() {
    let (_release, until) = mpsc::channel();
    let flaw = Flaw::HangsInSubmit(Arc::new(Mutex::new(until)));
    assert_caught(
        flaw,
        "streams::copies_move_exactly_their_bytes",
        "did not return",
    );
}

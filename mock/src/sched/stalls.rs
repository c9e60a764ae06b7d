//! Finds that nothing can run and nobody will call, and has every waiter told why.
//!
//! Each process's watchdog takes a fingerprint of the machine. Once that and its own streams have
//! stayed the same for a while, it publishes their waits under that fingerprint. When all processes
//! with devices have, the owner writes the verdict, and each process fails its streams with it.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jumar_hal::diagnostics::{LONG_WAIT, Place, Survey, Wait, Watch, explain_stall};
use jumar_hal::{Error, ErrorKind};

use super::{HostFunctions, threads};
use crate::firmware::lock;
use crate::map::{EngineId, EngineKind, Map, ProcessId};
use crate::model::blockage::{self, Recorders};

/// How long a stall must last where some thread or process may yet call, unless set otherwise.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long the news of a waiter keeps all watchdogs looking.
const INTEREST_NS: u64 = 500_000_000;
/// A death is told by other means, which say more.
const MOURNING_NS: u64 = 1_000_000_000;
/// Each waiter has fed the backlogs and looked at its stream this often since the last change.
const ROUNDS: u64 = 3;

/// What a process knows about its own use of the machine.
pub(crate) struct Stalls {
    pub(crate) watch: Arc<Watch>,
    /// The devices that it has opened.
    devices: Mutex<Vec<u32>>,
    has_one_device: AtomicBool,
    hosts: Mutex<Vec<Weak<dyn HostFunctions>>>,
    is_in_a_test: bool,
}

/// What a watchdog has seen.
#[derive(Default)]
pub(super) struct Vigil {
    verdicts: Option<u32>,
    calm: Option<Calm>,
    /// From publishing its waits until they change: their survey, and the blocked queues that it lacks.
    published: Option<(Survey, Vec<(EngineId, u64)>)>,
}

/// A time in which nothing has changed.
struct Calm {
    fingerprint: u64,
    survey: Survey,
    since_ns: u64,
    /// As [`Watch::waiters`] at its start.
    waiters: Vec<(u64, u32, u64)>,
    /// Whether no thread could call, at the last look.
    was_deserted: bool,
    is_published: bool,
}

impl Stalls {
    pub(super) fn new() -> Self {
        Self {
            watch: Arc::default(),
            devices: Mutex::default(),
            has_one_device: AtomicBool::new(false),
            hosts: Mutex::default(),
            is_in_a_test: threads::is_a_test(),
        }
    }

    pub(crate) fn note_open(&self, map: &Map, device: u32) {
        let mut devices = lock(&self.devices);
        devices.push(device);
        self.has_one_device.store(devices.len() == 1, Relaxed);
        map.process(map.own).has_devices.store(1, SeqCst);
    }

    #[inline]
    pub(crate) fn has_one_device(&self) -> bool {
        self.has_one_device.load(Relaxed)
    }

    pub(crate) fn note_host(&self, host: Weak<dyn HostFunctions>) {
        lock(&self.hosts).push(host);
    }

    fn survey(&self) -> Option<Survey> {
        let hosts: Vec<_> = lock(&self.hosts).iter().filter_map(Weak::upgrade).collect();
        self.watch
            .survey()
            .filter(|_| !hosts.iter().any(|host| host.is_busy()))
    }
}

impl Vigil {
    pub(super) fn look(&mut self, map: &Map, stalls: &Stalls, now_ns: u64) {
        self.pass_verdict_on(map);
        let (shared, waiters) = (&map.header().stalls, stalls.watch.waiters());
        if !waiters.is_empty() {
            shared.wanted_ns.store(now_ns, Relaxed);
        }
        if now_ns.saturating_sub(shared.wanted_ns.load(Relaxed)) > INTEREST_NS {
            stalls.watch.set_still(false);
            return self.stir(map);
        }
        // A simulation looks busy whenever a waiter tries a step, so this is no sign of a change.
        let is_still = match map.mode.is_sim() {
            true => !map.has_work_in_time(),
            false => map.is_still(),
        };
        if !is_still {
            // A waiter's own step may be what makes a simulation look busy.
            return stalls
                .watch
                .set_still(map.mode.is_sim() && self.is_as_calm_as_before(map));
        }
        let own = map.process(map.own);
        if own.has_devices.load(SeqCst) != 0 {
            let rests_at = self.rest(map, stalls, waiters, now_ns);
            own.rests_at.store(rests_at.unwrap_or(0), Release);
        }
        if map.own == ProcessId::OWNER && judge(map, now_ns).is_some() {
            self.pass_verdict_on(map);
        }
    }

    fn is_as_calm_as_before(&self, map: &Map) -> bool {
        (self.calm.as_ref()).is_some_and(|calm| calm.fingerprint == fingerprint(map))
    }

    fn stir(&mut self, map: &Map) {
        (self.calm, self.published) = (None, None);
        map.process(map.own).rests_at.store(0, Release);
    }

    /// The machine's fingerprint, if this process can do nothing more while that stays the same.
    fn rest(
        &mut self,
        map: &Map,
        stalls: &Stalls,
        waiters: Vec<(u64, u32, u64)>,
        now_ns: u64,
    ) -> Option<u64> {
        let (shared, before) = (&map.header().stalls, self.calm.take());
        let survey = stalls.survey();
        stalls.watch.set_still(survey.is_some() && before.is_some());
        let survey = survey?;
        let serials =
            |waiters: &[(u64, u32, u64)]| waiters.iter().map(|it| it.0).collect::<Vec<_>>();
        let before =
            before.filter(|it| it.survey == survey && serials(&it.waiters) == serials(&waiters));
        if before.is_none() {
            // What this process did may let the backlogs of others move.
            shared.activity.fetch_add(1, SeqCst);
            self.published = None;
        }
        let fingerprint = fingerprint(map);
        let before = before.filter(|it| it.fingerprint == fingerprint);
        let calm = self.calm.insert(before.unwrap_or_else(|| Calm {
            fingerprint,
            survey,
            since_ns: now_ns,
            waiters: waiters.clone(),
            was_deserted: false,
            is_published: false,
        }));

        let (devices, attended) = (lock(&stalls.devices).clone(), stalls.watch.attended());
        let mut heard: HashSet<_> = attended.into_iter().collect();
        let is_attended = devices.iter().all(|device| heard.contains(device));
        heard.extend(waiters.iter().map(|it| it.1));
        let is_deserted = is_attended || threads::none_can_call(stalls.is_in_a_test);
        // One look at the threads may miss a hand-over between two of them.
        let is_deserted = std::mem::replace(&mut calm.was_deserted, is_deserted) && is_deserted;
        let mut rounds = waiters.iter().zip(&calm.waiters);
        if calm.since_ns == now_ns || rounds.any(|(now, then)| now.2 < then.2 + ROUNDS) {
            return None;
        }
        let patience_ms = shared.patience_ms.load(Relaxed).checked_sub(1);
        let patience = patience_ms.map_or(PATIENCE, Duration::from_millis);
        let has_lasted = Duration::from_nanos(now_ns - calm.since_ns) >= patience;
        let all_wait = devices.iter().all(|device| heard.contains(device));
        if !(is_deserted || all_wait && has_lasted) {
            return None;
        }
        if !calm.is_published {
            let (waits, raw) = waits_of(map, &calm.survey)?;
            // A communicator's ranks are known. Anyone may attach and record a mere notify.
            let is_open = shared.is_shared.load(Relaxed) != 0;
            if is_open && !has_lasted && waits.iter().any(|wait| wait.awaited.is_none()) {
                return None;
            }
            publish(map, fingerprint, &waits, &calm.survey.places);
            (calm.is_published, self.published) = (true, Some((calm.survey.clone(), raw)));
        }
        Some(fingerprint)
    }

    fn pass_verdict_on(&mut self, map: &Map) {
        let verdicts = map.header().stalls.verdicts.load(Acquire);
        if self
            .verdicts
            .replace(verdicts)
            .is_none_or(|seen| seen == verdicts)
        {
            return;
        }
        // A process that was not at rest has attached since.
        let Some((survey, raw)) = self.published.take() else {
            return;
        };
        survey.condemn(&map.verdict());
        for (id, blocked) in raw {
            map.end_wait(id, blocked, true);
        }
        self.stir(map);
    }
}

/// Never 0. It changes whenever an engine runs, and with the activity of any process.
fn fingerprint(map: &Map) -> u64 {
    let (header, mut hasher) = (map.header(), DefaultHasher::new());
    let clocks = [&header.epoch, &header.stalls.activity, &header.clock.now_ps];
    clocks.map(|clock| clock.load(SeqCst)).hash(&mut hasher);
    for engine in map.engine_ids().map(|id| map.engine(id)) {
        (engine.claim.load(SeqCst), engine.tail.load(SeqCst)).hash(&mut hasher);
    }
    hasher.finish() | 1
}

type Waits = (Vec<Wait>, Vec<(EngineId, u64)>);

/// This process's waits in detail, and the queues that `survey` lacks. `None` if one ends soon.
fn waits_of(map: &Map, survey: &Survey) -> Option<Waits> {
    let (mut waits, mut raw) = (survey.waits.clone(), Vec::new());
    for id in map.engine_ids() {
        let (engine, blocked) = (map.engine(id), map.engine(id).blocked.load(Relaxed));
        let is_own = engine.process.load(Relaxed) == map.own.0;
        if blocked == 0 || !is_own || engine.kind() != Some(EngineKind::Queue) {
            continue;
        }
        if (1..LONG_WAIT.as_secs()).contains(&u64::from(blocked as u32)) {
            return None;
        }
        let (device, queue) = (engine.device.load(Relaxed), engine.id.load(Relaxed));
        if !survey.queues.contains(&(device, queue)) {
            let mut wait = Wait::default();
            (wait.device, wait.queue) = (device, Some(queue));
            waits.push(wait);
            raw.push((id, blocked));
        }
    }
    let recorders = Recorders::of(map);
    for wait in &mut waits {
        if let Some(queue) = wait.queue {
            let id = map.device(wait.device).engine(EngineKind::Queue, queue)?;
            blockage::describe(map, id, &recorders, wait);
        }
    }
    Some((waits, raw))
}

/// Writes each device's note: the fingerprint, a line for each rank, and one for each wait.
fn publish(map: &Map, fingerprint: u64, waits: &[Wait], places: &[(u32, Place)]) {
    let places = places
        .iter()
        .map(|(id, it)| (*id, format!("{} {}", it.group, it.rank)));
    let mut notes = BTreeMap::new();
    for (device, line) in places.chain(waits.iter().map(|wait| (wait.device, wait.to_line()))) {
        let note = notes
            .entry(device)
            .or_insert_with(|| fingerprint.to_string());
        let _ = write!(note, "\n{line}");
    }
    for (device, note) in notes {
        map.device(device).waits.set(&note);
    }
}

/// Writes a verdict, if all processes are at rest and their waits make a stall.
fn judge(map: &Map, now_ns: u64) -> Option<()> {
    let (shared, fingerprint) = (&map.header().stalls, fingerprint(map));
    for (_, process) in map.processes().filter(|(_, it)| it.pid().is_some()) {
        let is_settled = match process.ended_ns.load(Acquire) {
            0 => {
                process.has_devices.load(SeqCst) == 0
                    || process.rests_at.load(Acquire) == fingerprint
            }
            ended_ns => now_ns > ended_ns + MOURNING_NS,
        };
        is_settled.then_some(())?;
    }
    let (mut waits, mut places) = (Vec::new(), Vec::new());
    for device in 0..map.seats.len() as u32 {
        let note = map.device(device).waits.get();
        let mut lines = note.lines();
        if lines.next().and_then(|line| line.parse().ok()) != Some(fingerprint) {
            continue;
        }
        let place = |line: &str| {
            let (group, rank) = line.split_once(' ')?;
            Some((
                device,
                Place {
                    group: group.parse().ok()?,
                    rank: rank.parse().ok()?,
                },
            ))
        };
        for line in lines {
            places.extend(place(line));
            waits.extend(Wait::from_line(line));
        }
    }
    let verdict = explain_stall(&waits, &places)?;
    let text = verdict.to_string();
    map.note_fault(waits[0].device, text.lines().next()?);
    map.forget_lost_records();
    shared.verdict.set(&text);
    for (cell, rank) in shared.ranks.iter().zip([verdict.rank(), verdict.peer()]) {
        cell.store(rank.map_or(0, |rank| rank as u32 + 1), Relaxed);
    }
    shared.activity.fetch_add(1, SeqCst);
    shared.verdicts.fetch_add(1, Release);
    Some(())
}

impl Map {
    /// The error of the latest stall.
    pub(crate) fn verdict(&self) -> Error {
        let shared = &self.header().stalls;
        let [rank, peer] =
            (shared.ranks.each_ref()).map(|it| (it.load(Relaxed) as usize).checked_sub(1));
        let error = ErrorKind::Deadlock.because(shared.verdict.get());
        let error = rank.into_iter().fold(error, Error::with_rank);
        peer.into_iter().fold(error, Error::with_peer)
    }

    /// Has a queue's wait time out, for a stall or else because its limit has passed.
    pub(super) fn end_wait(&self, id: EngineId, blocked: u64, is_stalled: bool) {
        let engine = self.engine(id);
        engine.is_stalled.store(is_stalled.into(), Relaxed);
        engine.expired.store(blocked, Release);
        self.mark_ready(id);
        self.device(engine.device.load(Relaxed))
            .progress
            .force(u32::MAX);
    }

    pub(super) fn engine_ids(&self) -> impl Iterator<Item = EngineId> {
        (0..self.header().scheduling.engines_used.load(Acquire)).map(EngineId)
    }
}

//! A machine: its devices, and what it can tell about them.
#![allow(unsafe_code)]

mod config;
mod fit;
mod reports;

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use jumar_hal::{Chip, DEFAULT_TIMEOUT, ErrorKind, Npu, Result};

pub use self::config::{MachineConfig, Seat};
pub use self::reports::{Report, Traffic, Usage};
use crate::driver::Driver;
use crate::firmware::Firmware;
use crate::map::{CHUNK_BYTES, MAX_CHUNKS, Map, ProcessId, RACES, Route, TRACE};
use crate::mode::FullMesh;
use crate::model::Simulation;
use crate::sched::{Scheduler, Sim, Waiter};
use crate::{InjectedFault, Mode, Race, RawDevice, TraceSummary, host};

const MAX_DEVICES: usize = 1 << 16;
/// Until then its peers can still reach a dead process's memory, so they hear of the death first.
const REAP_AFTER: Duration = Duration::from_secs(2);
/// Picoseconds fit in 64 bits for twice as long.
const MAX_MODELLED_TIME: Duration = Duration::from_secs(100 * 24 * 3600);
/// The addresses that a simulation which moves data has for each device, beyond the host's memory.
const UNTOUCHED_BYTES: u64 = 2 << 30;

/// Mock devices that can reach each other. Clones are the same machine, and it lives as long as
/// any of its devices is in use.
#[derive(Clone)]
pub struct Machine {
    platform: Arc<Platform>,
    drivers: Arc<[OnceLock<Opened>]>,
}

/// A driver, and the safe layer on it.
type Opened = (Arc<Driver>, Npu);

/// What every driver of one process shares.
pub(crate) struct Platform {
    pub(crate) map: Arc<Map>,
    pub(crate) firmware: Arc<Firmware>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) cores: u32,
}

impl Machine {
    /// `devices` devices that fill one server after another, all in one super pod.
    pub fn new(chip: Chip, devices: usize) -> Result<Self> {
        Self::in_mode(chip, devices, Mode::Fast)
    }

    /// As [`Machine::new`], in any mode.
    pub fn in_mode(chip: Chip, devices: usize, mode: Mode) -> Result<Self> {
        check_device_count(devices)?;
        let per_server = chip.limits().devices_per_server;
        let seat = |device| Seat::new(0, device / per_server, device % per_server);
        let config = MachineConfig::new(chip, (0..devices as u32).map(seat).collect());
        Self::with_config(MachineConfig { mode, ..config })
    }

    /// The machine that `config` describes.
    pub fn with_config(config: MachineConfig) -> Result<Self> {
        let MachineConfig {
            chip, seats, mode, ..
        } = config;
        check_device_count(seats.len())?;
        let mut slots = HashSet::new();
        // The 950 has no physical addresses, and its rank tables can repeat an id within a rack.
        if let Some(seat) = seats.iter().find(|seat| !slots.insert(seat.slot()))
            && chip != Chip::Ascend950
        {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "server {} has two devices with physical id {}",
                seat.server, seat.physical_id
            )));
        }
        let memory_bytes = config.memory_bytes.unwrap_or_else(host::available_memory);
        let mut map = reserve(chip, mode, &seats, memory_bytes)?;
        if config.finds_races && mode.is_sim() && mode.moves_data() {
            map.detector = Some(Box::default());
            map.watch().watchers.store(RACES, Relaxed);
        }
        tracing::info!(%chip, devices = seats.len(), ?mode, "made a mock machine");
        map.header().identity.store(host::random()?, Relaxed);
        let sim = match mode {
            Mode::Fast => None,
            Mode::Sim { seed, .. } => {
                let fabric = config.fabric.unwrap_or_else(|| Arc::new(FullMesh(chip)));
                Some(Sim::new(Simulation::new(&map, seed, fabric)))
            }
        };
        Self::start(map, sim)
    }

    /// What another process of this user gives [`Machine::attach`], while this one has the machine.
    pub fn locator(&self) -> String {
        self.platform
            .map
            .header()
            .stalls
            .is_shared
            .store(1, Relaxed);
        self.platform.map.locator()
    }

    /// Shares another process's machine. The one that made it must outlive the others, since it
    /// keeps streams moving while nobody waits, and reclaims what they leave behind.
    pub fn attach(locator: &str) -> Result<Self> {
        let refuse = |error| {
            ErrorKind::Runtime.because(format_args!(
                "cannot attach to the machine at {locator:?}: {error}"
            ))
        };
        Self::start(Map::open(locator).map_err(refuse)?, None)
    }

    fn start(map: Map, sim: Option<Sim>) -> Result<Self> {
        let (map, cores) = (Arc::new(map), host::cores());
        let drivers = map.seats.iter().map(|_| OnceLock::new()).collect();
        let firmware = Arc::new(Firmware::new(Arc::clone(&map)));
        let reaper = Arc::clone(&firmware);
        let scheduler = Scheduler::start(Arc::clone(&map), cores, sim, move || {
            reaper.reap(REAP_AFTER)
        })?;
        scheduler.heed_faults();
        let platform = Arc::new(Platform {
            firmware,
            scheduler,
            map,
            cores,
        });
        Ok(Self { platform, drivers })
    }

    /// Reclaims now what ended processes held, if this process made the machine.
    pub fn reap(&self) {
        self.platform.map.notice_deaths();
        self.platform.firmware.reap(Duration::ZERO);
    }

    /// Arms `fault`, for every process. [`Report::unfired`] lists it until it fires.
    pub fn inject(&self, fault: InjectedFault) -> Result<()> {
        self.platform.map.inject(fault)?;
        self.platform.scheduler.heed_faults();
        Ok(())
    }

    /// Sets how long a stall must last before it is reported, if some other thread or process might
    /// still end it. By default that is two seconds. `Duration::MAX` leaves those to the timeouts.
    pub fn set_stall_patience(&self, patience: Duration) {
        let ms = u64::try_from(patience.as_millis() + 1).unwrap_or(u64::MAX);
        self.platform
            .map
            .header()
            .stalls
            .patience_ms
            .store(ms, Relaxed);
    }

    /// What has gone wrong on the machine so far, in any process.
    pub fn report(&self) -> Report {
        let (map, header) = (&self.platform.map, self.platform.map.header());
        map.empty_inbox();
        Report {
            races: map.watch().races.load(SeqCst),
            first_race: map.race_text(0),
            faults: header.faults.load(Relaxed),
            first_fault: header.first_fault.get(),
            unfired: self.platform.map.unfired_faults(),
            leaked: Usage::of(|resource| header.leaked[resource as usize].load(Relaxed)),
        }
    }

    /// The first 16 races that a simulation has found, if this process made the machine.
    pub fn races(&self) -> Vec<Race> {
        self.platform.map.races()
    }

    /// Whether it looks for races.
    #[doc(hidden)]
    pub fn finds_races(&self) -> bool {
        self.platform.map.finds_races()
    }

    /// Counts a fault that only the software above the device can see.
    #[doc(hidden)]
    pub fn note_fault(&self, device: usize, reason: &str) {
        self.platform.map.note_fault(device as u32, reason);
    }

    /// Records what the engines do from now on, in every process, up to about 700,000 tasks.
    pub fn start_trace(&self) {
        self.platform.map.watch().watchers.fetch_or(TRACE, SeqCst);
    }

    /// Writes what has been recorded, in Chrome's JSON format, which Perfetto opens.
    pub fn write_trace(&self, mut out: impl io::Write) -> io::Result<TraceSummary> {
        self.platform.map.write_trace(&mut out)
    }

    /// Where a device sits.
    pub fn seat(&self, device: usize) -> Result<Seat> {
        self.check_device(device)
            .map(|_| self.platform.map.seats[device])
    }

    /// The chip of every device.
    pub fn chip(&self) -> Chip {
        self.platform.map.chip
    }

    /// The number of devices.
    pub fn devices(&self) -> usize {
        self.drivers.len()
    }

    /// A device, through the mock's own driver. Every call gives the same one.
    pub fn npu(&self, device: usize) -> Result<Npu> {
        self.driver(device).map(|(_, npu)| npu.clone())
    }

    fn driver(&self, device: usize) -> Result<&Opened> {
        let id = self.check_device(device)?;
        Ok(self.drivers[device].get_or_init(|| {
            let driver = Arc::new(Driver::new(Arc::clone(&self.platform), id));
            // SAFETY: the driver is jumar's own, and was made just now.
            (Arc::clone(&driver), unsafe { Npu::new(driver) })
        }))
    }

    /// A device's rings and registers, for a driver of your own.
    pub fn raw(&self, device: usize) -> Result<RawDevice> {
        Ok(RawDevice::new(
            Arc::clone(&self.platform),
            Arc::clone(&self.driver(device)?.0),
            device as u32,
        ))
    }

    /// Runs the machine until no engine can move. Returns `false` if `timeout` passed first.
    pub fn settle(&self, timeout: Duration) -> bool {
        if self.mode().is_sim() {
            let map = &self.platform.map;
            let is_still = self.simulate_until(timeout, || !map.has_work_in_time());
            let engines = (0..map.seats.len() as u32).flat_map(|id| map.device(id).all_engines());
            (engines.filter(|_| is_still)).for_each(|id| map.host_saw(map.engine(id)));
            return is_still;
        }
        let started = Instant::now();
        loop {
            self.platform.scheduler.run_ready();
            if self.platform.map.is_still() {
                return true;
            }
            if started.elapsed() >= timeout {
                return false;
            }
            std::thread::yield_now();
        }
    }

    /// How the engines are run.
    pub fn mode(&self) -> Mode {
        self.platform.map.mode
    }

    /// The modelled time since a simulated machine was made. It passes while somebody waits.
    pub fn now(&self) -> Option<Duration> {
        let now_ps = self.platform.map.header().clock.now_ps.load(SeqCst);
        (self.mode().is_sim()).then(|| Duration::from_nanos(now_ps / 1000))
    }

    /// Lets `duration` of modelled time pass, in which queued work goes on.
    pub fn advance(&self, duration: Duration) -> Result<()> {
        if !self.mode().is_sim() {
            let why = "only a simulated machine has a clock to advance";
            return Err(ErrorKind::Unsupported.because(why));
        }
        let clock = &self.platform.map.header().clock;
        let wanted_ps = u128::from(clock.now_ps.load(SeqCst)) + duration.as_nanos() * 1000;
        if wanted_ps > MAX_MODELLED_TIME.as_nanos() * 1000 {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "cannot advance by {duration:?}: modelled time ends at {MAX_MODELLED_TIME:?}"
            )));
        }
        let wanted_ps = wanted_ps as u64;
        clock.wanted_ps.fetch_max(wanted_ps, SeqCst);
        match self.simulate_until(DEFAULT_TIMEOUT, || clock.now_ps.load(SeqCst) >= wanted_ps) {
            true => Ok(()),
            false => Err(ErrorKind::Timeout.because(format_args!(
                "{duration:?} of modelled time did not pass within {DEFAULT_TIMEOUT:?}"
            ))),
        }
    }

    /// A fingerprint of what each engine of a simulated machine has done, and when. Two runs that
    /// agree in it took the same course.
    pub fn schedule(&self) -> Option<u64> {
        let schedule = &self.platform.map.header().clock.schedule;
        self.mode().is_sim().then(|| schedule.load(Relaxed))
    }

    fn simulate_until(&self, timeout: Duration, holds: impl Fn() -> bool) -> bool {
        let Platform { scheduler, map, .. } = &*self.platform;
        let (signal, mut outcome) = (&map.device(0).progress, || holds().then_some(()));
        let waited = scheduler.wait_in_time(signal, Waiter::Caller, timeout, &mut outcome);
        waited.is_some()
    }

    /// What the devices hold now. It is all zeros when nothing has leaked.
    pub fn usage(&self) -> Usage {
        Usage::of(|resource| self.platform.firmware.held(resource))
    }

    /// What a device's engines have moved so far.
    pub fn traffic(&self, device: usize) -> Result<Traffic> {
        let map = &self.platform.map;
        let block = map.device(self.check_device(device)?);
        let moved = |route: Route| {
            let of_engine = |id| map.engine(id).moved[route as usize].load(Relaxed);
            block.moved[route as usize].load(Relaxed)
                + block.all_engines().map(of_engine).sum::<u64>()
        };
        Ok(Traffic {
            local: moved(Route::Local),
            mapped: moved(Route::Mapped),
            ub: moved(Route::Ub),
            roce: moved(Route::Roce),
        })
    }

    fn check_device(&self, device: usize) -> Result<u32> {
        self.platform.check_device(device)
    }
}

impl Platform {
    pub(crate) fn check_device(&self, device: usize) -> Result<u32> {
        let devices = self.map.seats.len();
        if device < devices {
            return Ok(device as u32);
        }
        Err(ErrorKind::InvalidArgument.because(format_args!(
            "there is no device {device}: the machine has {devices}"
        )))
    }
}

fn check_device_count(devices: usize) -> Result<()> {
    if (1..=MAX_DEVICES).contains(&devices) {
        return Ok(());
    }
    Err(ErrorKind::InvalidArgument.because(format_args!(
        "a machine has from 1 to {MAX_DEVICES} devices, not {devices}"
    )))
}

/// Reserves twice the memory, for the gaps between allocations, or as much as the system allows.
fn reserve(chip: Chip, mode: Mode, seats: &[Seat], memory_bytes: u64) -> Result<Map> {
    const MOST: u64 = MAX_CHUNKS as u64 * CHUNK_BYTES;
    let devices = seats.len() as u64;
    let allocatable = match mode {
        Mode::Fast => memory_bytes,
        _ if mode.moves_data() => memory_bytes.saturating_add(devices * UNTOUCHED_BYTES),
        _ => devices * chip.limits().memory_bytes,
    };
    let wanted = allocatable.saturating_mul(2).min(MOST);
    let map = |heap_bytes| Map::new(chip, mode, seats, memory_bytes, heap_bytes);
    fit::largest(wanted, map).map_err(|error| {
        ErrorKind::Runtime.because(format_args!("cannot map the machine's memory: {error}"))
    })
}

impl Drop for Platform {
    fn drop(&mut self) {
        self.scheduler.stop();
        let held = Usage::of(|resource| self.firmware.held(resource));
        if self.map.own == ProcessId::OWNER && held != Usage::default() {
            tracing::warn!("a mock machine ends, and this has leaked: {held}");
        }
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Machine({} x {})", self.devices(), self.chip())
    }
}

//! A communicator's settings: its config where that is set, else the `HCCL_*` variables.

use std::env;
use std::mem::offset_of;
use std::time::Duration;

use jumar::{Chip, Config};
use zerocopy::FromBytes;

use crate::abi::constants::*;
use crate::abi::hccl::HcclCommConfig;
use crate::abi::{Char, Enum, Ptr};
use crate::process::{Process, number_in};
use crate::refusal::{Result, one_of, refuse, within};

const CONNECT_MS: &str = "JUMAR_DROPIN_CONNECT_MS";
/// What the vendor adds to `HCCL_CONNECT_TIMEOUT`.
const CONNECT_GRACE_S: u64 = 20;
const LONGEST_S: f64 = i32::MAX as f64;
const HEADER_BYTES: usize = 24;
/// In the config's numbering, from 1.
const MODES_950: [&[&str]; 6] = [
    &[],
    &["AICPU_TS", "AI_CPU", "AICPU_CacheDisable"],
    &["AIV"],
    &[],
    &["CCU_MS"],
    &["CCU_SCHED"],
];
const MODES_910: [&[&str]; 4] = [
    &["HOST"],
    &["AI_CPU", "AICPU_CacheDisable"],
    &["AIV"],
    &["HOST_TS"],
];
const ALGORITHMS: [&str; 12] = [
    "NA",
    "null",
    "fullmesh",
    "ring",
    "H-D_R",
    "NHR",
    "NHR_V1",
    "NB",
    "AHC",
    "AHC_BROKE",
    "pipeline",
    "pairwise",
];
const OPERATORS: [&str; 7] = [
    "allreduce",
    "allgather",
    "reducescatter",
    "broadcast",
    "reduce",
    "scatter",
    "alltoall",
];

#[derive(Clone)]
pub(super) struct Settings {
    pub name: Option<String>,
    pub buffer_mb: u32,
    pub deterministic: u32,
    pub expansion_mode: u32,
    pub names_algorithm: bool,
    pub connect_timeout: Duration,
    pub logs_calls: bool,
    timeout: Duration,
}

impl Settings {
    pub(super) fn new(process: &Process, config: Option<Ptr<HcclCommConfig>>) -> Result<Self> {
        let mut settings = Self::from_environment(process)?;
        if let Some(config) = config {
            settings.apply(process.chip(), config)?;
        }
        Ok(settings)
    }

    fn from_environment(process: &Process) -> Result<Self> {
        let number = |least, most| {
            move |text: &str| text.parse().ok().filter(|n| (least..=most).contains(n))
        };
        let connect_s = variable(
            "HCCL_CONNECT_TIMEOUT",
            "120 to 7200 seconds",
            number(120, 7200),
        )?;
        let connect_ms = 1000 * (u64::from(connect_s.unwrap_or(120u32)) + CONNECT_GRACE_S);
        let timeout = variable("HCCL_EXEC_TIMEOUT", "0 to 2147483647 seconds", |text| {
            text.parse().ok().and_then(exec_timeout)
        })?;
        let modes: &[&[&str]] = match process.chip() {
            Chip::Ascend950 => &MODES_950,
            _ => &MODES_910,
        };
        let expansion_mode = variable(
            "HCCL_OP_EXPANSION_MODE",
            &modes.concat().join(" or "),
            |text| {
                (1..)
                    .zip(modes)
                    .find(|mode| mode.1.contains(&text))
                    .map(|mode| mode.0)
            },
        )?;
        let algorithm = variable("HCCL_ALGO", &algorithm_syntax(), |text| {
            is_algorithm(text).then_some(())
        })?;
        Ok(Self {
            name: None,
            buffer_mb: variable(
                "HCCL_BUFFSIZE",
                "a number of MB from 1",
                number(1, u32::MAX),
            )?
            .unwrap_or(HCCL_COMM_DEFAULT_BUFFSIZE),
            deterministic: deterministic(process)?,
            expansion_mode: expansion_mode.unwrap_or(0),
            names_algorithm: algorithm.is_some(),
            connect_timeout: Duration::from_millis(number_in(CONNECT_MS)?.unwrap_or(connect_ms)),
            logs_calls: variable("HCCL_ENTRY_LOG_ENABLE", "0 or 1", number(0, 1))? == Some(1),
            timeout: timeout.unwrap_or(Config::default().timeout),
        })
    }

    fn apply(&mut self, chip: Chip, config: Ptr<HcclCommConfig>) -> Result<()> {
        let start = config.cast::<u8>();
        let size = config.cast::<u64>().read("config")?;
        let [_, _, magic, version] = config.cast::<[u32; 4]>().read("config")?;
        if magic != HCCL_COMM_CONFIG_MAGIC_WORD || size < HEADER_BYTES as u64 {
            refuse!(
                Invalid,
                "config has magic {magic:#x} and size {size}: call HcclCommConfigInit on it first"
            );
        }
        let mut bytes = [0; size_of::<HcclCommConfig>()];
        for (index, byte) in bytes.iter_mut().enumerate().take(size as usize) {
            *byte = start.at(index).read("config")?;
        }
        let Ok(given) = HcclCommConfig::read_from_bytes(&bytes) else {
            refuse!(Internal, "a config is not as long as its bytes");
        };
        // A field counts only if both the version and the size cover it.
        macro_rules! field {
            ($name:ident, $since:literal) => {{
                let end = offset_of!(HcclCommConfig, $name) + size_of_val(&given.$name);
                (version >= $since && size >= end as u64).then_some(given.$name)
            }};
        }
        if let Some(mb) =
            field!(hccl_buffer_size, 1).filter(|&mb| mb != HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET)
        {
            within("hcclBufferSize", mb, 1..=u32::MAX - 1)?;
            self.buffer_mb = mb;
        }
        if let Some(level) = field!(hccl_deterministic, 1)
            .filter(|&level| level != HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET)
        {
            within("hcclDeterministic", level, 0..=strictest(chip))?;
            self.deterministic = level;
        }
        if let Some(name) = field!(hccl_comm_name, 2) {
            self.name = text_of("hcclCommName", &name)?;
        }
        // The 910 family ignores a mode or a timeout that is out of range.
        let is_strict = chip == Chip::Ascend950;
        if let Some(mode @ 1..) =
            field!(hccl_op_expansion_mode, 4).filter(|&mode| is_strict || mode <= 4)
        {
            within("hcclOpExpansionMode", mode, 0..=7)?;
            self.expansion_mode = mode;
        }
        if let Some(is_enabled) = field!(acl_graph_zero_copy_enable, 7) {
            within("aclGraphZeroCopyEnable", is_enabled, 0..=1)?;
        }
        if let Some(seconds) = field!(hccl_exec_time_out, 8)
            .filter(|&seconds| seconds != HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET)
            .filter(|&seconds| is_strict || seconds >= 0)
        {
            within("hcclExecTimeOut", seconds, 0..=i32::MAX)?;
            self.timeout = exec_timeout(seconds.into()).unwrap_or(self.timeout);
        }
        if let Some(algorithm) = field!(hccl_algo, 8)
            && let Some(text) = text_of("hcclAlgo", &algorithm)?
        {
            if !is_algorithm(&text) {
                refuse!(
                    Invalid,
                    "hcclAlgo is {text:?}, but must be {}",
                    algorithm_syntax()
                );
            }
            self.names_algorithm = true;
        }
        Ok(())
    }

    pub(super) fn config(&self, process: &Process, name: &str) -> Config {
        let mut config = Config::default();
        (config.timeout, config.name) = (self.timeout, Some(name.into()));
        // On a CPU the communicator's own small area is the fastest.
        let is_sim = process.machine.now().is_some();
        config.staging_bytes = is_sim.then_some(u64::from(self.buffer_mb) << 20);
        config
    }
}

/// Reads a variable, unless it is unset or empty.
fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match text.to_str().and_then(parse) {
        None => refuse!(
            Invalid,
            "EI0001: {name} is {text:?}, but must be {expected}"
        ),
        value => Ok(value),
    }
}

fn exec_timeout(seconds: f64) -> Option<Duration> {
    let seconds = if seconds == 0.0 { LONGEST_S } else { seconds };
    (0.0..=LONGEST_S)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
}

fn text_of(name: &str, field: &[Char]) -> Result<Option<String>> {
    match field.iter().position(|&byte| byte == 0) {
        Some(len) => Ok((len > 0).then(|| String::from_utf8_lossy(&field[..len]).into())),
        None => refuse!(
            Invalid,
            "{name} does not end within its {} bytes",
            field.len()
        ),
    }
}

fn algorithm_syntax() -> String {
    format!(
        "like level0:NA;level1:ring, or several OPERATOR=... joined by /, with {} and {}",
        ALGORITHMS.join(" "),
        OPERATORS.join(" ")
    )
}

fn is_algorithm(text: &str) -> bool {
    let is_among =
        |names: &[&str], name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name.trim()));
    let is_level = |level: &str| {
        level.split_once(':').is_some_and(|(level, name)| {
            is_among(&["level0", "level1", "level2", "level3"], level)
                && ALGORITHMS.contains(&name.trim())
        })
    };
    text.split('/').all(|part| {
        let (operator, levels) = part.split_once('=').unwrap_or((OPERATORS[0], part));
        is_among(&OPERATORS, operator) && levels.split_terminator(';').all(is_level)
    })
}

/// The highest level of determinism that a call may ask for.
fn strictest(chip: Chip) -> u32 {
    if chip == Chip::Ascend910_93 { 1 } else { 2 }
}

fn deterministic(process: &Process) -> Result<u32> {
    let level = variable("HCCL_DETERMINISTIC", "false, true or strict", |text| {
        let mut levels = (0..).zip(["false", "true", "strict"]);
        levels
            .find(|level| level.1.eq_ignore_ascii_case(text))
            .map(|level| level.0)
    })?;
    Ok(level.or(process.runtime().hccl.deterministic).unwrap_or(0))
}

pub fn set(process: &Process, key: Enum, value: i32) -> Result<()> {
    one_of("config", key, &[HCCL_DETERMINISTIC])?;
    within("the value", value, 0..=2)?;
    if value as u32 > strictest(process.chip()) {
        refuse!(
            Unsupported,
            "the 910_93 takes level 2 only from HCCL_DETERMINISTIC"
        );
    }
    if process.chip() != Chip::Ascend950 {
        process.runtime().hccl.deterministic = Some(value as u32);
    }
    Ok(())
}

pub fn get(process: &Process, key: Enum, value: Ptr<i32>) -> Result<()> {
    let out = value.out("configValue")?;
    one_of("config", key, &[HCCL_DETERMINISTIC])?;
    out.set(match process.chip() {
        Chip::Ascend950 => 1,
        _ => deterministic(process)? as i32,
    });
    Ok(())
}

/// The first of the config's capabilities that the chip lacks.
pub fn capability() -> Result<u32> {
    Ok(match Process::get()?.chip() {
        Chip::Ascend950 => HCCL_COMM_CONFIG_RETRY,
        _ => HCCL_COMM_CONFIG_RESERVED,
    })
}

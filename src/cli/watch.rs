//! What the commands that run a mock machine share: its trace, its races, and how to run it again.

use std::cell::RefCell;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jumar::mock::Machine;
use jumar::testing::{Mode, machine_in};
use jumar::topology::Topology;

use crate::Fault;

/// Watches the machine that it made last.
#[derive(Default)]
pub struct Watch {
    trace: Option<(PathBuf, File)>,
    machine: RefCell<Option<Machine>>,
}

impl Watch {
    /// Makes the trace's file at once, so that a bad path costs no run.
    pub fn new(trace: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| {
            let file = File::create(path).with_context(|| cannot_write(path));
            file.map(|file| (path.to_owned(), file))
        };
        Ok(Self {
            trace: trace.map(create).transpose()?,
            machine: RefCell::default(),
        })
    }

    pub fn machine(&self, topology: &Topology, mode: Mode) -> jumar::Result<Machine> {
        self.machine.take();
        let machine = machine_in(topology, mode)?;
        if self.trace.is_some() {
            machine.start_trace();
        }
        self.machine.replace(Some(machine.clone()));
        Ok(machine)
    }

    /// Writes the trace, however the run ended. A race is a fault of any run.
    pub fn finish<T>(&self, outcome: Result<T>) -> Result<T> {
        let Some(machine) = self.machine.take() else {
            return outcome;
        };
        let saved = self.save_trace(&machine);
        let report = machine.report();
        let race = match report.races {
            0 | 1 => report.first_race.clone(),
            count => format!("{count} races, first: {}", report.first_race),
        };
        let fault = match outcome {
            Ok(_) if report.races > 0 => race,
            Ok(value) => return saved.map(|()| value),
            Err(error) if !format!("{error:#}").contains(&report.first_race) => {
                format!("{race}\nthen: {error:#}")
            }
            Err(error) if error.is::<Fault>() => format!("{error:#}"),
            Err(error) => return Err(error),
        };
        let advice = replay_advice(machine.mode()).map(|line| format!("\n{line}"));
        Err(Fault(fault + &advice.unwrap_or_default()).into())
    }

    fn save_trace(&self, machine: &Machine) -> Result<()> {
        let Some((path, file)) = &self.trace else {
            return Ok(());
        };
        let summary = (machine.write_trace(file)).with_context(|| cannot_write(path))?;
        if summary.is_cut_off {
            let tasks = summary.tasks;
            let _ = writeln!(io::stderr(), "note: the trace is full after {tasks} tasks");
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("--trace: cannot write {}", path.display())
}

/// How to run a simulation again.
pub fn replay_advice(mode: Mode) -> Option<String> {
    let Mode::Sim { seed, .. } = mode else {
        return None;
    };
    let words = env::args_os().map(|word| quote(&word.to_string_lossy()));
    let command = words.collect::<Vec<_>>().join(" ");
    Some(format!("to run seed {seed} again: {command}"))
}

/// As a shell reads it.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=+@".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

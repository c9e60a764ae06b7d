//! A finished kernel: each die's instructions, and the launches that run them.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jumar_tables::ccu::{INSTRUCTION_BYTES, Instruction, Launch, Resource, SLICE_BYTES, Split};
use serde_json::{Value, json};

use super::{Builder, Layout, Place, invalid};
use crate::{ErrorKind, Result};

/// One rank's instructions for each die at work. They can be loaded anywhere in its share.
pub struct Program {
    /// No other program of this process has it.
    pub(super) id: u64,
    name: String,
    pub(super) layout: Layout,
    dies: Vec<Code>,
}

/// One run of a program on one die.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The die.
    pub die: u8,
    /// A number, an address or a size in bytes for each parameter, in the order of declaration.
    pub arguments: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Parameter {
    Value,
    Address,
    Size,
}

pub(super) struct Code {
    pub(super) instructions: Vec<Instruction>,
    /// How many load the arguments. `labels`, and the ids in instructions, count from there.
    pub(super) shift: u16,
    pub(super) labels: Vec<usize>,
    pub(super) parameters: Vec<(String, Parameter)>,
    pub(super) has_launch_arguments: bool,
    pub(super) meetings: usize,
    /// Names, with need and supply.
    pub(super) usage: [(&'static str, usize, usize); 6],
}

impl Program {
    /// Calls `kernel` once for each die at work.
    ///
    /// The error for a shortage is `Exhausted`, and names the resource, the need and the supply.
    pub fn build(layout: &Layout, name: &str, kernel: impl Fn(&mut Builder<'_>)) -> Result<Self> {
        static PROGRAMS: AtomicU64 = AtomicU64::new(0);
        let record = |die| {
            Builder::record(layout, die, &kernel)
                .map_err(|error| error.context(format_args!("kernel {name}, die {die}")))
        };
        let dies: Vec<Code> = layout.shape.dies().map(record).collect::<Result<_>>()?;
        if dies.iter().any(|code| code.meetings != dies[0].meetings) {
            return Err(invalid(format_args!(
                "kernel {name}: the dies do not meet equally often"
            )));
        }
        Ok(Self {
            id: PROGRAMS.fetch_add(1, Relaxed),
            name: name.into(),
            layout: layout.clone(),
            dies,
        })
    }

    /// The instructions of the die that has most.
    pub fn instructions(&self) -> usize {
        let each = self.dies.iter().map(|code| code.instructions.len());
        each.max().unwrap_or(0)
    }

    /// The id of the die's first instruction at `place`, and the bytes to load there.
    pub fn code(&self, die: u8, place: Place) -> Result<(u16, Vec<u8>)> {
        let first = self.first(die, place)?;
        let mut bytes = Vec::new();
        for instruction in self.die(die)?.at(first) {
            let encoded = instruction.encode();
            bytes.extend(encoded.map_err(|why| ErrorKind::Internal.because(why))?);
        }
        Ok((first, bytes))
    }

    /// The words that the program reads: `token`, then one for each argument, but four for a size.
    pub fn words(&self, token: u64, run: &Run) -> Result<Vec<u64>> {
        let parameters = &self.die(run.die)?.parameters;
        let (name, need, given) = (&self.name, parameters.len(), run.arguments.len());
        if given != need {
            return Err(invalid(format_args!(
                "kernel {name} takes {need} arguments, not {given}"
            )));
        }
        let mut words = vec![token];
        for ((parameter, kind), &value) in parameters.iter().zip(&run.arguments) {
            match kind {
                Parameter::Value | Parameter::Address => words.push(value),
                Parameter::Size => words.extend(
                    Split::new(value, self.layout.loops, SLICE_BYTES as u32)
                        .and_then(Split::words)
                        .map_err(|why| {
                            invalid(format_args!("kernel {name}, {parameter}: {why}"))
                        })?,
                ),
            }
        }
        Ok(words)
    }

    /// The launches of `runs`, for the program at `place`. Those of a die go on one stream, in
    /// order, and the two dies need a stream each.
    pub fn launches(&self, place: Place, token: u64, runs: &[Run]) -> Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for run in runs {
            let (code, first) = (self.die(run.die)?, self.first(run.die, place)?);
            let mission = self.layout.dies[usize::from(run.die)].ids(Resource::Mission);
            let count = code.instructions.len() as u16;
            let whole = Launch::new(run.die, mission.start as u8, first, count);
            match code.has_launch_arguments {
                true => launches.extend(whole.with_arguments(&self.words(token, run)?)),
                false => launches.push(whole),
            }
        }
        Ok(launches)
    }

    /// The rank that the instruction with this id reaches, if that is another.
    pub(crate) fn peer_at(&self, die: u8, place: Place, id: u16) -> Option<usize> {
        let index = id.checked_sub(self.first(die, place).ok()?)?;
        let channel = match *self.die(die).ok()?.instructions.get(usize::from(index))? {
            Instruction::Transfer(transfer) => transfer.channel,
            Instruction::SyncFlags { channel, .. } | Instruction::SyncXn { channel, .. } => channel,
            _ => return None,
        };
        let (shape, own) = (self.layout.shape, &self.layout.dies[usize::from(die)]);
        let position = shape.others(die).find(|&it| own.channel(it) == channel)?;
        Some(shape.rank_at(die, position))
    }

    /// For each die: the resources, the arguments and launches of `runs`, and the instructions.
    pub fn listing(&self, runs: &[Run]) -> Result<String> {
        let mut text = String::new();
        for (die, code) in (0..).zip(&self.dies) {
            let mut line = |line: fmt::Arguments<'_>| _ = writeln!(text, "{line}");
            let own = &self.layout.dies[usize::from(die)];
            line(format_args!(
                "{}, {}, die {die}",
                self.name, self.layout.shape
            ));
            line(format_args!("  share"));
            for &resource in Resource::ALL {
                line(format_args!("    {resource:<22}{:?}", own.ids(resource)));
            }
            line(format_args!("  uses"));
            for (name, need, supply) in code.usage {
                line(format_args!("    {name:<22}{need} of {supply}"));
            }
            for (nth, run) in runs.iter().filter(|run| run.die == die).enumerate() {
                line(format_args!("  run {nth}"));
                for ((name, kind), value) in code.parameters.iter().zip(&run.arguments) {
                    match kind {
                        Parameter::Address => line(format_args!("    {name:<22}{value:#x}")),
                        _ => line(format_args!("    {name:<22}{value}")),
                    }
                }
                let launches = self.launches(Place::FIRST, 0, std::slice::from_ref(run))?;
                for (nth, launch) in launches.iter().enumerate() {
                    let mut words = launch.arguments.map(|word| format!("{word:#x}"));
                    if nth == 0 && code.has_launch_arguments {
                        words[0] = "<token>".into();
                    }
                    let ids = launch.start..launch.start + launch.count;
                    line(format_args!("    launch {ids:?}: {}", words.join(" ")));
                }
            }
            line(format_args!("  program"));
            let first = self.first(die, Place::FIRST)?;
            for (instruction, id) in code.at(first).into_iter().zip(first..) {
                line(format_args!("  {id:>5}  {instruction}"));
            }
        }
        Ok(text)
    }

    /// The same as a JSON array, with an object for each die. A launch's token reads 0.
    #[doc(hidden)]
    pub fn listing_json(&self, runs: &[Run]) -> Result<String> {
        let run_json = |code: &Code, run: &Run| {
            let named = code.parameters.iter().zip(&run.arguments);
            let arguments = named.map(|((name, _), value)| json!({"name": name, "value": value}));
            let launches = self.launches(Place::FIRST, 0, std::slice::from_ref(run))?;
            let launches = launches.iter().map(|it| {
                json!({"mission": it.mission, "start": it.start, "count": it.count, "arguments": it.arguments})
            });
            Ok(
                json!({"arguments": Value::from_iter(arguments), "launches": Value::from_iter(launches)}),
            )
        };
        let die_json = |(die, code): (u8, &Code)| {
            let share = Resource::ALL.iter().map(|&resource| {
                let ids = self.layout.dies[usize::from(die)].ids(resource);
                json!({"name": resource.to_string(), "first": ids.start, "count": ids.len()})
            });
            let uses = (code.usage)
                .map(|(name, need, supply)| json!({"name": name, "need": need, "supply": supply}));
            let runs = runs.iter().filter(|run| run.die == die);
            let runs = runs
                .map(|run| run_json(code, run))
                .collect::<Result<Value>>()?;
            let (first, bytes) = self.code(die, Place::FIRST)?;
            let program = code
                .at(first)
                .into_iter()
                .zip(bytes.chunks(INSTRUCTION_BYTES));
            let program = program.zip(first..).map(|((instruction, bytes), id)| {
                let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
                json!({"id": id, "text": instruction.to_string(), "hex": hex})
            });
            Ok(json!({
                "die": die,
                "kernel": self.name,
                "share": Value::from_iter(share),
                "uses": uses,
                "runs": runs,
                "program": Value::from_iter(program),
            }))
        };
        let dies = (0..).zip(&self.dies).map(die_json);
        Ok(dies.collect::<Result<Value>>()?.to_string())
    }

    fn die(&self, die: u8) -> Result<&Code> {
        let found = self.dies.get(usize::from(die));
        found.ok_or_else(|| {
            invalid(format_args!(
                "kernel {} does not run on die {die}",
                self.name
            ))
        })
    }

    fn first(&self, die: u8, place: Place) -> Result<u16> {
        let len = self.die(die)?.instructions.len();
        let ids = self.layout.dies[usize::from(die)].ids(Resource::Instruction);
        match usize::from(place.offset) + len <= ids.len() {
            true => Ok(ids.start + place.offset),
            false => Err(invalid(format_args!("{place:?} is another program's"))),
        }
    }
}

impl Code {
    /// The instructions, if the first has the id `first`.
    fn at(&self, first: u16) -> Vec<Instruction> {
        let (mut all, base) = (self.instructions.clone(), first + self.shift);
        for &label in &self.labels {
            if let Instruction::ValueToXn { value, .. } = &mut all[label + usize::from(self.shift)]
            {
                *value += u64::from(base);
            }
        }
        for instruction in &mut all {
            match instruction {
                Instruction::Loop { first, last, .. } => {
                    (*first, *last) = (*first + base, *last + base)
                }
                Instruction::LoopGroup { loops, .. } => *loops += base,
                _ => {}
            }
        }
        all
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({}, {})", self.name, self.layout.shape)
    }
}

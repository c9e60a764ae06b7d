//! Every collective, number of ranks and size, timed by every contender.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::anyhow;
use clap::ValueEnum;

use crate::contenders::Contender;
use crate::lab::Lab;
use crate::options::name_of;
use crate::report::{Goal, Target, figure, size_text};

pub const RANKS: [u32; 3] = [2, 8, 64];
pub const SIZES: [u64; 4] = [8, 4 << 10, 256 << 10, 16 << 20];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub collective: Collective,
    pub ranks: u32,
    pub bytes: u64,
}

impl Cell {
    pub const fn all_reduce(ranks: u32, bytes: u64) -> Self {
        Self::new(Collective::AllReduce, ranks, bytes)
    }

    const fn new(collective: Collective, ranks: u32, bytes: u64) -> Self {
        Self {
            collective,
            ranks,
            bytes,
        }
    }

    /// In a loop of small broadcasts an MPI root runs ahead of its receivers, so MPI's time is a
    /// rate, which processes that wait after each call cannot be held to.
    fn counts_for(self, contender: Contender) -> bool {
        let runs_ahead =
            self.collective == Collective::Broadcast && self.bytes <= 4 << 10 && self.ranks > 2;
        let is_aside = runs_ahead && matches!(contender, Contender::Processes | Contender::Plain);
        contender.runs(self.collective) && !is_aside
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (collective, size) = (name_of(self.collective), size_text(self.bytes));
        write!(f, "{collective} {} \u{d7} {size}", self.ranks)
    }
}

#[derive(Default)]
pub struct Grid {
    pub cells: Vec<Cell>,
    pub contenders: Vec<Contender>,
    /// The least time so far, or `None` once a launch has failed, which is not tried again.
    times_us: BTreeMap<(Cell, Contender), Option<f64>>,
}

impl Grid {
    /// The contenders take turns, so that a computer whose speed drifts favours none.
    pub fn measure(lab: &Lab) -> Self {
        let options = lab.options;
        let cells = cells(&options.collectives(), &options.ranks(), &options.sizes());
        let mut grid = Self {
            cells: cells.clone(),
            contenders: options.contenders(),
            ..Self::default()
        };
        let rows = cells.chunks(options.sizes().len());
        let count = rows.len();
        for (number, row) in (1..).zip(rows) {
            let Cell {
                collective, ranks, ..
            } = row[0];
            for repeat in 1..=options.repeats {
                let (name, repeats) = (name_of(collective), options.repeats);
                eprintln!("[{number}/{count}] {name}, {ranks} ranks: turn {repeat} of {repeats}");
                for contender in options.contenders() {
                    if contender.runs(collective) {
                        grid.take_turn(lab, contender, row);
                    }
                }
            }
        }
        grid
    }

    fn take_turn(&mut self, lab: &Lab, contender: Contender, row: &[Cell]) {
        let mut cells = row.to_vec();
        cells.retain(|&cell| !self.has_failed(cell, contender));
        let (name, mut shown) = (name_of(contender), String::new());
        for mut rest in cells.chunk_by(|&a, &b| contender.shares_launch(a, b)) {
            while !rest.is_empty() {
                let outcome = lab.run(contender.command(lab, rest));
                // Sizes run in order, so a failure belongs to the first without a time, or the last.
                let sound = rest.len() - usize::from(outcome.cost.is_err());
                for time_us in outcome.times_us.into_iter().take(sound) {
                    let least =
                        (self.time_us(rest[0], contender)).map_or(time_us, |it| it.min(time_us));
                    self.times_us.insert((rest[0], contender), Some(least));
                    shown += &format!(
                        "  {}: {} \u{b5}s",
                        size_text(rest[0].bytes),
                        figure(time_us)
                    );
                    rest = &rest[1..];
                }
                if let Some(&cell) = rest.split_off_first() {
                    let error = outcome
                        .cost
                        .err()
                        .unwrap_or_else(|| anyhow!("it gave no time"));
                    lab.fail(format!("{name}, {cell}"), &error);
                    self.times_us.insert((cell, contender), None);
                }
            }
        }
        if !shown.is_empty() {
            eprintln!("  {name:<9}{shown}");
        }
    }

    pub fn has_failed(&self, cell: Cell, contender: Contender) -> bool {
        self.times_us.get(&(cell, contender)) == Some(&None)
    }

    pub fn time_us(&self, cell: Cell, contender: Contender) -> Option<f64> {
        *self.times_us.get(&(cell, contender))?
    }

    /// The faster MPI's time over that of one of jumar's contenders.
    pub fn ratio(&self, cell: Cell, contender: Contender) -> Option<f64> {
        let mpis = Contender::MPIS
            .iter()
            .filter_map(|&mpi| self.time_us(cell, mpi));
        let own = self
            .time_us(cell, contender)
            .filter(|_| !contender.is_mpi());
        Some(mpis.reduce(f64::min)? / own?)
    }

    pub fn targets(&self) -> Vec<Target> {
        let means = [
            (Contender::Single, "`single`, 950", Some(3.5)),
            (Contender::Single910b, "`single`, 910B", Some(2.5)),
            (
                Contender::Processes,
                "`processes`, 950, small broadcasts aside",
                Some(2.0),
            ),
            (Contender::Plain, "The same with plain buffers", None),
            (
                Contender::DropIn,
                "All-reduce from C through the drop-in",
                Some(1.5),
            ),
        ];
        (means.into_iter())
            .filter_map(|(contender, what, goal)| self.mean(contender, what, goal))
            .collect()
    }

    /// Only the whole grid, beside both MPIs, can meet or miss a target.
    fn mean(&self, contender: Contender, what: &str, goal: Option<f64>) -> Option<Target> {
        let mut asked = self.cells.clone();
        asked.retain(|cell| cell.counts_for(contender));
        if asked.is_empty() || !self.contenders.contains(&contender) {
            return None;
        }
        let mut whole = cells(Collective::value_variants(), &RANKS, &SIZES);
        whole.retain(|cell| cell.counts_for(contender));
        let logs = asked.iter().filter_map(|&cell| self.ratio(cell, contender));
        let logs: Vec<_> = logs.map(f64::ln).collect();
        let has_all = |column| {
            asked
                .iter()
                .all(|&cell| self.time_us(cell, column).is_some())
        };
        Some(Target {
            what: what.into(),
            measured: format!("geometric mean of {} cells", logs.len()),
            ratio: (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp()),
            goal: goal.map(Goal::AtLeast),
            is_whole: asked == whole
                && has_all(contender)
                && Contender::MPIS.into_iter().all(has_all),
        })
    }
}

fn cells(collectives: &[Collective], ranks: &[u32], sizes: &[u64]) -> Vec<Cell> {
    let mut cells = Vec::new();
    for &collective in collectives {
        for &ranks in ranks {
            cells.extend(
                sizes
                    .iter()
                    .map(|&bytes| Cell::new(collective, ranks, bytes)),
            );
        }
    }
    cells
}

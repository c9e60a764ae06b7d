//! Runs a step on a simulated machine, and accounts for its time.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use jumar::mock::Machine;
use jumar::testing::Mode;
use jumar::topology::{Topology, quote};

use super::channel::{self, Channel};
use super::groups::{self, GroupKind, Stage};
use super::schedule::{self, Action, Request};
use super::workload::{Exchange, Workload};
use crate::watch::Watch;

/// What to replay, and on what.
pub struct Job {
    pub workload: Workload,
    pub topology: Topology,
    pub stage: Stage,
    pub mode: Mode,
    pub all_groups: bool,
}

/// Where a step's time went. It is the sum of compute, updates and the rows' exposed times.
#[derive(Default)]
pub struct Outcome {
    pub step: Duration,
    pub compute: Duration,
    pub update: Duration,
    pub rows: Vec<Row>,
}

/// All calls of one collective, group and size.
pub struct Row {
    /// The one nearest to the top of the file.
    pub first: Request,
    pub algorithm: String,
    pub calls: u32,
    pub time: Duration,
    /// The part of `time` in which the ranks waited for it.
    pub exposed: Duration,
}

struct Player<'a> {
    job: &'a Job,
    /// Calls that overlap have channels of their own, so that others do not queue behind them.
    channels: HashMap<(GroupKind, bool), Channel>,
    machine: Machine,
    rows: HashMap<(Exchange, bool), usize>,
    /// When the requests ended that have not been awaited yet.
    ended: HashMap<Request, Duration>,
    outcome: Outcome,
}

impl Request {
    fn channel(self) -> (GroupKind, bool) {
        (self.exchange.group, self.overlaps)
    }

    fn row(self) -> (Exchange, bool) {
        (self.exchange, self.overlaps)
    }
}

impl Job {
    pub fn play(&self, watch: &Watch) -> Result<Outcome> {
        let actions = schedule::step(&self.workload, self.stage)?;
        let mut player = Player {
            job: self,
            channels: HashMap::new(),
            machine: watch.machine(&self.topology, self.mode)?,
            rows: HashMap::new(),
            ended: HashMap::new(),
            outcome: Outcome::default(),
        };
        let progress = ProgressBar::new(actions.len() as u64);
        progress.tick();
        player.prepare(&actions)?;
        let began = player.now();
        for &action in progress.wrap_iter(actions.iter()) {
            player.act(action)?;
        }
        progress.finish_and_clear();
        player.outcome.step = player.now() - began;
        Ok(player.outcome)
    }

    pub fn group_size(&self, request: Request) -> usize {
        self.stage.group_size(request.exchange.group)
    }

    fn describe(&self, request: Request) -> String {
        let (layer, exchange) = (&self.workload.layers[request.layer], request.exchange);
        let (line, name, ranks) = (layer.line, quote(&layer.name), self.group_size(request));
        let (collective, bytes) = (exchange.collective, exchange.bytes);
        format!("line {line}: layer {name}: {collective} of {bytes} bytes over {ranks} ranks")
    }
}

impl Player<'_> {
    fn now(&self) -> Duration {
        self.machine.now().unwrap_or_default()
    }

    /// Makes every channel and plan first. What cannot run is then refused early, and no plan is
    /// built while work is queued, when a machine that is left alone would run on.
    fn prepare(&mut self, actions: &[Action]) -> Result<()> {
        let job = self.job;
        let requests = actions.iter().filter_map(|action| match action {
            Action::Start(request) => Some(*request),
            _ => None,
        });
        let mut requests: Vec<_> = requests.collect();
        requests.sort_by_key(|request| request.layer);
        requests.retain(|request| {
            let next = self.rows.len();
            *self.rows.entry(request.row()).or_insert(next) == next
        });

        let mut by_room = Vec::new();
        for &request in &requests {
            let room = channel::room_for(request.exchange, job.group_size(request), &job.topology);
            by_room.push((room.with_context(|| job.describe(request))?, request));
        }
        by_room.sort_by_key(|&(room, _)| room);
        for (room, request) in by_room.into_iter().rev() {
            if !self.channels.contains_key(&request.channel()) {
                let mut groups = job.stage.groups(request.exchange.group);
                if !job.all_groups {
                    groups::keep_representatives(&mut groups, &job.topology);
                }
                let channel = Channel::open(&self.machine, &job.topology, &groups, room);
                let channel = channel.with_context(|| job.describe(request))?;
                self.channels.insert(request.channel(), channel);
            }
        }

        for first in requests {
            let algorithm = self.channel(first).prepare(first.exchange);
            self.outcome.rows.push(Row {
                first,
                algorithm: algorithm.with_context(|| job.describe(first))?,
                calls: 0,
                time: Duration::ZERO,
                exposed: Duration::ZERO,
            });
        }
        Ok(())
    }

    fn channel(&mut self, request: Request) -> &mut Channel {
        (self.channels.get_mut(&request.channel())).expect("`prepare` has seen every request")
    }

    fn act(&mut self, action: Action) -> Result<()> {
        let (job, now) = (self.job, self.now());
        match action {
            Action::Compute(time) => {
                self.outcome.compute += time;
                Ok(self.machine.advance(time)?)
            }
            Action::Start(request) => {
                (self.channel(request).start(request, now)).with_context(|| job.describe(request))
            }
            Action::Await(request) => self.wait(request).with_context(|| job.describe(request)),
        }
    }

    /// The request that a channel got last is always awaited first, so this waits for them all.
    fn wait(&mut self, request: Request) -> Result<()> {
        let since = self.now();
        for (finished, span) in self.channel(request).finish()? {
            let row = &mut self.outcome.rows[self.rows[&finished.row()]];
            row.calls += 1;
            row.time += span.end - span.start;
            row.exposed += span.end.saturating_sub(span.start.max(since));
            self.ended.insert(finished, span.end);
        }
        let ended = self.ended.remove(&request).unwrap_or(since);
        let ready = ended + self.job.workload.layers[request.layer].update;
        let left = ready.saturating_sub(self.now());
        self.outcome.update += left;
        Ok(self.machine.advance(left)?)
    }
}

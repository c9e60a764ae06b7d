//! The order of one training step.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::groups::Stage;
use super::workload::{Exchange, Phase, Policy, Workload};

/// Recomputation can square the number of layers.
const MAX_ACTIONS: usize = 1 << 20;
/// What SimAI raises smaller forward sizes to, where it recomputes.
const FORWARD_FLOOR_BYTES: u64 = 4096;

/// What every rank does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Compute(Duration),
    Start(Request),
    /// Waits for the request to end, and then for its layer's update time.
    Await(Request),
}

/// One layer's collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub layer: usize,
    pub exchange: Exchange,
    /// Whether the ranks go on while it runs.
    pub overlaps: bool,
}

/// A step of a job that is under way, cut where nothing is in flight: a backward pass, and then the
/// forward pass that waits for its weight gradients.
pub fn step(workload: &Workload, stage: Stage) -> Result<Vec<Action>> {
    let (header, layers) = (&workload.header, &workload.layers);
    let mut step = Step {
        workload,
        stage,
        actions: Vec::new(),
    };
    if header.policy == Policy::Micro {
        for (index, layer) in layers.iter().enumerate() {
            step.exchange(index, layer.weight_gradient.exchange);
        }
        return Ok(step.actions);
    }
    for (index, layer) in layers.iter().enumerate().rev() {
        if header.initiators.binary_search(&index).is_ok() {
            let nearest = header.checkpoints.iter().rfind(|&&layer| layer <= index);
            (*nearest.unwrap_or(&index)..index).for_each(|earlier| step.forward(earlier));
            ensure!(
                step.actions.len() <= MAX_ACTIONS,
                "line {}: recomputation makes more than the limit of {MAX_ACTIONS} actions a step",
                layer.line
            );
        }
        step.phase(index, layer.input_gradient);
        (step.actions).push(Action::Compute(layer.weight_gradient.compute));
        (step.actions).extend(step.weight_gradient(index).map(Action::Start));
    }
    for index in 0..layers.len() {
        (step.actions).extend(step.weight_gradient(index).map(Action::Await));
        step.forward(index);
    }
    Ok(step.actions)
}

struct Step<'a> {
    workload: &'a Workload,
    stage: Stage,
    actions: Vec<Action>,
}

impl Step<'_> {
    fn forward(&mut self, layer: usize) {
        let mut phase = self.workload.layers[layer].forward;
        if self.workload.header.policy == Policy::RecomputingTransformer
            && let Some(exchange) = phase.exchange.as_mut().filter(|one| one.bytes > 0)
        {
            exchange.bytes = exchange.bytes.max(FORWARD_FLOOR_BYTES);
        }
        self.phase(layer, phase);
    }

    fn phase(&mut self, layer: usize, phase: Phase) {
        self.actions.push(Action::Compute(phase.compute));
        if self.workload.header.policy.is_transformer() {
            self.exchange(layer, phase.exchange);
        }
    }

    fn exchange(&mut self, layer: usize, exchange: Option<Exchange>) {
        if let Some(request) = self.request(layer, exchange, false) {
            (self.actions).extend([Action::Start(request), Action::Await(request)]);
        }
    }

    fn weight_gradient(&self, layer: usize) -> Option<Request> {
        let phase = self.workload.layers[layer].weight_gradient;
        self.request(layer, phase.exchange, true)
    }

    fn request(&self, layer: usize, exchange: Option<Exchange>, overlaps: bool) -> Option<Request> {
        let exchange = exchange.filter(|one| self.stage.group_size(one.group) > 1)?;
        Some(Request {
            layer,
            exchange,
            overlaps,
        })
    }
}

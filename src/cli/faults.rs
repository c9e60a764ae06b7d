//! `--fault`, for the commands that run a mock machine.

use std::io::{self, Write};

use jumar::Result;
use jumar::mock::{InjectedFault, Machine};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Faults")]
pub struct FaultArgs {
    /// kill:rank=R,call=N  slow:rank=R,ms=N  drop-notify:rank=R,nth=N  flip-bit:rank=R,nth=N
    /// error-cqe:from=R,to=R,nth=N  link-down:from=R,to=R,nth=N; may be given again
    #[arg(long = "fault", value_name = "FAULT")]
    pub all: Vec<InjectedFault>,
}

impl FaultArgs {
    pub fn check(&self, ranks: usize) -> Result<()> {
        self.all.iter().try_for_each(|fault| fault.check(ranks))
    }

    pub fn inject(&self, machine: &Machine) -> Result<()> {
        self.all.iter().try_for_each(|&fault| machine.inject(fault))
    }

    pub fn flips_bits(&self) -> bool {
        let is_flip = |fault: &_| matches!(fault, InjectedFault::FlipBit { .. });
        self.all.iter().any(is_flip)
    }
}

/// A run that a fault has missed says nothing about that fault.
pub fn warn_of(unfired: &[InjectedFault]) {
    for fault in unfired {
        let _ = writeln!(io::stderr(), "warning: the fault {fault} never fired");
    }
}

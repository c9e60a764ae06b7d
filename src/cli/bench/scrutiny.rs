//! Checks every call, and not only the last, since an injected flip may spoil any one of them.

use std::cell::Cell;
use std::time::Duration;

use jumar::Result;

use super::callers::{Elapsed, Team};

pub struct Scrutiny<'a> {
    team: Box<dyn Team + 'a>,
    wrong: Cell<u64>,
}

impl<'a> Scrutiny<'a> {
    pub fn new(team: Box<dyn Team + 'a>) -> Self {
        let wrong = Cell::new(0);
        Self { team, wrong }
    }

    fn checked<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.team.load(0)?;
        let result = call()?;
        self.wrong.set(self.wrong.get() + self.team.count_wrong(0)?);
        Ok(result)
    }
}

impl Team for Scrutiny<'_> {
    fn first_call(&self) -> Result<(String, jumar::Engine)> {
        self.checked(|| self.team.first_call())
    }

    /// Each call loads its own inputs.
    fn load(&self, _round: u64) -> Result<()> {
        Ok(())
    }

    fn time(&self, iterations: u32) -> Result<Elapsed> {
        let (mut wall, mut modelled) = (Duration::ZERO, Some(Duration::ZERO));
        for _ in 0..iterations {
            let one = self.checked(|| self.team.time(1))?;
            wall += one.wall;
            modelled = modelled.zip(one.modelled).map(|(sum, one)| sum + one);
        }
        Ok(Elapsed { wall, modelled })
    }

    fn count_wrong(&self, _round: u64) -> Result<u64> {
        Ok(self.wrong.get())
    }
}

//! Conditions, loops and functions, all made of the one jump that the CCU has.

use jumar_tables::ccu::{Instruction, Xn};

use super::signals::CLOSING;
use super::{Builder, Var};

/// Code that is recorded once and [called](Builder::call) from many places.
#[derive(Clone, Copy, Debug)]
pub struct Function<const INPUTS: usize> {
    entry: usize,
    inputs: [Var; INPUTS],
    result: Var,
    return_to: Xn,
}

/// What a block of statements has left to close.
#[derive(Debug, Default)]
pub(super) struct Scope {
    /// Whether all ranks run it equally often, so that they may wait for each other in it.
    pub(super) is_common: bool,
    pub(super) has_signals: bool,
    pub(super) has_meetings: bool,
    /// The events that have not been waited for.
    pub(super) events: Vec<u16>,
}

/// A load of an instruction's id, which is yet to be filled in.
#[must_use]
pub(super) struct Label(usize);

impl Builder<'_> {
    /// Runs `body` if `var` holds `value`.
    pub fn if_equal(&mut self, var: Var, value: u64, body: impl FnOnce(&mut Self)) {
        let end = self.jump_unless(var, value);
        self.block(false, body);
        self.land(end);
    }

    /// Runs `body` unless `var` holds `value`.
    pub fn unless_equal(&mut self, var: Var, value: u64, body: impl FnOnce(&mut Self)) {
        let start = self.jump_unless(var, value);
        let end = self.jump();
        self.land(start);
        self.block(false, body);
        self.land(end);
    }

    /// Runs `body` so many `times`, which may be none.
    ///
    /// If it waits for other ranks, all must give the same number, and each pass ends as a kernel
    /// does: with a barrier.
    pub fn repeat(&mut self, times: Var, body: impl FnOnce(&mut Self)) {
        let (left, minus_one) = (self.fresh(), self.variable(u64::MAX));
        self.set(left, times);
        let test = self.jump();
        let (start, is_common) = (self.code.len(), self.scope().is_common);
        let pass = self.block(is_common, body).1;
        if pass.has_signals {
            let signal = self.signals.take();
            self.barrier_on(signal);
        }
        if pass.has_meetings {
            let meeting = self.meetings.take();
            self.meet_on(meeting);
        }
        self.add(left, minus_one);
        self.land(test);
        let again = self.jump_unless(left, 0);
        self.aim(again, start);
    }

    /// Records a function, which may also use the variables and addresses around it.
    pub fn function<const INPUTS: usize>(
        &mut self,
        body: impl FnOnce(&mut Self, [Var; INPUTS]) -> Var,
    ) -> Function<INPUTS> {
        let (inputs, return_to) = ([(); INPUTS].map(|()| self.fresh()), self.fresh().xn);
        let end = self.jump();
        let entry = self.code.len();
        let result = self.block(false, |k| body(k, inputs)).0;
        self.jump_to(return_to, self.zero, 1);
        self.land(end);
        Function {
            entry,
            inputs,
            result,
            return_to,
        }
    }

    /// Runs `function` on copies of `inputs`. Its result is a new variable.
    pub fn call<const INPUTS: usize>(
        &mut self,
        function: Function<INPUTS>,
        inputs: [Var; INPUTS],
    ) -> Var {
        let result = self.fresh();
        self.check_own(function.result.builder);
        for (to, from) in function.inputs.into_iter().zip(inputs) {
            self.set(to, from);
        }
        let back = self.label(function.return_to);
        let there = self.jump();
        self.aim(there, function.entry);
        self.land(back);
        self.set(result, function.result);
        result
    }

    /// Records the outermost block. In a grid neither die starts or ends without the other.
    pub(super) fn kernel(&mut self, body: impl FnOnce(&mut Self)) {
        let is_grid = self.shape().is_grid();
        let whole = |k: &mut Self| {
            if is_grid {
                k.meet_other_die();
            }
            body(k);
        };
        let has_own_signals = self.block(true, whole).1.has_signals;
        if self.signals.taken > usize::from(CLOSING) + 1 {
            // Loops may have no passes, and the closing barrier must not be the first step too.
            if !has_own_signals {
                let signal = self.signals.take();
                self.barrier_on(signal);
            }
            self.barrier_on(CLOSING);
        }
        if is_grid {
            self.meet_on(CLOSING);
        }
    }

    fn block<T>(&mut self, is_common: bool, body: impl FnOnce(&mut Self) -> T) -> (T, Scope) {
        self.scopes.push(Scope {
            is_common,
            ..Scope::default()
        });
        let result = body(self);
        let scope = self.scopes.pop().unwrap_or_default();
        if !scope.events.is_empty() {
            self.misuse("a copy is not waited for in the block that starts it");
        }
        (result, scope)
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        (self.scopes.last_mut()).expect("statements stand in the kernel's block")
    }

    pub(super) fn jump(&mut self) -> Label {
        self.jump_unless(self.var(self.zero), 1)
    }

    pub(super) fn jump_unless(&mut self, var: Var, value: u64) -> Label {
        let (label, condition) = (self.label(self.jump_target), self.xn(var));
        self.jump_to(self.jump_target, condition, value);
        label
    }

    fn jump_to(&mut self, target: Xn, condition: Xn, unless: u64) {
        self.code.push(Instruction::Jump {
            target,
            condition,
            unless,
        });
    }

    fn label(&mut self, register: Xn) -> Label {
        let at = self.code.len();
        self.labels.push(at);
        self.load(register, 0);
        Label(at)
    }

    /// Aims `label` at the next instruction.
    pub(super) fn land(&mut self, label: Label) {
        self.aim(label, self.code.len());
    }

    fn aim(&mut self, Label(at): Label, target: usize) {
        if let Instruction::ValueToXn { value, .. } = &mut self.code[at] {
            *value = target as u64;
        }
    }
}

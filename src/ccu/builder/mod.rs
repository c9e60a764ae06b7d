//! Records a kernel for one die: its parameters, variables and arithmetic.

mod control;
mod groups;
mod signals;
mod transfers;

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use jumar_tables::ccu::{ARGUMENTS, Flags, Gsa, Instruction, Resource, Wait, Xn};

pub use self::control::Function;
use self::control::Scope;
pub use self::groups::Arithmetic;
pub use self::transfers::Event;
use super::layout::{DieLayout, INBOX};
use super::program::{Code, Parameter};
use super::{Layout, Shape, exhausted, invalid};
use crate::{Error, Result};

/// A 64-bit variable. Sums wrap.
#[derive(Clone, Copy, Debug)]
pub struct Var {
    xn: Xn,
    builder: u32,
}

/// A place in this device's memory or in a peer's, with the token that opens it.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    addr: Var,
    token: Xn,
    /// Whose memory it is.
    position: usize,
}

/// A number of bytes, which the host has split for the share's loops.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    main_bytes: Var,
    main_loop: Var,
    tail_group: Var,
    residual: Var,
}

/// Takes down what a kernel does on one die. See [`Program::build`](super::Program::build).
///
/// No method fails: the first misuse or shortage is the error of the build.
#[derive(Debug)]
pub struct Builder<'a> {
    layout: &'a Layout,
    die: u8,
    id: u32,
    error: Option<Error>,
    /// Ids of instructions count from the first of these, until the program is placed.
    code: Vec<Instruction>,
    /// The instructions that load the id of another.
    labels: Vec<usize>,
    parameters: Vec<(String, Parameter)>,
    /// The register of each word of the arguments. The first is the token.
    words: Vec<Xn>,
    inbox: Option<Vec<u16>>,
    scopes: Vec<Scope>,
    xns: Pool,
    gsas: Pool,
    events: Pool,
    signals: Pool,
    meetings: Pool,
    /// Registers that every loop group uses anew.
    spare: groups::Spare,
    zero: Xn,
    zero_gsa: Gsa,
    jump_target: Xn,
}

/// Hands out ids in order. It counts on beyond its end, so that an error can name the whole need.
#[derive(Debug)]
struct Pool {
    ids: Range<u16>,
    taken: usize,
}

impl Pool {
    fn new(ids: Range<u16>) -> Self {
        Self { ids, taken: 0 }
    }

    fn take(&mut self) -> u16 {
        self.taken += 1;
        self.ids.start + ((self.taken - 1) % self.ids.len()) as u16
    }
}

impl<'a> Builder<'a> {
    pub(super) fn record(
        layout: &'a Layout,
        die: u8,
        body: impl FnOnce(&mut Self),
    ) -> Result<Code> {
        static BUILDERS: AtomicU32 = AtomicU32::new(0);
        let own = &layout.dies[usize::from(die)];
        let mut xns = Pool::new(own.variables());
        let mut gsas = Pool::new(own.ids(Resource::Gsa));
        let mut k = Self {
            layout,
            die,
            id: BUILDERS.fetch_add(1, Relaxed),
            error: None,
            code: Vec::new(),
            labels: Vec::new(),
            parameters: Vec::new(),
            words: vec![Xn(xns.take())],
            inbox: None,
            scopes: Vec::new(),
            zero: Xn(xns.take()),
            jump_target: Xn(xns.take()),
            zero_gsa: Gsa(gsas.take()),
            xns,
            gsas,
            events: Pool::new(0..own.event_ckes().len() as u16 * 16),
            signals: signals::pool(),
            meetings: signals::pool(),
            spare: groups::Spare::default(),
        };
        let (to, cke) = (k.zero_gsa, own.ones());
        k.load(k.zero, 0);
        k.code.push(Instruction::ValueToGsa { to, value: 0 });
        k.raise(Flags { cke, mask: !0 });
        k.kernel(body);
        // A jump past the last statement needs an instruction to land on.
        k.load(k.zero, 0);
        k.finish()
    }

    fn finish(mut self) -> Result<Code> {
        let mut code = self.argument_loads();
        let shift = code.len();
        code.append(&mut self.code);
        let instructions = Pool {
            ids: self.own().ids(Resource::Instruction),
            taken: code.len(),
        };
        let meetings = self.meetings.taken;
        let pools = [
            ("instructions", instructions),
            ("Xn registers", self.xns),
            ("GSA registers", self.gsas),
            ("events", self.events),
            ("signals", self.signals),
            ("meetings of the dies", self.meetings),
        ];
        self.error.map_or(Ok(()), Err)?;
        let usage = pools.map(|(name, pool)| (name, pool.taken, pool.ids.len()));
        if let Some(&(name, need, supply)) = usage.iter().find(|(_, need, supply)| need > supply) {
            return Err(exhausted(name, need, supply));
        }
        Ok(Code {
            instructions: code,
            shift: shift as u16,
            labels: self.labels,
            parameters: self.parameters,
            has_launch_arguments: self.inbox.is_none(),
            meetings,
            usage,
        })
    }

    fn argument_loads(&mut self) -> Vec<Instruction> {
        let words = self.words.clone().into_iter().enumerate();
        let Some(ids) = self.inbox.clone() else {
            let load = |(nth, to)| {
                let argument = (nth % ARGUMENTS) as u16;
                Instruction::ArgumentToXn { to, argument }
            };
            return words.map(load).collect();
        };
        if !(1..=words.len()).contains(&ids.len()) {
            let (given, words) = (ids.len(), words.len());
            self.misuse(format_args!(
                "{given} registers are named for {words} words of arguments"
            ));
            return Vec::new();
        }
        let (b, last) = (self.zero, ids.len() - 1);
        let mut loads = vec![Instruction::ValueToXn {
            to: b,
            value: 0,
            secret: 0,
        }];
        for (nth, to) in words {
            let id = usize::from(ids[nth.min(last)]) + nth.saturating_sub(last);
            let a = self.inbox(id).xn;
            loads.push(Instruction::AddXn { to, a, b });
        }
        loads
    }

    /// The rank and its mesh.
    pub fn shape(&self) -> Shape {
        self.layout.shape
    }

    /// The die that this code is for.
    pub fn die(&self) -> u8 {
        self.die
    }

    /// How many ranks are on this die's axis.
    pub fn side(&self) -> usize {
        self.shape().side(self.die)
    }

    /// Which of them this rank is.
    pub fn position(&self) -> usize {
        self.shape().position(self.die)
    }

    /// The next parameter: a number.
    pub fn value(&mut self, name: &str) -> Var {
        let [value] = self.parameter(name, Parameter::Value);
        value
    }

    /// The next parameter: an address in this device's memory.
    pub fn address(&mut self, name: &str) -> Address {
        let [addr] = self.parameter(name, Parameter::Address);
        let (token, position) = (self.words[0], self.position());
        Address {
            addr,
            token,
            position,
        }
    }

    /// The next parameter: the bytes of a [`broadcast`](Self::broadcast), or those of each source
    /// of a [`reduce`](Self::reduce). It may be 0.
    pub fn size(&mut self, name: &str) -> Size {
        let [main_bytes, main_loop, tail_group, residual] = self.parameter(name, Parameter::Size);
        Size {
            main_bytes,
            main_loop,
            tail_group,
            residual,
        }
    }

    fn parameter<const WORDS: usize>(&mut self, name: &str, kind: Parameter) -> [Var; WORDS] {
        self.parameters.push((name.into(), kind));
        let words = [(); WORDS].map(|()| self.fresh());
        self.words.extend(words.map(|word| word.xn));
        words
    }

    /// Takes word `i` of the arguments from register `ids[i]` of the inbox, not from the launch.
    /// Ids may repeat, and a short list goes on with consecutive ones.
    pub fn take_arguments_from(&mut self, ids: &[u16]) {
        self.inbox = Some(ids.to_vec());
    }

    /// One of the 32 registers of the [inbox](Layout::inbox), which keep their values from one
    /// kernel to the next.
    pub fn inbox(&mut self, id: usize) -> Var {
        if id >= INBOX.into() {
            self.fail(exhausted(
                "inbox registers",
                id.saturating_add(1),
                INBOX.into(),
            ));
        }
        let first = self.own().ids(Resource::Xn).start;
        self.var(Xn(first + id as u16 % INBOX))
    }

    /// A new variable that holds `value`.
    pub fn variable(&mut self, value: u64) -> Var {
        let var = self.fresh();
        self.load(var.xn, value);
        var
    }

    /// A new variable that holds `a + b`.
    pub fn sum(&mut self, a: Var, b: Var) -> Var {
        let (to, a, b) = (self.fresh(), self.xn(a), self.xn(b));
        self.code.push(Instruction::AddXn { to: to.xn, a, b });
        to
    }

    /// `to = from`
    pub fn set(&mut self, to: Var, from: Var) {
        let (to, a, b) = (self.xn(to), self.xn(from), self.zero);
        self.code.push(Instruction::AddXn { to, a, b });
    }

    /// `to += more`
    pub fn add(&mut self, to: Var, more: Var) {
        let (to, b) = (self.xn(to), self.xn(more));
        self.code.push(Instruction::AddXn { to, a: to, b });
    }

    /// A new address, `bytes` further on.
    pub fn offset(&mut self, address: Address, bytes: Var) -> Address {
        let addr = self.sum(address.addr, bytes);
        Address { addr, ..address }
    }

    /// [`offset`](Self::offset) for each of `addresses`.
    pub fn offsets(&mut self, addresses: &[Address], bytes: Var) -> Vec<Address> {
        let each = addresses.iter();
        each.map(|&address| self.offset(address, bytes)).collect()
    }

    fn own(&self) -> &'a DieLayout {
        &self.layout.dies[usize::from(self.die)]
    }

    fn var(&self, xn: Xn) -> Var {
        let builder = self.id;
        Var { xn, builder }
    }

    fn fresh(&mut self) -> Var {
        let xn = Xn(self.xns.take());
        self.var(xn)
    }

    fn xn(&mut self, var: Var) -> Xn {
        self.check_own(var.builder);
        var.xn
    }

    fn check_own(&mut self, builder: u32) {
        if builder != self.id {
            self.misuse("a variable, event or function belongs to another kernel or die");
        }
    }

    fn load(&mut self, to: Xn, value: u64) {
        let secret = 0;
        self.code.push(Instruction::ValueToXn { to, value, secret });
    }

    fn raise(&mut self, set: Flags) {
        let wait = Wait::default();
        self.code.push(Instruction::SetFlags { wait, set });
    }

    /// Waits for `flags`, and clears them.
    fn take(&mut self, flags: Flags) {
        let (wait, set) = (
            Wait {
                flags,
                clears: true,
            },
            Flags::default(),
        );
        self.code.push(Instruction::SetFlags { wait, set });
    }

    fn misuse(&mut self, why: impl Display) {
        self.fail(invalid(why));
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}

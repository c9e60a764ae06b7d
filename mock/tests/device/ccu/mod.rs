//! The CCU, driven as a stranger would: instruction bytes, a channel table and launches.

mod faults;
mod instructions;
mod loops;
mod races;
mod reduces;
mod shares;

use jumar_hal::ccu::{Channel, Share};
use jumar_hal::{Buffer, Chip, Element, Result, Stream};
use jumar_mock::{Machine, Mode};
use jumar_tables::ccu::Instruction::*;
use jumar_tables::ccu::{
    self, Flags, Gsa, Instruction, Launch, Memory, Place, Resource, Slice, Wait, Xn,
};

use crate::LONG;

/// Channel 0 of each die is its loopback, and channel `1 + n` leads to the same die of device `n`.
const LOOPBACK: u16 = 0;
const DONE: Flags = flags(1000, 1);
const NO_FLAGS: Flags = flags(0, 0);

thread_local! {
    /// The mode of the next [`Bench`].
    static MODE: std::cell::Cell<Mode> = const { std::cell::Cell::new(Mode::Fast) };
}

/// Declares tests that run under both schedulers.
macro_rules! in_both_modes {
    ($($test:ident,)+) => {
        mod fast {
            $(#[test] fn $test() -> jumar_hal::Result<()> { super::$test() })+
        }
        mod sim {
            $(#[test] fn $test() -> jumar_hal::Result<()> {
                crate::ccu::MODE.set(jumar_mock::Mode::sim(5));
                super::$test()
            })+
        }
    };
}
use in_both_modes;

struct Bench {
    machine: Machine,
    /// By device and die.
    dies: Vec<[Die; 2]>,
}

struct Die {
    share: Share,
    stream: Stream,
    channels: Vec<Channel>,
}

/// Instructions, with helpers that take registers from id 100 up for their operands.
#[derive(Clone, Default)]
struct Program {
    code: Vec<Instruction>,
    used: u16,
}

const fn flags(cke: u16, mask: u16) -> Flags {
    Flags { cke, mask }
}

fn set(set: Flags) -> Instruction {
    SetFlags {
        wait: Wait::default(),
        set,
    }
}

fn take(flags: Flags) -> Instruction {
    SetFlags {
        wait: Wait {
            flags,
            clears: true,
        },
        set: NO_FLAGS,
    }
}

fn constant(id: u16, value: u64) -> Instruction {
    ValueToXn {
        to: Xn(id),
        value,
        secret: 0,
    }
}

fn transfer(from: Place, to: Place, length: Xn, channel: u16, set: Flags) -> Instruction {
    Transfer(ccu::Transfer::new(from, to, length, channel, set))
}

fn slice(index: u16) -> Place {
    Place::Slice(Slice(index))
}

fn assemble(code: &[Instruction]) -> Vec<u8> {
    code.iter().flat_map(|one| one.encode().unwrap()).collect()
}

fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rand::Rng::fill_bytes(&mut crate::seeded(seed), &mut bytes);
    bytes
}

impl Bench {
    fn new(devices: usize) -> Result<Self> {
        Self::in_mode(devices, MODE.get())
    }

    fn in_mode(devices: usize, mode: Mode) -> Result<Self> {
        Self::on(Machine::in_mode(Chip::Ascend950, devices, mode)?)
    }

    /// For programs that race on purpose, or leave flags set.
    fn unwatched(devices: u32, mode: Mode) -> Result<Self> {
        Self::on(crate::races::unwatched(Chip::Ascend950, devices, mode)?)
    }

    fn on(machine: Machine) -> Result<Self> {
        let devices = machine.devices();
        let die = |device, die| {
            let npu = machine.npu(device)?;
            let share = Share::reserve_all(&npu, die)?;
            let mut channels = vec![Channel::loopback(&share, LOOPBACK)?];
            for peer in 0..devices as u16 {
                channels.push(Channel::new(&share, 1 + peer, None)?);
            }
            let stream = npu.stream()?;
            Result::<_>::Ok(Die {
                share,
                stream,
                channels,
            })
        };
        let dies = (0..devices).map(|device| Ok([die(device, 0)?, die(device, 1)?]));
        let dies = dies.collect::<Result<Vec<_>>>()?;
        for (device, own) in dies.iter().enumerate() {
            for (peer, other) in dies.iter().enumerate() {
                for (near, far) in own.iter().zip(other) {
                    near.channels[1 + peer].connect(&far.channels[1 + device].record()?)?;
                }
            }
        }
        Ok(Self { machine, dies })
    }

    fn first(&self) -> &Die {
        &self.dies[0][0]
    }
}

impl Die {
    fn upload<T: Element>(&self, values: &[T]) -> Buffer {
        self.share.npu().upload(values).unwrap()
    }

    /// Loads `code` at id 0, and gives its launch.
    fn load(&self, code: &[Instruction]) -> Result<Launch> {
        self.share.load(0, &assemble(code))?;
        Ok(Launch::new(self.share.die(), 0, 0, code.len() as u16))
    }

    fn start(&self, launch: Launch) -> Result<()> {
        // SAFETY: tests own the whole machine, and touch buffers only between launches.
        unsafe { self.share.launch(&self.stream, launch, [None, None]) }
    }

    fn finish(&self) -> Result<()> {
        self.stream.synchronize_timeout(LONG)
    }

    fn run(&self, code: &[Instruction]) -> Result<()> {
        self.start(self.load(code)?)?;
        self.finish()
    }

    fn register(&self, file: Resource, id: u16) -> u64 {
        self.share.registers(file).unwrap()[usize::from(id)]
    }

    /// The content of the first `count` slices.
    fn slices(&self, count: u16) -> Result<Vec<u8>> {
        let buffer = self.upload(&vec![0u8; 4096 * usize::from(count)]);
        let mut program = Program::default();
        for index in 0..count {
            let to = program.memory(self, &buffer, 4096 * u64::from(index));
            let from = Place::Slice(Slice::new(self.share.die(), index));
            program.copy(from, Place::Memory(to), 4096, LOOPBACK);
        }
        self.run(&program.code)?;
        buffer.to_vec()
    }
}

impl Program {
    fn push(&mut self, code: impl IntoIterator<Item = Instruction>) -> &mut Self {
        self.code.extend(code);
        self
    }

    fn value(&mut self, value: u64) -> Xn {
        self.used += 1;
        self.push([constant(99 + self.used, value)]);
        Xn(99 + self.used)
    }

    fn address(&mut self, value: u64, token: u64) -> Memory {
        let token = self.value(token);
        let addr = Gsa(token.0);
        self.push([ValueToGsa { to: addr, value }]);
        Memory { addr, token }
    }

    fn memory(&mut self, owner: &Die, buffer: &Buffer, offset: u64) -> Memory {
        let span = buffer.all().span();
        self.address(span.addr.0 + offset, owner.share.token(span).unwrap())
    }

    /// Copies, and waits for that.
    fn copy(&mut self, from: Place, to: Place, len: u64, channel: u16) -> &mut Self {
        let length = self.value(len);
        self.push([transfer(from, to, length, channel, DONE), take(DONE)])
    }

    /// A group of `(body, loop word)`, with the bodies and the Loops behind it, and a jump over them.
    fn group(&mut self, loops: &[(&[Instruction], u64)], parallel: u64, offsets: u64) -> &mut Self {
        let words: Vec<_> = loops.iter().map(|&(_, word)| self.value(word)).collect();
        let [parallel, offsets] = [parallel, offsets].map(|word| self.value(word));
        let first_loop = self.code.len() + 3;
        let mut next = first_loop + loops.len();
        let target = self.value((next + loops.iter().map(|one| one.0.len()).sum::<usize>()) as u64);
        self.push([
            LoopGroup {
                loops: first_loop as u16,
                parallel,
                offsets,
                high_performance: false,
            },
            Jump {
                target,
                condition: target,
                unless: 0,
            },
        ]);
        for (&(body, _), word) in loops.iter().zip(words) {
            let (first, last) = (next as u16, (next + body.len() - 1) as u16);
            self.push([Loop { first, last, word }]);
            next += body.len();
        }
        self.push(loops.iter().flat_map(|one| one.0).copied())
    }
}

fn loop_word(iterations: u64, step: u64) -> u64 {
    iterations | step << 13
}

fn parallel_word(loops: u64, first_copied: u64, copies: u64) -> u64 {
    loops << 41 | first_copied << 48 | copies << 55
}

fn offset_word(cke: u64, slice: u64, addr: u64) -> u64 {
    cke | slice << 10 | addr << 21
}

//! Connected meshes, and calls on them whose every byte is compared afterwards.

use jumar::ccu::{Arithmetic, Buffers, Kernel, Kind, Layout, Mesh, Program, Recipe, Run, Shape};
use jumar::hal::ccu::{Resource, Share};
use jumar::mock::Machine;
use jumar::testing::{Mode, machine_in};
use jumar::topology::{Dims, Preset, Topology};
use jumar::{Buffer, DataType, Npu, ReduceOp, Stream, bf16, f16};

use crate::case::Case;
use crate::reference;
use crate::support::PATIENCE;

/// Each block repeats so many elements of its own. No length or offset in a kernel divides by it.
const PERIOD: usize = 61;
const GUARD: [u8; 64] = [0xa5; 64];
const SCRATCH_BYTES: usize = 1 << 20;

pub struct Rig {
    pub meshes: Vec<Mesh>,
    pub npus: Vec<Npu>,
    pub streams: Vec<Stream>,
    /// How much of the scratch memory calls may use.
    pub scratch_bytes: usize,
    scratches: Vec<Buffer>,
    calls: u64,
    name: String,
    _others: Vec<Share>,
}

/// One collective on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: Kind,
    pub arithmetic: Arithmetic,
    /// Elements in a block.
    pub count: usize,
    /// A bit for each rank.
    pub in_place: u64,
}

/// A call's memory on each rank, and what that must hold afterwards.
pub struct Data {
    pub buffers: Vec<Buffers>,
    memory: Vec<(Buffer, Vec<u8>)>,
    name: String,
}

pub fn machine(dims: &[usize], mode: Mode) -> (Machine, Vec<Npu>) {
    let sizes: Vec<_> = dims.iter().map(|&side| side as u32).collect();
    let preset = [Preset::Ascend950, Preset::Ascend950Mesh2D][dims.len() - 1];
    let topology = Topology::preset_for_dims(preset, &Dims::new(&sizes).unwrap()).unwrap();
    let machine = machine_in(&topology, mode).unwrap();
    let npus = (0..topology.ranks())
        .map(|id| machine.npu(id).unwrap())
        .collect();
    (machine, npus)
}

impl Call {
    pub fn new(kind: Kind, dtype: DataType, count: usize) -> Self {
        let arithmetic = Arithmetic::new(dtype, ReduceOp::Sum);
        Self {
            kind,
            arithmetic,
            count,
            in_place: 0,
        }
    }

    pub fn recipe(&self) -> Recipe {
        Recipe::new(self.kind, self.arithmetic)
    }

    /// Every rank's input and output.
    fn data(&self, ranks: usize, seed: u64) -> [Vec<Vec<u8>>; 2] {
        let Arithmetic {
            input, op, output, ..
        } = self.arithmetic;
        let period = self.count.min(PERIOD);
        let mut case = Case::new(self.kind.collective(), period);
        (case.op, case.seed) = (op, seed);
        case.dtype = if input == output {
            input
        } else {
            DataType::F32
        };
        let inputs = |case: &Case, dtype| {
            let of = |rank| reference::input(case, rank, ranks);
            let of = |rank| {
                if input == output {
                    of(rank)
                } else {
                    convert(&of(rank), dtype)
                }
            };
            (0..ranks).map(of).collect::<Vec<_>>()
        };
        let narrow = inputs(&case, input);
        let wide = if input == output {
            narrow.clone()
        } else {
            inputs(&case, output)
        };
        case.dtype = output;
        [(narrow, input), (reference::outputs(&case, &wide), output)].map(|(all, dtype)| {
            let size = dtype.size() as usize;
            let grow = |block: &[u8]| {
                let mut block = block.repeat(self.count.div_ceil(PERIOD));
                block.truncate(self.count * size);
                block
            };
            let blocks = |bytes: &Vec<u8>| {
                bytes
                    .chunks(period.max(1) * size)
                    .map(grow)
                    .collect::<Vec<_>>()
            };
            all.iter().map(|bytes| blocks(bytes).concat()).collect()
        })
    }
}

/// Small whole numbers in fp32, as another type.
fn convert(floats: &[u8], dtype: DataType) -> Vec<u8> {
    let one = |bytes: &[u8; 4]| {
        let value = f32::from_le_bytes(*bytes).min(127.0);
        match dtype {
            DataType::I8 => vec![value as i8 as u8],
            DataType::F16 => f16::from_f32(value).to_le_bytes().into(),
            DataType::Bf16 => bf16::from_f32(value).to_le_bytes().into(),
            _ => value.to_le_bytes().into(),
        }
    };
    floats.as_chunks().0.iter().flat_map(one).collect()
}

impl Rig {
    pub fn new(dims: &[usize], mode: Mode) -> Self {
        Self::with_loops(dims, mode, Layout::DEFAULT_LOOPS)
    }

    /// Ranks and dies differ in the ids that they get.
    pub fn with_loops(dims: &[usize], mode: Mode, loops: u8) -> Self {
        let (npus, mut others) = (machine(dims, mode).1, Vec::new());
        let mut reserve = |(rank, npu)| {
            for die in 0..2 {
                let taken = |&resource: &Resource| (resource, (rank + 3 * usize::from(die)) % 7);
                let taken: Vec<_> = Resource::ALL.iter().map(taken).collect();
                others.push(Share::reserve(npu, die, &taken).unwrap());
            }
            Mesh::reserve_with(npu, Shape::new(rank, dims).unwrap(), loops, |_| None).unwrap()
        };
        let mut meshes: Vec<_> = npus.iter().enumerate().map(&mut reserve).collect();
        Mesh::connect_all(&mut meshes).unwrap();
        let name = format!("{dims:?} with {loops} loops in {mode:?}");
        Self {
            name,
            _others: others,
            ..Self::on(npus, meshes)
        }
    }

    pub fn on(npus: Vec<Npu>, meshes: Vec<Mesh>) -> Self {
        let scratch = |npu: &Npu| npu.allocate(DataType::U8, SCRATCH_BYTES).unwrap();
        Self {
            meshes,
            streams: npus.iter().map(|npu| npu.stream().unwrap()).collect(),
            scratches: npus.iter().map(scratch).collect(),
            scratch_bytes: SCRATCH_BYTES,
            npus,
            calls: 0,
            name: String::new(),
            _others: Vec::new(),
        }
    }

    pub fn layout(&self, rank: usize) -> &Layout {
        self.meshes[rank].layout().unwrap()
    }

    pub fn prepare(&mut self, call: Call) -> Data {
        self.calls += 1;
        let [inputs, outputs] = call.data(self.npus.len(), self.calls << 8);
        let (mut buffers, mut memory) = (Vec::new(), Vec::new());
        for (rank, (input, output)) in inputs.iter().zip(&outputs).enumerate() {
            let own = |part: &[u8], whole: &[u8]| {
                if part.len() < whole.len() {
                    rank * part.len()
                } else {
                    0
                }
            };
            let starts = match call.in_place >> rank & 1 {
                1 => [own(input, output), own(output, input)],
                _ => [0, input.len() + GUARD.len()],
            };
            let [from, to] = starts.map(|start| GUARD.len() + start);
            let (from, to) = (from..from + input.len(), to..to + output.len());
            let mut image = vec![GUARD[0]; from.end.max(to.end) + GUARD.len()];
            image[from.clone()].copy_from_slice(input);
            let buffer = self.npus[rank].upload(&image).unwrap();
            image[to.clone()].copy_from_slice(output);
            // Its end is the allocation's, so a kernel that takes more faults.
            let scratch = self.scratches[rank].slice(SCRATCH_BYTES - self.scratch_bytes..);
            let [input, output] = [from, to].map(|range| buffer.slice(range).unwrap().span());
            buffers.push(Buffers::new(input, output).with_scratch(scratch.unwrap().span()));
            memory.push((buffer, image));
        }
        let name = format!("{}: {call:?}", self.name);
        Data {
            buffers,
            memory,
            name,
        }
    }

    pub fn launch(&mut self, rank: usize, program: &Program, runs: &[Run]) {
        // SAFETY: tests launch alike on all ranks, and keep their buffers until `finish`.
        unsafe { self.meshes[rank].launch(&self.streams[rank], program, runs) }.unwrap();
    }

    pub fn launch_call(&mut self, rank: usize, call: Call, data: &Data) {
        let kernel = Kernel::new(self.layout(rank), call.recipe()).unwrap();
        self.launch(
            rank,
            kernel.program(),
            &kernel.runs(&data.buffers[rank]).unwrap(),
        );
    }

    pub fn finish(&self) {
        for (mesh, stream) in self.meshes.iter().zip(&self.streams) {
            let result = mesh.synchronize(stream, PATIENCE);
            result.unwrap_or_else(|error| panic!("{}: {error}", self.name));
        }
    }

    /// Runs `calls` back to back. Each rank enqueues all of them before the next has any.
    pub fn check(&mut self, calls: &[Call]) {
        let all: Vec<_> = calls.iter().map(|&call| self.prepare(call)).collect();
        for rank in 0..self.npus.len() {
            let mut kernels = std::collections::HashMap::new();
            for (call, data) in calls.iter().zip(&all) {
                let build = || Kernel::new(self.layout(rank), call.recipe()).unwrap();
                let kernel = kernels.entry(call.recipe()).or_insert_with(build);
                self.launch(
                    rank,
                    kernel.program(),
                    &kernel.runs(&data.buffers[rank]).unwrap(),
                );
            }
        }
        self.finish();
        all.iter().for_each(Data::check);
    }
}

impl Data {
    /// Outputs are right, and inputs and guards are as they were.
    pub fn check(&self) {
        for (rank, (buffer, expected)) in self.memory.iter().enumerate() {
            let found = buffer.to_vec::<u8>().unwrap();
            if found != *expected {
                let at = found.iter().zip(expected).position(|(a, b)| a != b);
                panic!("{}: rank {rank} is wrong from byte {at:?}", self.name);
            }
        }
    }
}

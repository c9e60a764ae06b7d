//! A host program that owns its contexts, streams and memory, and lends them to jumar for an
//! all-reduce. Each visible device is a rank, with a thread of its own.
//!
//! ```sh
//! cargo build --bin jumar --example embed
//! target/debug/jumar exec --ranks 4 -- target/debug/examples/embed
//! ```
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{env, ptr, thread};

use jumar::hal::vendor::Runtime;
use jumar::topology::{RankTable, TopoFile, Topology};
use jumar::{Communicator, Config, DataType, ReduceOp, Rendezvous};
use libloading::Library;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Handle = *mut c_void;

const COUNT: usize = 4096;
const BYTES: u64 = (COUNT * size_of::<f32>()) as u64;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const STOP_ON_FAILURE: u64 = 1;
const TIMEOUT_MS: i32 = 120_000;

/// Calls a function of the vendor's by name, and turns its code into an error.
macro_rules! acl {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name))?;
        match function($($value),*) {
            0 => {}
            code => Err(format!("{} failed with code {code}", stringify!($name)))?,
        }
    }};
}

/// Prints a line if every rank has the right sums.
pub fn main() -> Result<()> {
    // SAFETY: the library is the vendor's runtime, or jumar's drop-in.
    let library = unsafe { Library::new("libascendcl.so") }?;
    // SAFETY: null stands for no configuration file.
    unsafe { acl!(library, aclInit(ptr::null() => *const u8)) };

    // jumar finds the runtime initialised, and leaves finalising it to this program.
    let runtime = Runtime::load()?;
    let table = env::var_os("JUMAR_RANK_TABLE").ok_or("set JUMAR_RANK_TABLE, or use jumar exec")?;
    let wiring = env::var_os("JUMAR_TOPO_FILE")
        .map(TopoFile::load)
        .transpose()?;
    let table = RankTable::load(table)?;
    let topology = Topology::from_rank_table_on(runtime.chip(), &table, wiring.as_ref())?;
    let rendezvous = Rendezvous::in_process();

    // A call on an adopted stream waits for the other ranks, so each needs a thread.
    thread::scope(|scope| {
        let (library, topology, rendezvous) = (&library, &topology, &rendezvous);
        let start = |rank| scope.spawn(move || be_a_rank(library, topology, rendezvous, rank));
        let threads: Vec<_> = (0..topology.ranks()).map(start).collect();
        (threads.into_iter()).try_for_each(|thread| thread.join().expect("a rank panicked"))
    })?;

    // What a rank has exported lives in its context until its peers have left too. This makes sure
    // that jumar holds no context any more.
    runtime.finalize()?;
    // SAFETY: all that was made in the contexts has gone.
    unsafe {
        for rank in 0..topology.ranks() {
            acl!(library, aclrtResetDevice(rank as i32 => i32));
        }
        acl!(library, aclFinalize());
    }
    println!("{} ranks have the right sums", topology.ranks());
    Ok(())
}

fn be_a_rank(
    library: &Library,
    topology: &Topology,
    rendezvous: &Rendezvous,
    rank: usize,
) -> Result<()> {
    let [mut stream, mut memory, mut pinned] = [ptr::null_mut(); 3];
    let input: Vec<_> = (0..COUNT).map(|index| (index + rank) as f32).collect();
    // SAFETY: the outputs are locals, and every buffer has `BYTES` bytes.
    unsafe {
        acl!(library, aclrtSetDevice(rank as i32 => i32));
        acl!(library, aclrtCreateStreamWithConfig(&mut stream => *mut Handle, 0 => u32, 0 => u32));
        // Or the tasks behind a wait that timed out would run, and give a peer wrong data.
        acl!(library, aclrtSetStreamFailureMode(stream => Handle, STOP_ON_FAILURE => u64));
        acl!(library, aclrtMalloc(&mut memory => *mut Handle, BYTES => u64, 0 => u32));
        acl!(library, aclrtMallocHost(&mut pinned => *mut Handle, BYTES => u64));
        ptr::copy_nonoverlapping(input.as_ptr(), pinned.cast(), COUNT);
    }
    let copy = |to: Handle, from: Handle, kind: u32| -> Result<()> {
        // SAFETY: both buffers have `BYTES` bytes, and are freed after the stream has drained.
        unsafe {
            acl!(library, aclrtMemcpyAsync(
                to => Handle, BYTES => u64, from => Handle, BYTES => u64, kind => u32, stream => Handle
            ));
        }
        Ok(())
    };

    {
        // SAFETY: the context, the stream and the memory outlive this block, and only this thread
        // uses them.
        let (device, lent_stream, data) = unsafe {
            let device = Runtime::load()?.adopt_current_context(rank as u32)?;
            let lent_stream = device.adopt_stream(stream)?;
            let data = device.adopt_buffer(memory, DataType::F32, COUNT)?;
            (device, lent_stream, data)
        };
        let mut config = Config::default();
        config.staging_bytes = Some(1 << 20);
        let comm = Communicator::join(device.npu(), topology, rendezvous, rank, &config)?;

        // The stream alone orders these three.
        copy(memory, pinned, HOST_TO_DEVICE)?;
        comm.all_reduce(&data, &data, ReduceOp::Sum, &lent_stream)?;
        copy(pinned, memory, DEVICE_TO_HOST)?;

        // SAFETY: the stream is this program's.
        unsafe {
            acl!(library, aclrtSynchronizeStreamWithTimeout(stream => Handle, TIMEOUT_MS => i32));
        }
        lent_stream.synchronize()?;
    }

    // SAFETY: the stream has drained, and jumar has given all three back.
    let sums = unsafe {
        let sums = std::slice::from_raw_parts(pinned.cast::<f32>(), COUNT).to_vec();
        acl!(library, aclrtFreeHost(pinned => Handle));
        acl!(library, aclrtFree(memory => Handle));
        acl!(library, aclrtDestroyStreamForce(stream => Handle));
        sums
    };
    let due = |index| {
        (0..topology.ranks())
            .map(|rank| index + rank)
            .sum::<usize>() as f32
    };
    match (0..COUNT).find(|&index| sums[index] != due(index)) {
        Some(index) => Err(format!("rank {rank} has {} at {index}", sums[index]).into()),
        None => Ok(()),
    }
}

//! CCU programs on the vendor backend, through the drop-in.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use jumar::ccu::{Arithmetic, Buffers, Kernel, Kind, Layout, Mesh, Recipe, Shape};
use jumar::hal::ccu::{Channel, Launch, Resource, Share};
use jumar::hal::net::{Connection, ConnectionState, LinkProtocol, Path, UbContext};
use jumar::hal::vendor::Runtime;
use jumar::hal::{DataType, ErrorKind, Exported, FaultStatus, Npu, ReduceOp, Result};
use jumar::tables::ccu::{Flags, Gsa, Instruction, Memory, Place, Transfer, Wait, Xn};

use crate::support::{PATIENCE, Program, again_under_exec, is_under_exec};

const COMMUNICATORS: usize = 8;
const NEEDS: [(Resource, usize); 6] = [
    (Resource::Instruction, 4096),
    (Resource::Gsa, 384),
    (Resource::Xn, 384),
    (Resource::Cke, 128),
    (Resource::Channel, 16),
    (Resource::Mission, 2),
];

fn open(id: usize) -> Npu {
    let device = Runtime::load().unwrap().open(id as u32).unwrap();
    device.npu().clone()
}

fn assemble(program: &[Instruction]) -> Vec<u8> {
    program.iter().flat_map(|it| it.encode().unwrap()).collect()
}

fn take(flags: Flags) -> Instruction {
    Instruction::SetFlags {
        wait: Wait {
            flags,
            clears: true,
        },
        set: Flags::default(),
    }
}

/// This end of a UB connection between two devices.
fn dial(rank: usize, peer: usize) -> Result<Connection> {
    let port = |id| -> Result<_> { Ok(Runtime::load()?.open(id as u32)?.eids()?[0].into()) };
    let context = UbContext::new(LinkProtocol::UbCtp, port(rank)?, port(peer)?);
    let mut connection = Connection::new(&open(rank), Path::Ub(context));
    let started = Instant::now();
    while connection.poll()? == ConnectionState::Init {
        assert!(started.elapsed() < PATIENCE);
        thread::yield_now();
    }
    Ok(connection)
}

/// Both sides send as many bytes.
fn swap(mut line: &UnixStream, own: &[u8]) -> Vec<u8> {
    let mut theirs = vec![0; own.len()];
    line.set_read_timeout(Some(PATIENCE)).unwrap();
    line.write_all(own).unwrap();
    line.read_exact(&mut theirs).unwrap();
    theirs
}

/// One of two ranks: takes an eighth of each die, and on each reads the peer's block and copies it
/// on through the loopback. Gives what it holds.
fn communicate(rank: usize, nth: usize, line: &UnixStream) -> Result<impl Send + use<>> {
    let (npu, mut connection) = (open(rank), dial(rank, 1 - rank)?);
    let record = Exported(swap(line, &connection.record()?.0));
    connection.import(&record)?;
    let (stream, mut held) = (npu.stream()?, Vec::new());
    for die in 0..2 {
        let share = Share::reserve(&npu, die, &NEEDS)?;
        let first = |resource| share.ids(resource).start;
        let last_channel = share.ids(Resource::Channel).end - 1;
        let local = Channel::loopback(&share, first(Resource::Channel))?;
        let channel = Channel::new(&share, last_channel, connection.id())?;
        channel.connect(&Exported(swap(line, &channel.record()?.0)))?;

        let block =
            |rank: usize| Vec::from_iter((0..1000).map(|i| (i * 16 + nth * 2 + rank) as u32));
        let (input, zeros) = (npu.upload(&block(rank))?, vec![0u32; 1000]);
        let (middle, output) = (npu.upload(&zeros)?, npu.upload(&zeros)?);
        let [own, between, last] = [&input, &middle, &output].map(|it| it.all().span());
        let token = share.token(own)?;
        assert_ne!(token, share.token(share.window())?);
        let theirs = swap(line, &[own.addr.0, token].map(u64::to_le_bytes).concat());
        let word = |at: usize| u64::from_le_bytes(theirs.as_chunks().0[at]);
        let arguments = [
            word(0),
            word(1),
            between.addr.0,
            token,
            last.addr.0,
            token,
            own.len,
        ];

        let memory = [0, 1, 2].map(|n| Memory {
            addr: Gsa(first(Resource::Gsa) + n),
            token: Xn(first(Resource::Xn) + n),
        });
        let (len, cke) = (Xn(first(Resource::Xn) + 3), first(Resource::Cke));
        let (done, mut program) = (Flags { cke, mask: 1 }, Vec::new());
        for (argument, memory) in (0..).step_by(2).zip(memory) {
            program.push(Instruction::ArgumentToGsa {
                to: memory.addr,
                argument,
            });
            program.push(Instruction::ArgumentToXn {
                to: memory.token,
                argument: argument + 1,
            });
        }
        program.push(Instruction::ArgumentToXn {
            to: len,
            argument: 6,
        });
        for (from, to, via) in [
            (Place::PeerMemory(memory[0]), memory[1], &channel),
            (Place::Memory(memory[1]), memory[2], &local),
        ] {
            let transfer = Transfer::new(from, Place::Memory(to), len, via.id(), done);
            program.extend([Instruction::Transfer(transfer), take(done)]);
        }
        let start = first(Resource::Instruction);
        share.load_in_order(&stream, start, &assemble(&program))?;
        let launch = Launch::new(
            die,
            first(Resource::Mission) as u8,
            start,
            program.len() as u16,
        );
        for launch in launch.with_arguments(&arguments) {
            // SAFETY: the program keeps to the share, and both ranks keep their buffers until they meet.
            unsafe { share.launch(&stream, launch, [None, None]) }?;
        }
        stream.synchronize()?;
        swap(line, &[0]);
        assert_eq!(output.to_vec::<u32>()?, block(1 - rank));
        held.push((channel, local));
    }
    Ok((held, connection))
}

fn assert_full(rank: usize) {
    let error = Share::reserve(&open(rank), 1, &NEEDS).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
}

#[test]
fn eight_communicators_share_the_dies_from_threads() {
    if !is_under_exec() {
        let quiet = |variables| again_under_exec("--ranks 2", variables).expect(0).stderr;
        assert_eq!(quiet(&[]), "");
        return assert_eq!(quiet(&[("JUMAR_DROPIN_NO_CUSTOM_CHANNEL", "1")]), "");
    }
    let _devices = [open(0), open(1)];
    let threads = Vec::from_iter((0..COMMUNICATORS).flat_map(|nth| {
        let (near, far) = UnixStream::pair().unwrap();
        [(0, near), (1, far)]
            .map(|(rank, line)| thread::spawn(move || communicate(rank, nth, &line).unwrap()))
    }));
    let _held = Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap()));
    (0..2).for_each(assert_full);
}

#[test]
fn eight_communicators_share_the_dies_from_processes() {
    const SECOND: &str = "JUMAR_TEST_SECOND_RANK";
    if !is_under_exec() {
        return assert_eq!(again_under_exec("--ranks 2", &[]).expect(0).stderr, "");
    }
    let (rank, line, child) = if env::var_os(SECOND).is_some() {
        let line = io::stdin().as_fd().try_clone_to_owned().unwrap();
        (1, UnixStream::from(line), None)
    } else {
        let (near, far) = UnixStream::pair().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(env::args_os().skip(1)).env(SECOND, "1");
        command.stdin(OwnedFd::from(far)).stdout(Stdio::null());
        (0, near, Some(command.spawn().unwrap()))
    };
    let all = (0..COMMUNICATORS).map(|nth| communicate(rank, nth, &line).unwrap());
    let held = Vec::from_iter(all);
    assert_full(rank);
    let intrude = || Share::reserve(&open(1 - rank), 0, &NEEDS).map(drop);
    let error = intrude().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InUse, "{error}");
    swap(&line, &[0]);
    drop(held);
    swap(&line, &[0]);
    intrude().unwrap();
    assert!(child.is_none_or(|mut child| child.wait().unwrap().success()));
}

#[test]
fn a_channel_is_made_again_while_the_peer_has_the_old_one() -> Result<()> {
    if !is_under_exec() {
        assert_eq!(again_under_exec("--ranks 2", &[]).expect(0).stderr, "");
        return Ok(());
    }
    let (near, far) = UnixStream::pair().unwrap();
    let _devices = [open(0), open(1)];
    thread::scope(|scope| {
        let forgetful =
            scope.spawn(|| (0..3).try_for_each(|nth| communicate(0, nth, &near).map(drop)));
        let kept: Result<Vec<_>> = (0..3).map(|nth| communicate(1, nth, &far)).collect();
        kept.and(forgetful.join().unwrap())
    })
}

#[test]
fn a_fault_names_its_die_and_its_instruction() -> Result<()> {
    if !is_under_exec() {
        let outcome = again_under_exec("--ranks 2", &[]).expect(1);
        assert!(!outcome.stderr.contains("leaked"), "{}", outcome.stderr);
        outcome.says("(507001)").says("(107020)");
        return Ok(());
    }
    let store = |id| Instruction::ValueToXn {
        to: Xn(id),
        value: 0,
        secret: 0,
    };
    let never = take(Flags { cke: 4, mask: 1 });
    for (device, last, kind, status) in [
        (0, store(3072), ErrorKind::Fault, 0x202),
        (1, never, ErrorKind::Timeout, 0x902),
    ] {
        let npu = open(device);
        let (share, stream) = (Share::reserve_all(&npu, 1)?, npu.stream()?);
        share.load(40, &assemble(&[store(0), store(1), last]))?;
        let launch = Launch {
            timeout_s: 1,
            ..Launch::new(1, 3, 40, 3)
        };
        // SAFETY: the program reaches no memory.
        unsafe { share.launch(&stream, launch, [None, None]) }?;
        let error = stream.synchronize().unwrap_err();
        let expected = FaultStatus::Ccu {
            die: 1,
            mission: 3,
            instruction: 42,
            status,
        };
        assert_eq!(
            error.fault().map(|fault| fault.status),
            Some(expected),
            "{error}"
        );
        assert_eq!(error.kind(), kind);
        let place = format!("CCU die 1, mission 3, pc 42 `{last}`");
        assert!(error.to_string().contains(&place), "{error}");
    }
    Ok(())
}

fn run_kernels(dims: &[usize], kinds: &[Kind]) -> Result<()> {
    const COUNT: usize = 30_001;
    let ranks = dims.iter().product();
    let (npus, mut links) = (Vec::from_iter((0..ranks).map(open)), BTreeMap::new());
    for (a, b) in (0..ranks).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let (mut near, mut far) = (dial(a, b)?, dial(b, a)?);
        let record = near.record()?;
        near.import(&far.record()?)?;
        far.import(&record)?;
        links.extend([((a, b), near), ((b, a), far)]);
    }
    let (mut calls, mut meshes, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    for (rank, npu) in npus.iter().enumerate() {
        let (shape, via) = (Shape::new(rank, dims)?, |peer| links[&(rank, peer)].id());
        meshes.push(Mesh::reserve_with(npu, shape, Layout::DEFAULT_LOOPS, via)?);
        streams.push(npu.stream()?);
    }
    Mesh::connect_all(&mut meshes)?;
    let element = |rank: usize, at: usize| (at * 31 + rank * 1_000_003) as i32;
    let sum = |at| (0..ranks).map(|rank| element(rank, at)).sum::<i32>();
    for &kind in kinds {
        for (rank, (npu, mesh)) in npus.iter().zip(&mut meshes).enumerate() {
            let (block, all) = (0..COUNT, 0..ranks * COUNT);
            let (read, expected): (_, Vec<_>) = match kind {
                Kind::AllGather => (
                    block,
                    all.map(|at| element(at / COUNT, at % COUNT)).collect(),
                ),
                Kind::ReduceScatter => (all, block.map(|at| sum(rank * COUNT + at)).collect()),
                Kind::AllToAll => {
                    let sent = |at| element(at / COUNT, rank * COUNT + at % COUNT);
                    (all.clone(), all.map(sent).collect())
                }
                _ => (block.clone(), block.map(sum).collect()),
            };
            let memory = [
                npu.upload(&Vec::from_iter(read.map(|at| element(rank, at))))?,
                npu.upload(&vec![-1; expected.len()])?,
                npu.allocate(DataType::I32, ranks * COUNT)?,
            ];
            let [input, output, scratch] = memory.each_ref().map(|it| it.all().span());
            let recipe = Recipe::new(kind, Arithmetic::new(DataType::I32, ReduceOp::Sum));
            let kernel = Kernel::new(mesh.layout()?, recipe)?;
            let runs = kernel.runs(&Buffers::new(input, output).with_scratch(scratch))?;
            // SAFETY: all ranks run this kernel, and leave the buffers alone until it has finished.
            unsafe { mesh.launch(&streams[rank], kernel.program(), &runs) }?;
            calls.push((kind, memory, expected));
        }
    }
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    for (kind, [_, output, _], expected) in &calls {
        assert!(output.to_vec::<i32>()? == *expected, "{kind:?} on {dims:?}");
    }
    Ok(())
}

#[test]
fn the_mesh_kernels_run_back_to_back_on_a_line_and_on_a_grid() -> Result<()> {
    if !is_under_exec() {
        assert_eq!(again_under_exec("--ranks 4", &[]).expect(0).stderr, "");
        return Ok(());
    }
    let kinds = [
        Kind::AllToAll,
        Kind::AllGather,
        Kind::ReduceScatter,
        Kind::AllReduceOneShot,
        Kind::AllReduceTwoShot,
    ];
    run_kernels(&[3], &kinds)?;
    run_kernels(&[2, 2], &kinds[1..])
}

#[test]
fn the_drop_in_holds_a_c_program_to_the_drivers_rules() {
    Program::named("ccu").run("--ranks 2", "").expect_clean();
}

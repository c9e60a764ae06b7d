//! Shares, their exchange, and what needs no device.

use std::task::Poll;

use jumar::ccu::{Arithmetic, Buffers, Kernel, Kind, Layout, Mesh, Recipe, Shape};
use jumar::hal::DeviceAddr;
use jumar::hal::ccu::{Launch, Resource, Share};
use jumar::mock::Usage;
use jumar::tables::ccu::{Instruction, Xn};
use jumar::testing::Mode;
use jumar::{DataType::*, ErrorKind::*, ReduceOp};

use super::rig::{Call, Rig, machine};
use crate::support::assert_error;

#[test]
fn eight_meshes_finish_in_opposite_orders_and_a_ninth_is_refused() {
    for (dims, mode) in [(&[2][..], Mode::Fast), (&[2, 2], Mode::sim(3))] {
        let (machine, npus) = machine(dims, mode);
        let mut rigs = [(); 8].map(|()| Rig::on(npus.clone(), Mesh::of_all(&npus, dims).unwrap()));
        assert_error(
            Mesh::of_all(&npus, dims),
            Exhausted,
            "out of instructions: need 4096, 0 of 32768 are free",
        );
        let call = Call::new(Kind::AllReduceTwoShot, I32, 3000);
        let data = rigs.each_mut().map(|rig| rig.prepare(call));
        for rank in 0..npus.len() {
            for nth in (0..8).map(|nth| if rank % 2 == 0 { nth } else { 7 - nth }) {
                rigs[nth].launch_call(rank, call, &data[nth]);
            }
        }
        rigs.iter().for_each(Rig::finish);
        data.iter().for_each(|data| data.check());
        drop((rigs, data, npus));
        assert_eq!(machine.usage(), Usage::default());
    }
}

#[test]
fn launches_on_other_streams_keep_their_order() {
    let mut rig = Rig::new(&[3], Mode::sim(1));
    let calls = [Kind::AllGather, Kind::AllToAll, Kind::ReduceScatter]
        .map(|kind| Call::new(kind, I32, 2000));
    let (data, mut earlier) = (calls.map(|call| rig.prepare(call)), Vec::new());
    for (call, data) in calls.iter().zip(&data) {
        for rank in 0..3 {
            earlier.push(std::mem::replace(
                &mut rig.streams[rank],
                rig.npus[rank].stream().unwrap(),
            ));
            rig.launch_call(rank, *call, data);
        }
    }
    rig.finish();
    data.iter().for_each(|data| data.check());
}

#[test]
fn both_dies_wait_for_the_streams_earlier_work() {
    const COUNT: usize = 1 << 18;
    let mut rig = Rig::new(&[2, 2], Mode::sim(0));
    let recipe = Call::new(Kind::AllGather, U8, COUNT).recipe();
    let mut all = Vec::new();
    for rank in 0..4 {
        let upload = |value, len| rig.npus[rank].upload(&vec![value; len]).unwrap();
        let (late, input, output) = (upload(1u8, COUNT), upload(2, COUNT), upload(3, 4 * COUNT));
        let kernel = Kernel::new(rig.layout(rank), recipe).unwrap();
        let runs = kernel.runs(&Buffers::new(input.all().span(), output.all().span()));
        for _ in 0..20 {
            rig.streams[rank]
                .copy(&late, output.slice(..COUNT).unwrap())
                .unwrap();
        }
        rig.streams[rank].copy(&late, &input).unwrap();
        rig.launch(rank, kernel.program(), &runs.unwrap());
        all.push((input, output));
    }
    rig.finish();
    for (_, output) in &all {
        assert!(output.to_vec::<u8>().unwrap() == [1; 4 * COUNT]);
    }
}

#[test]
fn die_1_reads_its_inbox_behind_the_streams_earlier_work() {
    let mut rig = Rig::new(&[2, 2], Mode::sim(0));
    let call = Call::new(Kind::AllGather, I32, 100);
    let (data, mut producers) = (rig.prepare(call), Vec::new());
    for rank in 0..4 {
        let kernel = Kernel::with_arguments_from(rig.layout(rank), call.recipe(), &[0]).unwrap();
        let runs = kernel.runs(&data.buffers[rank]).unwrap();
        for run in &runs {
            let words = kernel.program().words(rig.meshes[rank].token(), run);
            let inbox = rig.layout(rank).inbox(run.die).unwrap();
            let store = |(value, id)| Instruction::ValueToXn {
                to: Xn(id),
                value,
                secret: 0,
            };
            let code = words.unwrap().into_iter().zip(inbox).map(store);
            let code: Vec<_> = code.map(|one| one.encode().unwrap()).collect();
            let needs = [(Resource::Instruction, 32), (Resource::Mission, 1)];
            let share = Share::reserve(&rig.npus[rank], run.die, &needs).unwrap();
            let [first, mission] = needs.map(|(resource, _)| share.ids(resource).start);
            share.load(first, code.as_flattened()).unwrap();
            let launch = Launch::new(run.die, mission as u8, first, code.len() as u16);
            #[allow(unsafe_code)]
            // SAFETY: the program writes only the inbox, which no mission uses yet.
            unsafe { share.launch(&rig.streams[rank], launch, [None, None]) }.unwrap();
            producers.push(share);
        }
        rig.launch(rank, kernel.program(), &runs);
    }
    rig.finish();
    data.check();
}

#[test]
fn the_exchange_waits_for_a_peer_and_refuses_what_is_not_its_match() {
    let (_machine, npus) = machine(&[2], Mode::Fast);
    let reserve = |rank: usize, loops| {
        Mesh::reserve_with(&npus[rank], Shape::new(rank, &[2]).unwrap(), loops, |_| {
            None
        })
    };
    let (mut mesh, mut sent) = (reserve(0, 8).unwrap(), Vec::new());
    for _ in 0..2 {
        let polled = mesh.connect(|to, nth, bytes| sent.push((to, nth, bytes)), |_, _| None);
        assert_eq!(
            (polled, sent.len(), mesh.awaited()),
            (Ok(Poll::Pending), 1, Some(1))
        );
    }
    assert_error(
        mesh.layout(),
        InvalidArgument,
        "not yet connected to rank 1",
    );
    let record = sent.remove(0).2;
    let offer = |loops, bytes: &[u8]| {
        reserve(1, loops)
            .unwrap()
            .connect(|_, _, _| (), |_, _| Some(bytes.to_vec()))
    };
    assert_error(
        offer(9, &record),
        Mismatch,
        "rank 0 has a CCU mesh of 2x1 with 8 loops, but rank 1 one of 2x1 with 9",
    );
    for len in 0..record.len() {
        assert!(offer(8, &record[..len]).is_err());
    }
    assert_error(reserve(1, 1), InvalidArgument, "from 2 to 128 loops, not 1");
    assert_error(Shape::new(0, &[9]), Unsupported, "2 to 8 ranks, not [9]");
    assert_error(
        Shape::new(4, &[2, 2]),
        InvalidArgument,
        "rank 4 is not one of 4",
    );
}

fn first_layout(rank: usize, dims: &[usize]) -> Layout {
    Layout::first(Shape::new(rank, dims).unwrap(), Layout::DEFAULT_LOOPS).unwrap()
}

fn buffers([input, output, scratch]: [(u64, u64); 3]) -> Buffers {
    let [input, output, scratch] =
        [input, output, scratch].map(|(addr, len)| DeviceAddr(addr).span(len));
    Buffers::new(input, output).with_scratch(scratch)
}

#[test]
fn a_listing_needs_no_device_and_shows_what_a_device_would_run() {
    let recipe = Call::new(Kind::AllGather, U8, 0).recipe();
    let kernel = Kernel::new(&first_layout(4, &[3, 2]), recipe).unwrap();
    let runs = kernel
        .runs(&buffers([(0x1000, 50), (0x2000, 300), (0, 0)]))
        .unwrap();
    let listing = kernel.program().listing(&runs).unwrap();
    let text = listing.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "all-gather, rank 4 of 3x2, die 1",
        "slices 0..192",
        // Three fifths of the block go along the row.
        "own half 0x1000 output 0x2000 its place 200 its bytes 30",
        "own half 0x101e output 0x2000 its place 230 its bytes 20",
        "launch 0..13: <token> 0x1000 0x2000 0xc8",
        "LoopGroup",
    ] {
        assert!(text.contains(words), "no {words:?} in {listing}");
    }
    let mut meshes = Mesh::of_all(&machine(&[3, 2], Mode::Fast).1, &[3, 2]).unwrap();
    assert!(meshes[4].place(kernel.program()).unwrap().1);
    assert!(!meshes[4].place(kernel.program()).unwrap().1);
    assert_error(
        meshes[3].place(kernel.program()),
        InvalidArgument,
        "built for another mesh",
    );
}

#[test]
fn what_no_kernel_serves_is_refused() {
    let build = |dims: &[usize], kind, dtype, op| {
        Kernel::new(
            &first_layout(1, dims),
            Recipe::new(kind, Arithmetic::new(dtype, op)),
        )
    };
    assert_error(
        build(&[2], Kind::ReduceScatter, F32, ReduceOp::Prod),
        Unsupported,
        "prod",
    );
    assert_error(
        build(&[2], Kind::AllReduceOneShot, I64, ReduceOp::Sum),
        Unsupported,
        "int64",
    );
    assert_error(
        build(&[2, 2], Kind::AllToAll, U8, ReduceOp::Sum),
        Unsupported,
        "no all-to-all for a grid",
    );

    let refused = |dims: &[usize], kind, spans, words| {
        let kernel = build(dims, kind, F32, ReduceOp::Sum).unwrap();
        assert_error(kernel.runs(&buffers(spans)), InvalidArgument, words);
    };
    let (none, far) = ((0, 0), 1 << 40);
    refused(
        &[2],
        Kind::ReduceScatter,
        [(0, 12), (64, 6), none],
        "not 12 bytes into 6",
    );
    refused(
        &[2],
        Kind::AllGather,
        [(0, 8), (64, 8), none],
        "not 8 bytes into 8",
    );
    refused(
        &[2],
        Kind::AllGather,
        [(0, 8), (0, 16), none],
        "overlap, but are not in place",
    );
    refused(
        &[2],
        Kind::AllToAll,
        [(0, 8), (0, 8), none],
        "at least 2 bytes of scratch",
    );
    refused(
        &[2],
        Kind::AllToAll,
        [(0, 8), (8, 8), (15, 9)],
        "overlaps a buffer",
    );
    refused(
        &[2],
        Kind::AllToAll,
        [(!0, 8), (8, 8), none],
        "pass the last address",
    );
    refused(
        &[2, 3],
        Kind::ReduceScatter,
        [(0, 24), (64, 4), (128, 11)],
        "at least 12 bytes of scratch",
    );
    refused(
        &[2, 2],
        Kind::AllReduceOneShot,
        [(0, far), (0, far), (far, 4)],
        "the limit is 65536",
    );
}

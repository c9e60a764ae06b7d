//! Sharing a die, replacing programs, and launching without the driver.

use jumar_hal::{ErrorKind, Span};
use jumar_mock::{RegisterBlock, Usage};
use jumar_tables::ccu::{ChannelEntry, Token};
use jumar_tables::registers::{QueueRegister, queue_offset};
use jumar_tables::slot_to_bytes;

use super::*;

in_both_modes! {
    programs_are_replaced_in_stream_order_and_never_under_a_mission,
    a_driver_of_your_own_runs_a_program,
}

#[test]
fn shares_are_apart_and_a_shortage_names_need_and_supply() -> Result<()> {
    let (machine, npu) = crate::one_npu()?;
    let fixed = Share::reserve_ids(&npu, 1, &[(Resource::Slice, 100..600)])?;
    let reserve = |slices| {
        Share::reserve(
            &npu,
            1,
            &[(Resource::Mission, 2), (Resource::Slice, slices)],
        )
    };
    let (large, small) = (reserve(900)?, reserve(64)?);
    assert_eq!(
        [&large, &small].map(|share| share.ids(Resource::Slice)),
        [600..1500, 0..64]
    );
    let error = reserve(40).unwrap_err();
    let text =
        "device 0, CCU die 1: out of slices: need 40, 72 of 1536 are free, at most 36 in a row";
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (ErrorKind::Exhausted, text)
    );
    drop(fixed);
    assert_eq!(reserve(40)?.ids(Resource::Mission), 4..6);

    let refused =
        |result: Result<()>| assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidArgument);
    refused(Share::reserve_all(&npu, 2).map(drop));
    refused(small.load(0, &[0; 32]));
    refused(Channel::loopback(&small, 0).map(drop));
    drop((large, small));
    assert_eq!(machine.usage(), Usage::default());

    let older = Machine::new(Chip::Ascend910B, 1)?.npu(0)?;
    assert_eq!(
        Share::reserve_all(&older, 0).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    Ok(())
}

#[test]
fn a_channel_tells_each_end_the_others_ids() -> Result<()> {
    let machine = Machine::new(Chip::Ascend950, 2)?;
    let end = |device, die, first| {
        let ids = [(Resource::Channel, 5..6), (Resource::Xn, first..200)];
        Channel::new(
            &Share::reserve_ids(&machine.npu(device)?, die, &ids)?,
            5,
            None,
        )
    };
    let (near, far) = (end(0, 0, 10)?, end(1, 1, 20)?);
    assert!(near.connect(&jumar_hal::Exported(vec![1; 40])).is_err());
    let peer = near.connect(&far.record()?)?;
    assert_eq!((peer.die(), peer.ids(Resource::Xn)), (1, 20..200));
    drop((near, far));
    assert_eq!(machine.usage(), Usage::default());
    Ok(())
}

fn programs_are_replaced_in_stream_order_and_never_under_a_mission() -> Result<()> {
    let bench = Bench::new(1)?;
    let [die, other] = &bench.dies[0];
    die.start(die.load(&[take(DONE), constant(0, 1)])?)?;
    for id in 1..4 {
        let code = assemble(&[
            set(DONE),
            AddXn {
                to: Xn(id),
                a: Xn(id - 1),
                b: Xn(id - 1),
            },
        ]);
        die.share.load_in_order(&die.stream, 0, &code)?;
        die.start(Launch::new(0, 0, 0, 2))?;
    }
    assert!(bench.machine.settle(LONG));
    assert_eq!(
        die.share.load(1, &[0; 32]).unwrap_err().kind(),
        ErrorKind::InUse
    );

    let rival = die.share.npu().stream()?;
    // SAFETY: it is refused before it runs.
    unsafe {
        die.share
            .launch(&rival, Launch::new(0, 0, 0, 2), [None, None])
    }?;
    let error = rival.synchronize_timeout(LONG).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("another queue is running mission 0"),
        "{error}"
    );

    other.run(&[
        set(DONE),
        SyncFlags {
            to: DONE.cke,
            from: DONE,
            channel: LOOPBACK,
            wait: Wait::default(),
            set: NO_FLAGS,
        },
    ])?;
    die.finish()?;
    assert_eq!(die.share.registers(Resource::Xn)?[..4], [1, 2, 4, 8]);
    Ok(())
}

fn a_driver_of_your_own_runs_a_program() -> Result<()> {
    let machine = Machine::in_mode(Chip::Ascend950, 2, MODE.get())?;
    let (near, far) = (machine.raw(0)?, machine.raw(1)?);
    let (key, window) = (near.ccu()?.open()?[0].key, far.ccu()?.open()?[1].window);
    let window = Span {
        addr: window,
        len: ccu::WINDOW_BYTES,
    };
    let token = Token::new(far.register(window, jumar_hal::Access::ReadWrite, 77)?, 77);
    let tpn = near.open_tp(1, jumar_hal::net::Eid([9; 16]))?;
    let entry = ChannelEntry {
        eid: [9; 16],
        tpn,
        window: window.addr.0,
        token,
        ..ChannelEntry::default()
    };
    // SAFETY: the test has the whole CCU.
    unsafe { near.write_ccu_channel(0, 127, &slot_to_bytes(&entry.encode().unwrap())) }?;
    let send = SyncXn {
        to: Xn(8),
        from: Xn(0),
        channel: 127,
        set_at_peer: NO_FLAGS,
        wait: Wait::default(),
        set: NO_FLAGS,
    };
    // SAFETY: the test has the whole CCU.
    unsafe {
        near.ccu()?.load(
            0,
            32766,
            &assemble(&[
                ArgumentToXn {
                    to: Xn(0),
                    argument: 12,
                },
                send,
            ]),
        )
    }?;

    let queue = near.create_queue()?;
    let write = |register, value| {
        let offset = queue_offset(Chip::Ascend950, queue.id, register).unwrap();
        // SAFETY: the entries touch only registers.
        unsafe { near.write_register(RegisterBlock::Queues, offset, value) }
    };
    for (nth, key) in [(0, key), (1, !key)] {
        let launch = Launch {
            arguments: [40 + nth; 13],
            ..Launch::new(0, 15, 32766, 2)
        };
        let slots = launch
            .encode(key, 0, true)
            .unwrap()
            .map(|slot| slot_to_bytes(&slot));
        // SAFETY: the queue is not enabled yet.
        unsafe { near.write(queue.sq.offset(128 * nth), slots.as_flattened()) }?;
    }
    write(QueueRegister::SqEnable, 1)?;
    write(QueueRegister::SqTail, 4)?;
    assert!(machine.settle(LONG));
    assert_eq!(far.ccu()?.read_registers(1, Resource::Xn, 8..9)?, [40]);
    let refusal = near.refusal(queue)?.unwrap();
    assert!(
        refusal.ends_with("the launch has the wrong key"),
        "{refusal}"
    );
    Ok(())
}

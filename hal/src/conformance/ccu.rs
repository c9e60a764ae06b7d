//! Programs on the CCU.

use jumar_tables::ccu::{
    Flags, Gsa, Instruction, Launch, Memory, Place, Resource, Transfer, Wait, Xn,
};

use super::expect::{Checked, invalid, pattern, refused, require, wrong};
use super::rig::{End, Held, Rig, record};
use crate::{Ccu, ErrorKind, Result, Span, Task};

checks! { ccu:
    Once a_load_waits_for_the_launches_before_it,
    EachUbPath a_mission_writes_to_a_peer_and_signals_it,
}

const FLAG: Flags = Flags { cke: 5, mask: 2 };
const TAKE: Instruction = Instruction::SetFlags {
    wait: Wait {
        flags: FLAG,
        clears: true,
    },
    set: Flags { cke: 0, mask: 0 },
};

fn open(end: End<'_>) -> Checked<&dyn Ccu> {
    let has_one = end.device().info().capabilities.ccu_dies > 0;
    require(has_one, "the device has no CCU")?;
    let ccu = end.device().ccu()?;
    ccu.open()?;
    end.keep(Held::Ccu);
    Ok(ccu)
}

fn assemble(program: &[Instruction]) -> Result<Vec<u8>> {
    let code: Result<Vec<_>, _> = program.iter().map(Instruction::encode).collect();
    Ok(code.map_err(wrong)?.concat())
}

fn a_load_waits_for_the_launches_before_it(rig: &Rig) -> Checked {
    let end = rig.first();
    let ccu = open(end)?;
    refused(ccu.open(), ErrorKind::InUse, "a second opening")?;
    invalid(load(ccu, 0, &[0; 33]), "a part of an instruction")?;
    invalid(load(ccu, 32767, &[0; 64]), "code beyond instruction memory")?;

    let store = |id, value| {
        assemble(&[Instruction::ValueToXn {
            to: Xn(id),
            value,
            secret: 0,
        }])
    };
    load(ccu, 9, &store(0, 11)?)?;
    let (code, copy, gate) = (store(1, 22)?, end.pinned(32)?, end.notify()?);
    // SAFETY: the memory holds one instruction, and no task names it yet.
    unsafe {
        code.as_ptr()
            .copy_to_nonoverlapping(copy.host().as_ptr(), code.len())
    };
    let from = copy.span();
    let (lane, launch) = (end.stream()?, Task::Ccu(Launch::new(0, 0, 9, 1)));
    let tasks = [
        end.wait(gate),
        launch,
        Task::CcuLoad {
            die: 0,
            first: 9,
            from,
        },
        launch,
    ];
    let taken = lane.offer(&tasks)?;
    end.stream()?.run(&[record(gate)])?;
    lane.run(&tasks[taken..])?;
    let values = ccu.read_registers(0, Resource::Xn, 0..2)?;
    ensure!(
        values == [11, 22],
        "the programs left {values:?}, not [11, 22]"
    );
    Ok(())
}

fn a_mission_writes_to_a_peer_and_signals_it(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (open(link.near)?, open(link.far)?);
    let records = [
        near.create_channel(0, 3, Some(link.via))?,
        far.create_channel(0, 7, Some(link.far_via))?,
    ];
    near.connect_channel(0, 3, &records[1])?;
    far.connect_channel(0, 7, &records[0])?;

    let bytes = pattern(1, 10_000);
    let (from, to) = (
        link.near.filled(&bytes)?,
        link.far.filled(&pattern(2, 10_000))?,
    );
    let [source, target] = [0, 1].map(|id| Memory {
        addr: Gsa(id),
        token: Xn(id),
    });
    let program = [
        Instruction::ArgumentToGsa {
            to: source.addr,
            argument: 0,
        },
        Instruction::ArgumentToGsa {
            to: target.addr,
            argument: 1,
        },
        Instruction::ArgumentToXn {
            to: source.token,
            argument: 2,
        },
        Instruction::ArgumentToXn {
            to: target.token,
            argument: 3,
        },
        Instruction::ArgumentToXn {
            to: Xn(2),
            argument: 4,
        },
        Instruction::Transfer(Transfer::new(
            Place::Memory(source),
            Place::PeerMemory(target),
            Xn(2),
            3,
            FLAG,
        )),
        TAKE,
        Instruction::SyncXn {
            to: Xn(9),
            from: Xn(2),
            channel: 3,
            set_at_peer: FLAG,
            wait: Wait::default(),
            set: Flags::default(),
        },
    ];
    load(near, 0, &assemble(&program)?)?;
    load(far, 0, &assemble(&[TAKE])?)?;

    let receiver = link.far.stream()?;
    receiver.queue(&[Task::Ccu(Launch::new(0, 0, 0, 1))])?;
    receiver.blocks_at(0, "a mission that waits for a flag")?;
    let token = |ccu: &dyn Ccu, span: Span| ccu.token(span)?.encode().map_err(wrong);
    let arguments = [
        from.addr.0,
        to.addr.0,
        token(near, from)?,
        token(far, to)?,
        from.len,
    ];
    let launches = Launch::new(0, 0, 0, program.len() as u16).with_arguments(&arguments);
    let sender = link.near.stream()?;
    sender.queue(&launches.map(Task::Ccu).collect::<Vec<_>>())?;
    receiver.finish()?;
    link.far.holds(to, &bytes, "what a mission wrote")?;
    let mailbox = far.read_registers(0, Resource::Xn, 9..10)?;
    ensure!(
        mailbox == [from.len],
        "the peer's register holds {mailbox:?}, not {}",
        from.len
    );
    Ok(sender.finish()?)
}

fn load(ccu: &dyn Ccu, first: u16, code: &[u8]) -> Result<()> {
    // SAFETY: the check has opened the CCU, and so has all of it.
    unsafe { ccu.load(0, first, code) }
}

//! Programs that go wrong.

use jumar_hal::{Error, ErrorKind, FaultStatus};
use rand::RngExt;

use super::*;

in_both_modes! {
    an_unknown_opcode_is_named_with_its_die_and_place,
    each_mistake_faults_at_its_instruction,
    a_program_that_never_ends_is_stopped,
    a_dropped_channel_cuts_its_peer_off,
    a_stalled_mission_is_named_with_its_event_bits,
    injected_faults_strike_missions,
    random_bytes_never_crash_or_hang,
}

impl Die {
    /// Runs bytes on a stream of their own, for at most a second.
    fn attempt(&self, code: &[u8]) -> Result<()> {
        self.attempt_for(code, 1)
    }

    fn attempt_for(&self, code: &[u8], timeout_s: u16) -> Result<()> {
        let stream = self.share.npu().stream()?;
        self.share.load(0, code)?;
        let launch = Launch {
            timeout_s,
            ..Launch::new(self.share.die(), 3, 0, (code.len() / 32) as u16)
        };
        // SAFETY: the test owns the whole machine, and waits.
        unsafe { self.share.launch(&stream, launch, [None, None]) }?;
        stream.synchronize_timeout(LONG)
    }
}

/// The instruction and the status in the mission's context.
#[track_caller]
fn context(error: &Error) -> (u16, u16) {
    match error.fault().map(|fault| fault.status) {
        Some(FaultStatus::Ccu {
            mission: 3,
            instruction,
            status,
            ..
        }) => (instruction, status),
        _ => panic!("{error:?} is no mission fault"),
    }
}

fn an_unknown_opcode_is_named_with_its_die_and_place() -> Result<()> {
    let bench = Bench::new(1)?;
    let mut code = assemble(&[constant(0, 0); 3]);
    code[64..66].copy_from_slice(&[3, 8]);
    let error = bench.dies[0][1].attempt_for(&code, 0).unwrap_err();
    let text = "CCU die 1, mission 3, pc 2 `unknown 0x0803`: there is no instruction of type 1 with code 3 (status 0x100)";
    assert!(error.to_string().ends_with(text), "{error}");
    assert_eq!(
        (error.kind(), context(&error)),
        (ErrorKind::Fault, (2, 0x100))
    );
    Ok(())
}

#[rustfmt::skip]
fn each_mistake_faults_at_its_instruction() -> Result<()> {
    let bench = Bench::new(3)?;
    let (die, peer) = (bench.first(), &bench.dies[1][0]);
    let (own, peers, mut setup) = (die.upload(&[0u8; 8192]), peer.upload(&[0u8; 8192]), Program::default());
    let (span, here) = (peers.all().span(), Place::Memory(setup.memory(die, &own, 0)));
    let token = peer.share.token(span)?;
    let [good, wrong, unset, foreign] = [token, token ^ 1, token ^ 1 << 52, die.share.token(own.all().span())?]
        .map(|token| Place::PeerMemory(setup.address(span.addr.0, token)));
    let [zero, page, odd, two_pages, long, huge] = [0, 4096, 6, 8192, 8193, 32769].map(|value| setup.value(value));
    let copy = |from, to, length, channel| transfer(from, to, length, channel, DONE);
    let sum = |type_code, sources, length| Reduce(ccu::Reduce {
        op: jumar_hal::ReduceOp::Sum, slices: [Slice(0); 8], sources, length, type_code, cast_code: 0,
        wait: Wait::default(), set: DONE,
    });
    let cases = [
        (constant(3072, 0), 0x202, "id 3072 lies beyond the 3072 Xn registers"),
        (AddGsa { to: Gsa(0), a: Gsa(0), b: Gsa(4000) }, 0x202, "id 4000 lies beyond the 3072 GSA registers"),
        (ArgumentToXn { to: Xn(0), argument: 13 }, 0x202, "argument 13 lies beyond the launch's 13"),
        (take(flags(1024, 1)), 0x202, "id 1024 lies beyond the 1024 CKE registers"),
        (Jump { target: huge, condition: zero, unless: 1 }, 0x202, "id 32769 lies beyond the 32768 instructions"),
        (Loop { first: 0, last: 0, word: zero }, 0x100, "only a group runs a Loop"),
        (copy(here, slice(1536), page, 0), 0x202, "id 1536 lies beyond the 1536 slices"),
        (copy(here, slice(1535), two_pages, 0), 0x202, "id 1536 lies beyond the 1536 slices"),
        (copy(here, slice(0x8000), page, 0), 0x202, "ms1.0 is not a slice of die 0"),
        (copy(Place::PeerSlice(Slice(0x8000)), here, page, 2), 0x202, "ms1.0 is not a slice of die 0"),
        (copy(here, slice(0), zero, 0), 0x201, "the length is 0"),
        (copy(here, slice(0), huge, 0), 0x201, "must be from 1 to 32768"),
        (copy(here, slice(0), long, 0), 0x202, "it leaves the 8192 bytes"),
        (copy(here, here, page, 0), 0x202, "overlap"),
        (copy(here, slice(0), page, 2), 0x202, "channel 2 is no loopback"),
        (copy(here, good, page, 50), 0x202, "channel 50 is not set up"),
        (copy(here, good, page, 128), 0x202, "beyond the 128 channels"),
        (copy(good, slice(0), long, 2), 0x302, "it leaves the 8192 bytes"),
        (copy(here, wrong, page, 2), 0x302, "the token value is wrong"),
        (copy(here, unset, page, 2), 0x302, "the token value is wrong"),
        (copy(here, foreign, page, 2), 0x302, "not exported"),
        (copy(here, good, page, 3), 0x302, "not exported"),
        (sum(4, 2, page), 0x100, "not supported"),
        (sum(10, 2, page), 0x100, "dataType 10"),
        (sum(0, 9, page), 0x100, "9 sources"),
        (sum(0, 2, odd), 0x201, "not whole fp32 elements"),
        (sum(0, 2, two_pages), 0x201, "must be from 1 to 4096"),
    ];
    for (instruction, status, reason) in cases {
        let error = die.attempt_for(&assemble(&setup.clone().push([instruction]).code), 0).unwrap_err();
        let (text, pc) = (error.to_string(), setup.code.len() as u16);
        assert!(text.contains(&format!("pc {pc} `{instruction}`")) && text.contains(reason), "{text}");
        assert_eq!(context(&error), (pc, status), "{text}");
    }

    let jump = Jump { target: Xn(0), condition: Xn(0), unless: 0 };
    let groups = [
        (set(DONE), 0, parallel_word(1, 0, 0), "at least one iteration"),
        (set(DONE), 1 | 200 << 45, parallel_word(1, 0, 0), "id 200 lies beyond the 200 loop engines"),
        (set(DONE), 1, parallel_word(2, 0, 100), "202 loop instances"),
        (set(DONE), 1, parallel_word(2, 0, 0), "needs a Loop here"),
        (set(DONE), 1, parallel_word(1, 0, 24), "id 1024 lies beyond the 1024 CKE registers"),
        (jump, 1, parallel_word(1, 0, 0), "cannot stand in a loop's body"),
    ];
    for (body, word, parallel, reason) in groups {
        let code = assemble(&Program::default().group(&[(&[body], word)], parallel, 1).code);
        let error = die.attempt_for(&code, 0).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    Ok(())
}

fn a_program_that_never_ends_is_stopped() -> Result<()> {
    let bench = Bench::unwatched(1, MODE.get())?;
    let (die, again) = (
        bench.first(),
        Jump {
            target: Xn(0),
            condition: Xn(0),
            unless: 1,
        },
    );
    let error = die.attempt_for(&assemble(&[again]), 0).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`Jmp to xn0 if xn0 != 0x1`: it never ends"),
        "{error}"
    );
    assert_eq!(context(&error), (0, 0x902));

    let error = die
        .attempt(&assemble(&[set(DONE), take(flags(4, 2))]))
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`SetCKE take cke4:0x2`: the mission timed out after 1 s"),
        "{error}"
    );
    assert_eq!(
        (error.kind(), context(&error)),
        (ErrorKind::Timeout, (1, 0x902))
    );

    let mut busy = Program::default();
    busy.copy(slice(0), slice(1), 8, LOOPBACK).push([again]);
    assert_eq!(
        context(&die.attempt(&assemble(&busy.code)).unwrap_err()).1,
        0x902
    );
    Ok(())
}

fn a_dropped_channel_cuts_its_peer_off() -> Result<()> {
    let mut bench = Bench::new(2)?;
    let (buffer, mut program) = (bench.dies[1][0].upload(&[0u8; 8]), Program::default());
    let to = Place::PeerMemory(program.memory(&bench.dies[1][0], &buffer, 0));
    let code = assemble(&program.copy(slice(0), to, 8, 2).code);
    bench.first().attempt_for(&code, 0)?;
    bench.dies[1][0].channels.clear();
    let error = bench.first().attempt_for(&code, 0).unwrap_err();
    assert!(
        error.to_string().contains("channel 2 leads nowhere"),
        "{error}"
    );
    Ok(())
}

fn a_stalled_mission_is_named_with_its_event_bits() -> Result<()> {
    let bench = Bench::new(1)?;
    bench.machine.set_stall_patience(std::time::Duration::ZERO);
    let code = assemble(&[set(flags(7, 0b0001)), take(flags(7, 0b1101))]);
    let error = bench.first().attempt_for(&code, 0).unwrap_err();
    let words = "waits for bits 0x000c of event 7 (mask 0x000d; CCU die 0, mission 3, pc 1)";
    assert_eq!(error.kind(), ErrorKind::Deadlock);
    assert!(error.to_string().contains(words), "{error}");
    Ok(())
}

fn injected_faults_strike_missions() -> Result<()> {
    let bench = Bench::new(2)?;
    let (data, mut program) = (bench.first().upload(&[0u8; 8]), Program::default());
    let buffer = bench.dies[1][0].upload(&[9u8; 8]);
    let from = Place::Memory(program.memory(bench.first(), &data, 0));
    let to = Place::PeerMemory(program.memory(&bench.dies[1][0], &buffer, 0));
    let code = assemble(&program.copy(from, to, 8, 2).code);
    for fault in ["flip-bit:rank=1,nth=1", "error-cqe:from=0,to=1,nth=2"] {
        bench.machine.inject(fault.parse()?)?;
    }
    bench.first().attempt(&code)?;
    assert_eq!(buffer.to_vec::<u8>()?, [0, 0, 0, 0, 0, 0, 0, 0x40]);
    assert_eq!(context(&bench.first().attempt(&code).unwrap_err()).1, 0x500);
    bench.first().attempt(&code)?;
    assert_eq!(buffer.to_vec::<u8>()?, [0; 8]);
    Ok(())
}

/// Noise fails at its first header, so most of these have real headers and small operands, and
/// start from registers that hold addresses, tokens, lengths and loop words.
fn random_bytes_never_crash_or_hang() -> Result<()> {
    let bench = Bench::new(2)?;
    let die = bench.first();
    let buffer = die.upload(&[0u8; 65536]);
    let span = buffer.all().span();
    let values = [
        4096,
        64,
        die.share.token(span)?,
        loop_word(3, 64),
        parallel_word(1, 0, 2),
        8,
        20,
        u64::MAX,
    ];
    let setup = (0..8).flat_map(|id| {
        let value = span.addr.0 + 8192 * u64::from(id);
        [
            constant(id, values[usize::from(id)]),
            ValueToGsa { to: Gsa(id), value },
        ]
    });
    let setup = assemble(&Vec::from_iter(setup));
    let (mut ended, mut reasons) = (0, std::collections::HashSet::new());
    for seed in 0..1500 {
        let (mut random, mut code) = (
            crate::seeded(seed),
            pattern(seed, 32 * (1 + seed as usize % 6)),
        );
        for instruction in code
            .as_chunks_mut::<32>()
            .0
            .iter_mut()
            .filter(|_| seed % 10 != 0)
        {
            for (at, byte) in instruction.iter_mut().enumerate() {
                let is_small = at % 2 == 0 && random.random_bool(0.5);
                *byte &= if random.random_bool(0.01) {
                    0xff
                } else {
                    7 * u8::from(is_small)
                };
            }
            let r#type = random.random_range(0..4);
            instruction[..2].copy_from_slice(&[
                random.random_range(0..[7, 6, 14, 3][r#type]),
                (r#type << 3) as u8,
            ]);
        }
        let stream = die.share.npu().stream()?;
        let code = [&setup[..], &code].concat();
        die.share.load(0, &code)?;
        // SAFETY: the test owns the whole machine, and never looks at the buffer.
        unsafe {
            die.share.launch(
                &stream,
                Launch::new(0, 3, 0, (code.len() / 32) as u16),
                [None, None],
            )
        }?;
        // One that waits for a flag, or loops, would run until its timeout. It must stop when told.
        bench.machine.settle(std::time::Duration::from_millis(20));
        match stream.is_idle() {
            Ok(is_idle) => ended += u32::from(is_idle),
            Err(error) => drop(reasons.insert(context(&error).1)),
        }
    }
    assert!(
        ended > 10 && reasons.len() >= 4,
        "{ended} ended; {reasons:?}"
    );
    Ok(())
}

//! Planted races within and between missions.

use jumar_hal::ErrorKind;
use jumar_mock::{RaceKind, Unit};

use super::*;

/// Under every seed, `program` has a race of `kind` that names `words`, and none once it is cured.
#[track_caller]
fn planted(kind: RaceKind, words: &str, program: impl Fn(&Bench, bool) -> Result<()>) {
    for mode in (0..3).map(Mode::sim) {
        program(&Bench::in_mode(2, mode).unwrap(), true).unwrap();
        let bench = Bench::in_mode(2, mode).unwrap();
        let error = program(&bench, false).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Race);
        assert!(error.to_string().contains(words), "{error}");
        let race = &bench.machine.races()[0];
        assert_eq!(race.kind, kind);
        assert!(matches!(race.later.unit, Unit::Ccu { die: 0, .. }));
    }
}

#[test]
fn an_operation_races_with_the_next_unless_that_waits_for_it() {
    planted(
        RaceKind::Unordered,
        "slice 3 of CCU die 0 of device 0",
        |bench, is_cured| {
            let (die, mut program) = (bench.first(), Program::default());
            let buffer = die.upload(&[7u8, 0]);
            let [from, to] = [0, 1].map(|at| Place::Memory(program.memory(die, &buffer, at)));
            let length = program.value(1);
            program.push([transfer(from, slice(3), length, LOOPBACK, DONE)]);
            program.push(is_cured.then(|| take(DONE)));
            die.run(
                &program
                    .push([transfer(slice(3), to, length, LOOPBACK, NO_FLAGS)])
                    .code,
            )
        },
    );
}

#[test]
fn instances_of_a_loop_race_if_they_share_a_slice() {
    planted(RaceKind::Unordered, "slice 0 of", |bench, is_cured| {
        let (die, mut program) = (bench.first(), Program::default());
        let buffer = die.upload(&[7u8; 16]);
        let (from, length) = (program.memory(die, &buffer, 0), program.value(8));
        let body = [
            transfer(Place::Memory(from), slice(0), length, LOOPBACK, DONE),
            take(DONE),
        ];
        let offsets = offset_word(1, is_cured.into(), 8);
        program.group(&[(&body, loop_word(1, 0))], parallel_word(1, 0, 1), offsets);
        die.run(&program.code)
    });
}

#[test]
fn a_peers_event_bit_must_not_be_set_twice() {
    planted(
        RaceKind::SecondRecord,
        "bit 2 of event 9 of CCU die 0 of device 1",
        |bench, is_cured| {
            let signal = |mask| SyncXn {
                to: Xn(5),
                from: Xn(5),
                channel: 2,
                set_at_peer: flags(9, mask),
                set: DONE,
                wait: Wait::default(),
            };
            let second = if is_cured { 8 } else { 4 };
            bench
                .first()
                .run(&[signal(4), take(DONE), signal(second), take(DONE)])
        },
    );
}

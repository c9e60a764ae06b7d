//! Seeds reorder the requests of one ring wherever the hardware may, and nowhere else.

use std::collections::BTreeSet;

use jumar_hal::{Access, Chip};
use jumar_mock::Mode;
use jumar_tables::{DataType, ReduceOp, Reduction, roce};

use super::{Rig, Slot};

const SEEDS: u64 = 40;

/// Values of a UB request's `place_order`, `comp_order` and `fence`.
const UNORDERED: u64 = 0;
const RELAXED: u64 = 1;
const STRONG: u64 = 2;
const COMPLETES_IN_ORDER: u64 = 4;
const FENCED: u64 = 8;

#[derive(Clone, Copy, Debug)]
enum Does {
    Write,
    Read,
    Add,
    AtomicWrite,
}

use Does::*;

/// Both requests name the first 4 remote bytes, which hold 2. The local ones are 10 and 20.
fn request(rig: &Rig, nth: u64, (does, flags): (Does, u64)) -> Slot {
    let mut slot = rig.request(matches!(does, Read), 4);
    if rig.is_ub() {
        slot[0] = slot[0] & !(0xf << 16) | flags << 16;
        slot[7] += 8 * nth;
        return slot;
    }
    slot[5] += 8 * nth;
    let mut wqe = roce::Wqe::decode(&slot).unwrap();
    let (dtype, op) = (DataType::I8, ReduceOp::Sum);
    wqe.op = match (does, wqe.op) {
        (Add, roce::Op::Write(sge)) => roce::Op::Reduce(sge, Reduction { dtype, op }),
        (AtomicWrite, _) => roce::Op::AtomicWrite(20),
        (_, op) => op,
    };
    wqe.fence = flags == FENCED;
    wqe.encode().unwrap()
}

fn run(chip: Chip, mode: Mode, requests: [(Does, u64); 2]) -> Rig {
    let mut rig = Rig::in_mode(chip, Access::ReadWrite, mode);
    for (nth, spec) in (0..).zip(requests) {
        let local = rig.memory[0].addr.offset(64 + 8 * nth);
        rig.store(0, local, &[10 + 10 * nth as u8; 4]);
        rig.post(request(&rig, nth, spec));
    }
    assert!(rig.ring());
    rig
}

/// Whether some seed gives other bytes than running the ring in order does.
fn reorders(chip: Chip, requests: [(Does, u64); 2]) -> bool {
    let outcome = |mode| {
        let rig = run(chip, mode, requests);
        [rig.bytes(0), rig.bytes(1)]
    };
    let in_order = outcome(Mode::Fast);
    let outcomes: BTreeSet<_> = (0..SEEDS).map(Mode::sim).map(outcome).collect();
    assert!(outcomes.contains(&in_order) && outcomes.len() <= 2);
    // The race detector needs no luck: every seed tells.
    for seed in 0..4 {
        let races = run(chip, Mode::sim(seed), requests).machine.races();
        assert_eq!(races.len(), outcomes.len() - 1, "{requests:?}: {races:?}");
    }
    outcomes.len() == 2
}

#[test]
fn ub_keeps_only_the_order_that_requests_ask_for() {
    for (requests, is_free) in [
        ([(Write, RELAXED), (Write, RELAXED)], true),
        ([(Write, RELAXED), (Write, STRONG)], false),
        ([(Write, STRONG), (Write, STRONG)], false),
        ([(Write, STRONG), (Write, RELAXED)], true),
        ([(Write, UNORDERED), (Write, STRONG)], true),
        ([(Read, RELAXED), (Write, RELAXED)], true),
        ([(Read, RELAXED), (Write, RELAXED | FENCED)], false),
        ([(Write, RELAXED), (Write, RELAXED | FENCED)], true),
    ] {
        assert_eq!(reorders(Chip::Ascend950, requests), is_free, "{requests:?}");
    }
}

#[test]
fn a_ub_completion_comes_first_only_if_it_may() {
    for (flags, firsts) in [(RELAXED, 2), (RELAXED | COMPLETES_IN_ORDER, 1)] {
        let first = |seed| run(Chip::Ascend950, Mode::sim(seed), [(Write, flags); 2]).completion(0);
        let seen: BTreeSet<_> = (0..SEEDS).map(first).collect();
        assert!(
            seen.contains(&(1, 0, 0)) && seen.len() == firsts,
            "{seen:?}"
        );
    }
}

#[test]
fn roce_lets_writes_pass_reduces_and_unfenced_reads() {
    for (requests, is_free) in [
        ([(Write, 0), (Write, 0)], false),
        ([(Write, 0), (Read, 0)], false),
        ([(Write, 0), (Add, 0)], false),
        ([(Add, 0), (Write, 0)], true),
        ([(Add, 0), (AtomicWrite, 0)], false),
        ([(Read, 0), (Write, 0)], true),
        ([(Read, 0), (Write, FENCED)], false),
    ] {
        assert_eq!(
            reorders(Chip::Ascend910B, requests),
            is_free,
            "{requests:?}"
        );
    }
}

#[test]
fn a_failed_request_gets_its_status_and_flushes_those_behind_it() {
    for (chip, statuses) in [
        (Chip::Ascend950, [0, 0x0302, 0x0600]),
        (Chip::Ascend910B, [0, 0x13, 0x05]),
    ] {
        for seed in 0..8 {
            let mut rig = Rig::in_mode(chip, Access::Read, Mode::sim(seed));
            for is_read in [true, false, true] {
                rig.post(rig.request(is_read, 8));
            }
            assert_eq!(rig.ring(), !rig.is_ub());
            let found = [0, 1, 2].map(|nth| rig.completion(nth).1);
            assert_eq!(found, statuses, "{chip}, seed {seed}");
            assert_eq!((rig.bytes(1), rig.machine.report().faults), ([2; 256], 1));
        }
    }
}

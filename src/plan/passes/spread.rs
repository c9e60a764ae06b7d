//! Puts a rank's moves over different wires on different lanes, so that they run at once.

use foldhash::HashMap;

use crate::plan::accesses::Accesses;
use crate::plan::clock::Event;
use crate::plan::{Area, MAX_LANES, Move, Rank, Routes, Steps};

type Moves = Vec<(Rank, Move)>;

/// Each step becomes up to a few: local work, transfers, then whatever needs those.
pub(super) fn spread(mut steps: Steps, routes: &Routes, may_be_in_place: bool) -> Steps {
    let first_free = steps.scratch_chunks();
    let mut accesses = Accesses::new(steps.layout, may_be_in_place);
    // The level of every move so far, within the step that it was part of.
    let mut levels: Vec<usize> = Vec::new();
    for mut moves in std::mem::take(&mut steps.steps) {
        moves = fetch_before_reducing(moves, routes, first_free);
        number_lanes(&mut moves, |by, step| lane_key(routes, by, step));
        let (first, mut by_level) = (levels.len(), Vec::<Moves>::new());
        for (by, step) in moves {
            let earlier = accesses.conflicts(step).map(|(_, access)| access);
            let after = earlier
                .filter(|access| access.event.index() >= first)
                .map(|access| levels[access.event.index()] + usize::from(access.lane != step.lane));
            // Transfers start together, also those that need no local work first.
            let is_transfer = step.from.rank != step.to.rank;
            let level = after.fold(usize::from(is_transfer), usize::max);
            accesses.add(step, Event::after(by, levels.len()));
            levels.push(level);
            by_level.resize_with(by_level.len().max(level + 1), Vec::new);
            by_level[level].push((by, step));
        }
        for mut moves in by_level.into_iter().filter(|moves| !moves.is_empty()) {
            let stays = |step: &Move| routes.leaves_server(step.from.rank, step.to.rank);
            number_lanes(&mut moves, |_, step| {
                (!stays(step)).then_some(step.lane.into())
            });
            steps.steps.push(moves);
        }
    }
    steps
}

/// The resource that a move takes at the issuing rank's end.
fn wire_of(routes: &Routes, by: Rank, step: &Move) -> u64 {
    let wire = routes.wire(step.from.rank, step.to.rank);
    if step.from.rank == by {
        wire.sending
    } else {
        wire.receiving
    }
}

/// A network connection serves one lane alone, and that is the main lane, which signals.
fn lane_key(routes: &Routes, by: Rank, step: &Move) -> Option<u64> {
    (!routes.leaves_server(step.from.rank, step.to.rank)).then(|| wire_of(routes, by, step))
}

/// Gives each rank's moves with one key one lane, from lane 0 up. Those with none come first.
fn number_lanes(moves: &mut Moves, key: impl Fn(Rank, &Move) -> Option<u64>) {
    let (mut lanes, mut used) = (HashMap::default(), HashMap::<Rank, u8>::default());
    let keys: Vec<_> = moves
        .iter()
        .map(|(by, step)| (*by, key(*by, step)))
        .collect();
    let mut lane_of = |key: (Rank, Option<u64>)| {
        // When lanes run out, none shares that of the network: the next numbering would part them.
        let first_shared = u8::from(lanes.contains_key(&(key.0, None)));
        *lanes.entry(key).or_insert_with(|| {
            let next = used.entry(key.0).or_default();
            std::mem::replace(next, ((*next + 1) % MAX_LANES).max(first_shared))
        })
    };
    (keys.iter().filter(|key| key.1.is_none())).for_each(|&key| _ = lane_of(key));
    for ((_, step), &key) in moves.iter_mut().zip(&keys) {
        step.lane = lane_of(key);
    }
}

/// Reduces into one place must keep their order. Where they come over several wires, the data is
/// fetched to scratch over all at once, and reduced from there.
fn fetch_before_reducing(moves: Moves, routes: &Routes, first_free: u32) -> Moves {
    let is_pulled = |by: Rank, step: &Move| step.reduces && step.from.rank != by;
    let target = |step: &Move| (step.to.rank, step.segment, step.to.area, step.to.first);
    // The one wire into each place, or `None` if there are several.
    let mut wires = HashMap::default();
    for (by, step) in moves.iter().filter(|(by, step)| is_pulled(*by, step)) {
        let wire = Some(lane_key(routes, *by, step));
        let known = wires.entry(target(step)).or_insert(wire);
        *known = wire.filter(|_| *known == wire);
    }
    let mut free = HashMap::default();
    let mut fetched = Vec::with_capacity(moves.len());
    for (by, mut step) in moves {
        if is_pulled(by, &step) && wires[&target(&step)].is_none() {
            let free = free.entry((by, step.segment)).or_insert(first_free);
            let to = Area::Scratch.of(by, *free..*free + step.from.len);
            *free += to.len;
            let reduces = false;
            fetched.push((
                by,
                Move {
                    to,
                    reduces,
                    ..step
                },
            ));
            step.from = to;
        }
        fetched.push((by, step));
    }
    fetched
}

//! Values by range, in sorted vectors. The planner and the race detector spend their time here.

use std::ops::Range;

/// The runs that a block may have, while there are few blocks.
const BLOCK_RUNS: usize = 64;

type Run<K, V> = (Range<K>, V);

/// Runs of keys that do not overlap, each with a value. Neighbours with equal values are one run.
#[derive(Clone, Debug)]
pub struct RangeMap<K, V> {
    /// Each with the end of its last run. Blocks bound what an insertion has to shift.
    blocks: Vec<(K, Vec<Run<K, V>>)>,
}

/// Runs of keys.
pub type RangeSet<K> = RangeMap<K, ()>;

impl<K, V> Default for RangeMap<K, V> {
    fn default() -> Self {
        Self { blocks: Vec::new() }
    }
}

impl<K: Copy + Ord, V: Clone + PartialEq> RangeMap<K, V> {
    /// All runs, rising.
    pub fn ranges(&self) -> impl Iterator<Item = Range<K>> {
        let runs = self.blocks.iter().flat_map(|(_, runs)| runs);
        runs.map(|(range, _)| range.clone())
    }

    /// Whether `key` has a value.
    pub fn contains(&self, key: K) -> bool {
        let (runs, _) = self.runs_from(key);
        runs.first().is_some_and(|(range, _)| range.start <= key)
    }

    /// Whether `range` is exactly one run.
    pub fn has_run(&self, range: &Range<K>) -> bool {
        let (runs, _) = self.runs_from(range.start);
        runs.first().is_some_and(|(run, _)| run == range)
    }

    /// The parts of `range` that have a value, rising.
    pub fn within(&self, range: &Range<K>) -> impl Iterator<Item = Run<K, &V>> + use<'_, K, V> {
        let Range { start, end } = *range;
        let (runs, blocks) = self.runs_from(start);
        let (mut runs, mut blocks) = (runs.iter(), blocks.iter());
        std::iter::from_fn(move || {
            let (run, value) = runs.next().or_else(|| {
                runs = blocks.next()?.1.iter();
                runs.next()
            })?;
            let part = run.start.max(start)..run.end.min(end);
            (!part.is_empty()).then_some((part, value))
        })
    }

    /// The parts of `range` that have no value, rising.
    pub fn gaps(&self, range: &Range<K>) -> impl Iterator<Item = Range<K>> + use<'_, K, V> {
        gaps_between(self.within(range).map(|(part, _)| part), range.clone())
    }

    /// Gives all of `range` one value.
    pub fn insert(&mut self, range: Range<K>, value: V) {
        self.edit(&range, |runs, inside| {
            let run = (range.clone(), value);
            if inside.is_empty() {
                return runs.insert(inside.start, run);
            }
            runs[inside.start] = run;
            runs.drain(inside.start + 1..inside.end);
        });
    }

    /// Leaves `range` without values.
    pub fn remove(&mut self, range: &Range<K>) {
        if self.within(range).next().is_some() {
            self.edit(range, |runs, inside| drop(runs.drain(inside)));
        }
    }

    /// Changes the values within `range`, and removes those for which `keep` is false.
    pub fn retain(&mut self, range: &Range<K>, mut keep: impl FnMut(&mut V) -> bool) {
        self.edit(range, |runs, inside| {
            (runs.extract_if(inside, |(_, value)| !keep(value))).for_each(drop);
        });
    }

    /// Changes the values of all of `range`, which start as the default where there are none.
    pub fn update(&mut self, range: &Range<K>, mut change: impl FnMut(&mut V))
    where
        V: Default,
    {
        self.edit(range, |runs, mut inside| {
            let known = runs[inside.clone()].iter().map(|(run, _)| run.clone());
            let gaps = gaps_between(known, range.clone()).map(|gap| (gap, V::default()));
            let fresh: Vec<_> = gaps.collect();
            if !fresh.is_empty() {
                inside.end += fresh.len();
                runs.splice(inside.start..inside.start, fresh);
                runs[inside.clone()].sort_unstable_by_key(|(run, _)| run.start);
            }
            runs[inside].iter_mut().for_each(|(_, value)| change(value));
        });
    }

    /// The runs that end after `key`: those of one block, and the further blocks.
    #[expect(clippy::type_complexity)]
    fn runs_from(&self, key: K) -> (&[Run<K, V>], &[(K, Vec<Run<K, V>>)]) {
        match &self.blocks[self.blocks.partition_point(|&(end, _)| end <= key)..] {
            [] => (&[], &[]),
            [(_, runs), rest @ ..] => {
                let first = runs.partition_point(|(run, _)| run.end <= key);
                (&runs[first..], rest)
            }
        }
    }

    /// Has `change` replace the runs at some indices of a vector, which are those within `range`.
    fn edit(&mut self, range: &Range<K>, change: impl FnOnce(&mut Vec<Run<K, V>>, Range<usize>)) {
        if range.is_empty() {
            return;
        }
        let block = self.gather(range);
        let runs = &mut self.blocks[block].1;
        let inside = cut(runs, range.start)..cut(runs, range.end);
        let (first, untouched) = (inside.start, runs.len() - inside.end);
        change(runs, inside);
        let with_neighbours = first.saturating_sub(1)..runs.len() - untouched.saturating_sub(1);
        merge(runs, with_neighbours);
        self.settle(block);
    }

    /// Brings all runs that overlap or touch `range` into one block, and gives its index.
    fn gather(&mut self, range: &Range<K>) -> usize {
        if self.blocks.is_empty() {
            self.blocks = vec![(range.end, Vec::new())];
        }
        let but_last = &self.blocks[..self.blocks.len() - 1];
        let first = but_last.partition_point(|&(end, _)| end < range.start);
        let later = self.blocks[first + 1..].iter();
        let reached = later.take_while(|(_, runs)| runs[0].0.start <= range.end);
        if let count @ 1.. = reached.count() {
            let taken = self.blocks.drain(first + 1..=first + count);
            let mut runs: Vec<_> = taken.flat_map(|(_, runs)| runs).collect();
            self.blocks[first].1.append(&mut runs);
        }
        first
    }

    /// Removes a block that is empty, and divides one that is too long.
    fn settle(&mut self, block: usize) {
        // Both kinds of vector grow with the root of the number of runs.
        let most = BLOCK_RUNS.max(self.blocks.len() / 16);
        let (end, runs) = &mut self.blocks[block];
        let mut later = Vec::new();
        while runs.len() > most {
            let tail = runs.split_off(runs.len() - most / 2);
            later.push((tail[tail.len() - 1].0.end, tail));
        }
        match runs.last() {
            Some((last, _)) => *end = last.end,
            None => drop(self.blocks.remove(block)),
        }
        if !later.is_empty() {
            (self.blocks).splice(block + 1..block + 1, later.into_iter().rev());
        }
    }
}

/// Ends a run at `key` if it goes past. Gives the index of the first run from `key` on.
fn cut<K: Copy + Ord, V: Clone>(runs: &mut Vec<Run<K, V>>, key: K) -> usize {
    let index = runs.partition_point(|(run, _)| run.end <= key);
    let Some((run, value)) = runs.get_mut(index).filter(|(run, _)| run.start < key) else {
        return index;
    };
    let rest = (key..std::mem::replace(&mut run.end, key), value.clone());
    runs.insert(index + 1, rest);
    index + 1
}

/// Makes one run of equal neighbours among `indices`.
fn merge<K: Copy + Ord, V: PartialEq>(runs: &mut Vec<Run<K, V>>, indices: Range<usize>) {
    let mut last = indices.start;
    for next in indices.start + 1..indices.end {
        if runs[last].0.end == runs[next].0.start && runs[last].1 == runs[next].1 {
            runs[last].0.end = runs[next].0.end;
        } else {
            last += 1;
            if last < next {
                runs.swap(last, next);
            }
        }
    }
    if last + 1 < indices.end {
        runs.drain(last + 1..indices.end);
    }
}

/// What rising `parts` leave of `rest`.
fn gaps_between<K: Copy + Ord>(
    mut parts: impl Iterator<Item = Range<K>>,
    mut rest: Range<K>,
) -> impl Iterator<Item = Range<K>> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let part = parts.next().unwrap_or(rest.end..rest.end);
            let gap = std::mem::replace(&mut rest.start, part.end)..part.start;
            if !gap.is_empty() {
                return Some(gap);
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest runs of equal cells, with those that are `None`.
    fn runs_of(cells: &[Option<u8>], range: &Range<usize>) -> Vec<Run<usize, Option<u8>>> {
        let mut end = range.start;
        let runs = cells[range.clone()].chunk_by(|a, b| a == b).map(|run| {
            end += run.len();
            (end - run.len()..end, run[0])
        });
        runs.collect()
    }

    #[test]
    fn a_map_holds_what_a_cell_for_each_key_would() {
        const KEYS: usize = 1000;
        let mut state = 1_u64;
        let mut below = |limit: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize % limit
        };
        let (mut map, mut cells) = (RangeMap::<usize, u8>::default(), [None; KEYS]);
        let mut most_blocks = 0;
        for turn in 0..6000 {
            let [changed, asked] = [(); 2].map(|()| {
                let (start, longest) = (below(KEYS), if turn % 300 == 0 { KEYS } else { 5 });
                start..KEYS.min(start + below(longest))
            });
            let (value, part) = (below(3) as u8, &mut cells[changed.clone()]);
            match below(6) {
                0 => {
                    map.remove(&changed);
                    part.fill(None);
                }
                1 => {
                    map.retain(&changed, |old| *old != value);
                    (part.iter_mut()).for_each(|cell| _ = cell.take_if(|old| *old == value));
                }
                2 => {
                    map.update(&changed, |old| *old = value.max(*old));
                    (part.iter_mut()).for_each(|cell| *cell = Some(value).max(*cell));
                }
                _ => {
                    map.insert(changed, value);
                    part.fill(Some(value));
                }
            }
            most_blocks = most_blocks.max(map.blocks.len());

            let asked = if turn % 20 == 1 { 0..KEYS } else { asked };
            let held = map.within(&asked).map(|(run, &value)| (run, Some(value)));
            let mut found: Vec<_> = held
                .chain(map.gaps(&asked).map(|gap| (gap, None)))
                .collect();
            found.sort_by_key(|(run, _)| run.start);
            assert_eq!(found, runs_of(&cells, &asked), "turn {turn}");
            assert_eq!(map.contains(asked.start), cells[asked.start].is_some());
        }
        assert!(most_blocks > 4);
        let all = runs_of(&cells, &(0..KEYS)).into_iter();
        assert!((map.ranges()).eq(all.filter_map(|(run, value)| value.and(Some(run)))));
    }
}

//! All-gather and reduce-scatter with a size for each block, and buffers that only the root has.

use jumar::testing::Cluster;
use jumar::{Blocks, Chip, ErrorKind, ReduceOp};

use crate::support::{Dice, assert_error, assert_no_leak, cluster};

const GAP: i32 = -1;

/// Element `index` of what `rank` gives to the block of `owner`.
fn value(rank: usize, owner: usize, index: usize) -> i32 {
    (rank * 7919 + owner * 1009 + index) as i32
}

/// Each rank lays the blocks out in another order, with a gap after each.
fn layout(counts: &[usize], rank: usize) -> (Vec<usize>, usize) {
    let (mut displacements, mut end) = (vec![0; counts.len()], 1);
    for owner in (rank..counts.len()).chain(0..rank) {
        displacements[owner] = end;
        end += counts[owner] + 1;
    }
    (displacements, end)
}

fn whole(counts: &[usize], rank: usize, element: impl Fn(usize, usize) -> i32) -> Vec<i32> {
    let (displacements, len) = layout(counts, rank);
    let mut whole = vec![GAP; len];
    for (owner, &count) in counts.iter().enumerate() {
        (0..count).for_each(|index| whole[displacements[owner] + index] = element(owner, index));
    }
    whole
}

/// Odd ranks call in place.
pub fn check_both(cluster: &Cluster, counts: &[usize]) {
    let results = cluster.run(|rank| {
        let (id, count) = (rank.id, counts[rank.id]);
        let (displacements, _) = layout(counts, id);
        let own = displacements[id]..displacements[id] + count;
        let given: Vec<_> = (0..count).map(|index| value(id, id, index)).collect();
        let apart = [rank.npu.upload(&given)?, rank.npu.upload(&given)?];
        let gathered = whole(
            counts,
            id,
            |owner, index| if owner == id { given[index] } else { 0 },
        );
        let summed = whole(counts, id, |owner, index| value(id, owner, index));
        let [gathered, summed] = [rank.npu.upload(&gathered)?, rank.npu.upload(&summed)?];
        let (send, recv) = match id % 2 {
            0 => (apart[0].all(), apart[1].all()),
            _ => (gathered.slice(own.clone())?, summed.slice(own)?),
        };
        let blocks = |data| Blocks::new(data, counts, &displacements);
        rank.comm
            .all_gather_v(send, blocks(&gathered), &rank.stream)?;
        rank.comm
            .reduce_scatter_v(blocks(&summed), recv, ReduceOp::Sum, &rank.stream)?;
        let sum = rank.npu.upload(&given)?;
        rank.stream.copy(recv, &sum)?;
        Ok((gathered.clone(), sum))
    });
    for (id, (gathered, sum)) in results.unwrap().into_iter().enumerate() {
        let expected = whole(counts, id, |owner, index| value(owner, owner, index));
        assert_eq!(gathered.to_vec::<i32>().unwrap(), expected, "{counts:?}");
        let of_all = |index| {
            (0..counts.len())
                .map(|rank| value(rank, id, index))
                .sum::<i32>()
        };
        let expected: Vec<_> = (0..counts[id]).map(of_all).collect();
        assert_eq!(sum.to_vec::<i32>().unwrap(), expected, "{counts:?}");
    }
}

#[test]
fn blocks_of_any_size_and_place_are_gathered_and_reduced() {
    let mut dice = Dice(11);
    for (chip, ranks) in [
        (Chip::Ascend950, 1),
        (Chip::Ascend950, 5),
        (Chip::Ascend910B, 10),
    ] {
        for algorithm in ["auto", "mesh", "hub", "ring", "rhd", "bruck", "nhr"] {
            let cluster = cluster(chip, ranks, algorithm);
            for sizes in [&[0][..], &[0, 1], &[0, 3, 40, 700]] {
                check_both(
                    &cluster,
                    &Vec::from_iter((0..ranks).map(|_| dice.pick(sizes))),
                );
            }
            assert_no_leak(cluster);
        }
    }
}

#[test]
fn blocks_that_do_not_fit_are_refused_by_name() {
    let cluster = Cluster::new(2).unwrap();
    let rank = &cluster.ranks()[0];
    let [send, recv] = [2, 6].map(|len| rank.npu.upload(&vec![0; len]).unwrap());
    for (counts, displacements, words) in [
        (
            &[2][..],
            &[0][..],
            "there are 1 counts and 1 displacements, but 2 ranks",
        ),
        (
            &[2, 3],
            &[0, 4],
            "rank 1, elements 4..7, ends beyond the receive buffer's 6",
        ),
        (
            &[2, 3],
            &[0, usize::MAX],
            "ends beyond the receive buffer's 6",
        ),
        (&[2, 3], &[2, 0], "the blocks of ranks 1 and 0 overlap"),
        (
            &[1, 3],
            &[0, 1],
            "the send buffer has 2 elements, but the count of rank 0 is 1",
        ),
    ] {
        let blocks = Blocks::new(&recv, counts, displacements);
        let refused = rank.comm.all_gather_v(&send, blocks, &rank.stream);
        assert_error(refused, ErrorKind::InvalidArgument, words);
    }
}

#[test]
fn ranks_that_count_differently_are_named() {
    let cluster = Cluster::new(3).unwrap();
    let result = cluster.run(|rank| {
        let counts = [2, 2, if rank.id == 1 { 1 } else { 2 }];
        let (send, recv) = (rank.npu.upload(&[0; 2])?, rank.npu.upload(&[0; 6])?);
        (rank.comm).all_gather_v(&send, Blocks::new(&recv, &counts, &[0, 2, 4]), &rank.stream)
    });
    assert_error(result, ErrorKind::Mismatch, "the counts' digest");
}

#[test]
fn only_the_root_needs_the_roots_buffer() {
    let cluster = Cluster::new(3).unwrap();
    let results = cluster.run(|rank| {
        let (comm, stream, is_root) = (&rank.comm, &rank.stream, rank.id == 1);
        let own = rank.npu.upload(&[10 + rank.id as i32])?;
        let [all, sum] = [3, 1].map(|len| vec![0; if is_root { len } else { 0 }]);
        let (all, sum) = (rank.npu.upload(&all)?, rank.npu.upload(&sum)?);
        let got = rank.npu.upload(&[0; 2])?;
        comm.gather(&own, &all, 1, stream)?;
        comm.reduce(&own, &sum, ReduceOp::Sum, 1, stream)?;
        comm.scatter(&all, got.slice(0..1)?, 1, stream)?;
        comm.broadcast(&sum, got.slice(1..2)?, 1, stream)?;
        Ok(got)
    });
    let got = results
        .unwrap()
        .into_iter()
        .map(|got| got.to_vec::<i32>().unwrap());
    assert_eq!(Vec::from_iter(got), [[10, 33], [11, 33], [12, 33]]);
}

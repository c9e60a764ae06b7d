//! All-to-all-v against a plain reference.

use jumar::testing::{Cluster, Rank};
use jumar::{Blocks, Buffer, Chip, ErrorKind, ReduceOp, Result};

use crate::support::{CHIPS, Dice, assert_error, assert_no_leak, topology};
use crate::{assert_holds, blank, cluster, clusters, message, over_tcp, small};

/// Displacements in a random order with random gaps, and the length of the buffer.
fn lay_out(counts: &[usize], dice: &mut Dice) -> (Vec<usize>, usize) {
    let mut order: Vec<_> = (0..counts.len()).collect();
    order.sort_by_cached_key(|_| dice.bits());
    let (mut displacements, mut end) = (vec![0; counts.len()], 0);
    for peer in order {
        displacements[peer] = end + dice.below(3);
        end = displacements[peer] + counts[peer];
    }
    (displacements, end)
}

/// `matrix[from][to]` elements go from each rank to each. Gives the result, and what is due.
fn call(rank: &Rank, matrix: &[Vec<usize>], dice: &mut Dice) -> Result<(Buffer, Vec<i64>)> {
    let (own, sent) = (rank.id, &matrix[rank.id]);
    let received: Vec<_> = matrix.iter().map(|row| row[own]).collect();
    let ((sent_at, sent_len), (received_at, len)) = (lay_out(sent, dice), lay_out(&received, dice));
    let (mut input, mut due) = (vec![-2; sent_len], vec![-1; len]);
    for peer in 0..matrix.len() {
        let (out, back) = (sent[peer], received[peer]);
        input[sent_at[peer]..][..out].copy_from_slice(&message(own, peer, 0, out));
        due[received_at[peer]..][..back].copy_from_slice(&message(peer, own, 0, back));
    }
    let (send, recv) = (rank.npu.upload(&input)?, blank(&rank.npu, len)?);
    rank.comm.all_to_all_v(
        Blocks::new(&send, sent, &sent_at),
        Blocks::new(&recv, &received, &received_at),
        &rank.stream,
    )?;
    Ok((recv, due))
}

/// Two calls with random counts, and a collective between them.
fn check(cluster: &Cluster, counts: &[usize], dice: &mut Dice) {
    let ranks = cluster.ranks().len();
    let mut row = |_| (0..ranks).map(|_| dice.pick(counts)).collect();
    let matrices: [Vec<Vec<_>>; 2] = [(); 2].map(|()| (0..ranks).map(&mut row).collect());
    let seed = dice.bits() / 2;
    let calls = |rank: &Rank| {
        let (mut dice, ones) = (Dice(seed + rank.id as u64), rank.npu.upload(&[1i32])?);
        let first = call(rank, &matrices[0], &mut dice)?;
        rank.comm
            .all_reduce(&ones, &ones, ReduceOp::Sum, &rank.stream)?;
        Ok(([first, call(rank, &matrices[1], &mut dice)?], ones))
    };
    let results = match dice.below(2) {
        0 => cluster.run(calls),
        _ => cluster.run_threads(calls),
    };
    for (results, sum) in results.unwrap() {
        results.iter().for_each(|(got, due)| assert_holds(got, due));
        assert_eq!(sum.to_vec::<i32>().unwrap(), [ranks as i32]);
    }
}

#[test]
fn random_counts_are_right_on_every_chip_and_transport() {
    let mut dice = Dice(11);
    let more = [cluster(1), over_tcp(&topology(Chip::Ascend950, 3))];
    for cluster in clusters().chain(more) {
        for counts in [&[0][..], &[0, 0, 3], &[0, 1, 128, 129, 700], &[257, 300]] {
            check(&cluster, counts, &mut dice);
        }
    }
}

#[test]
fn it_is_right_with_more_peers_than_lanes_and_leaves_nothing() {
    for chip in CHIPS {
        let cluster = Cluster::with_config(&topology(chip, 18), &small()).unwrap();
        check(&cluster, &[0, 2, 300], &mut Dice(12));
        assert_no_leak(cluster);
    }
}

#[test]
fn bad_blocks_are_refused_by_name_and_leave_the_communicator_usable() -> Result<()> {
    let cluster = cluster(3);
    let rank = &cluster.ranks()[0];
    let (send, recv) = (blank(&rank.npu, 9)?, blank(&rank.npu, 9)?);
    let good = Blocks::new(&send, &[3, 3, 3], &[0, 3, 6]);
    let bytes = rank.npu.upload(&[0u8; 9])?;
    for (bad, words) in [
        (
            Blocks::new(&recv, &[3, 3], &[0, 3, 6]),
            "all-to-all-v: the receive buffer has 2 counts and 3 displacements, but there are 3",
        ),
        (
            Blocks::new(&recv, &[3, 3, 3], &[0, 3, 7]),
            "the receive block of rank 2 has 3 elements from element 7, but its buffer has 9",
        ),
        (
            Blocks::new(&recv, &[3, 3, 3], &[0, usize::MAX, 6]),
            "the receive block of rank 1 has 3 elements",
        ),
        (
            Blocks::new(&recv, &[3, 3, 3], &[0, 5, 3]),
            "the receive from rank 2 (elements 3..6) overlaps the receive from rank 1 (elements 5..8)",
        ),
        (
            good,
            "the send to rank 0 (elements 0..3) overlaps the receive",
        ),
        (
            Blocks::new(&recv, &[2, 3, 3], &[0, 3, 6]),
            "rank 0 sends itself 3 elements",
        ),
        (
            Blocks::new(&bytes, &[3, 3, 3], &[0, 3, 6]),
            "the send buffer holds",
        ),
    ] {
        let refused = rank.comm.all_to_all_v(good, bad, &rank.stream);
        assert_error(refused, ErrorKind::InvalidArgument, words);
    }
    check(&cluster, &[4], &mut Dice(13));
    Ok(())
}

#[test]
fn counts_that_differ_name_the_pair() {
    for cluster in [cluster(3), over_tcp(&topology(Chip::Ascend950, 3))] {
        let ran = cluster.run(|rank| {
            let mut matrix = vec![vec![2; 3]; 3];
            matrix[2][1] = if rank.id == 1 { 0 } else { 2 };
            call(rank, &matrix, &mut Dice(14))?;
            let ones = rank.npu.upload(&[1i32])?;
            rank.comm
                .all_reduce(&ones, &ones, ReduceOp::Sum, &rank.stream)
        });
        let words = "all-to-all-v #1 from rank 2 to rank 1: \
                     the count differs: rank 2 has 2; rank 1 has 0";
        assert_error(ran, ErrorKind::Mismatch, words);
    }
}

#[test]
fn another_collective_in_its_place_is_a_mismatch() {
    let ran = cluster(2).run(|rank| match rank.id {
        0 => call(rank, &[vec![1; 2], vec![1; 2]], &mut Dice(15)).map(drop),
        _ => {
            let data = blank(&rank.npu, 2)?;
            rank.comm.all_to_all(&data, &data, &rank.stream)
        }
    });
    assert_error(ran, ErrorKind::Mismatch, "rank 0 has all-to-all-v");
}

#[test]
fn no_exchange_races() -> Result<()> {
    crate::without_races(|cluster, dice| check(cluster, &[0, 1, 129, 700], dice))
}

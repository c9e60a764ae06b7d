//! Sends, receives and batches that succeed.

use jumar::testing::{Cluster, Rank};
use jumar::{Buffer, Chip, ReduceOp, Result, Stream, Transfer};

use crate::support::{Dice, PATIENCE, assert_no_leak, topology};
use crate::{assert_holds, blank, cluster, clusters, message, over_tcp, small};

/// Around the sizes of one and two pieces.
const COUNTS: [usize; 9] = [0, 1, 127, 128, 129, 256, 257, 385, 1000];

/// Sender, receiver and count. Its index is its tag.
type Post = (usize, usize, usize);

/// Enqueues the rank's part of `posts` as one batch, and gives what it receives, by tag.
fn batch(rank: &Rank, posts: &[Post], dice: &mut Dice) -> Result<Vec<(usize, Buffer)>> {
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    for (tag, &(from, to, count)) in posts.iter().enumerate() {
        if from == rank.id {
            sent.push((to, rank.npu.upload(&message(from, to, tag, count))?));
        }
        if to == rank.id {
            received.push((tag, blank(&rank.npu, count)?));
        }
    }
    let sends = sent
        .iter()
        .map(|(to, data)| (*to, Transfer::send(data, *to)));
    let recvs = received.iter().map(|(tag, data)| {
        let from = posts[*tag].0;
        (rank.comm.ranks() + from, Transfer::recv(data, from))
    });
    // Any order that keeps that of each peer and direction.
    let places: Vec<_> = (0..2 * rank.comm.ranks()).map(|_| dice.bits()).collect();
    let mut transfers: Vec<_> = sends.chain(recvs).collect();
    transfers.sort_by_key(|(channel, _)| places[*channel]);
    let transfers: Vec<_> = transfers.into_iter().map(|(_, it)| it).collect();
    rank.comm.batch_send_recv(&transfers, &rank.stream)?;
    Ok(received)
}

fn check_batch(cluster: &Cluster, posts: &[Post], dice: &mut Dice) {
    let seed = dice.bits();
    let call = |rank: &Rank| batch(rank, posts, &mut Dice(seed + rank.id as u64));
    let received = match dice.below(2) {
        0 => cluster.run(call),
        _ => cluster.run_threads(call),
    };
    let received: Vec<_> = received.unwrap().into_iter().flatten().collect();
    assert_eq!(received.len(), posts.len());
    for (tag, buffer) in received {
        let (from, to, count) = posts[tag];
        assert_holds(&buffer, &message(from, to, tag, count));
    }
}

#[test]
fn random_batches_are_right_on_every_chip_and_transport() {
    let mut dice = Dice(5);
    for cluster in clusters().chain([over_tcp(&topology(Chip::Ascend910B, 3))]) {
        let ranks = cluster.ranks().len();
        for _ in 0..12 {
            let len = dice.below(24);
            let post = |_| (dice.below(ranks), dice.below(ranks), dice.pick(&COUNTS));
            let posts: Vec<_> = (0..len).map(post).collect();
            check_batch(&cluster, &posts, &mut dice);
        }
    }
}

#[test]
fn a_batch_with_more_peers_than_lanes_finishes_and_leaves_nothing() {
    let (mut dice, ranks) = (Dice(6), 11);
    let pairs = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to, 300)));
    let posts: Vec<_> = pairs.collect();
    for chip in [Chip::Ascend950, Chip::Ascend910B] {
        let cluster = Cluster::with_config(&topology(chip, ranks), &small()).unwrap();
        check_batch(&cluster, &posts, &mut dice);
        assert_eq!(cluster.machine().usage().streams as usize, ranks * (1 + 16));
        assert_no_leak(cluster);
    }
}

#[test]
fn an_exchange_that_is_longer_than_the_rings_finishes() {
    for cluster in clusters() {
        let last = cluster.ranks().len() - 1;
        let posts = [(0, last, 300_000), (last, 0, 300_000)];
        check_batch(&cluster, &posts, &mut Dice(7));
    }
}

#[test]
fn a_send_needs_no_third_rank_and_uses_the_link_of_its_pair() -> Result<()> {
    for (chip, to, [mapped, ub, roce]) in [
        (Chip::Ascend950, 1, [8000, 0, 0]),
        (Chip::Ascend950, 8, [0, 8000, 0]),
        (Chip::Ascend910B, 8, [0, 0, 8000]),
    ] {
        let cluster = Cluster::with_config(&topology(chip, 9), &small())?;
        let machine = cluster.machine().clone();
        let ends = cluster.into_iter().filter(|it| [0, to].contains(&it.id));
        let ends: Vec<_> = ends.collect();
        let due = message(0, to, 0, 1000);
        let (data, got) = (ends[0].npu.upload(&due)?, blank(&ends[1].npu, 1000)?);
        ends[1].comm.recv(&got, 0, &ends[1].stream)?;
        ends[0].comm.send(&data, to, &ends[0].stream)?;
        ends[1].stream.synchronize_timeout(PATIENCE)?;
        assert_holds(&got, &due);
        let moved = machine.traffic(0)?;
        assert_eq!([moved.mapped, moved.ub, moved.roce], [mapped, ub, roce]);
        ends[0].stream.synchronize_timeout(PATIENCE)?;
    }
    Ok(())
}

#[test]
fn a_batch_serves_peers_that_answer_one_call_at_a_time() -> Result<()> {
    let cluster = cluster(3);
    let posts = [(0, 1, 300), (0, 2, 5), (0, 1, 0), (0, 2, 700), (0, 1, 9)];
    batch(&cluster.ranks()[0], &posts, &mut Dice(8))?;
    for tag in [1, 3, 0, 2, 4] {
        let (from, to, count) = posts[tag];
        let rank = &cluster.ranks()[to];
        let got = blank(&rank.npu, count)?;
        rank.comm.recv(&got, from, &rank.stream)?;
        rank.stream.synchronize_timeout(PATIENCE)?;
        assert_holds(&got, &message(from, to, tag, count));
    }
    cluster.synchronize()
}

#[test]
fn sends_keep_their_order_across_streams() -> Result<()> {
    for cluster in clusters() {
        let (first, last) = (&cluster.ranks()[0], cluster.ranks().last().unwrap());
        let streams = |rank: &Rank| (0..3).map(|_| rank.npu.stream()).collect();
        let (sending, receiving): (Result<Vec<Stream>>, Result<Vec<_>>) =
            (streams(first), streams(last));
        let (sending, receiving, mut got) = (sending?, receiving?, Vec::new());
        for tag in 0..9 {
            let data = first.npu.upload(&message(0, 1, tag, 400))?;
            first.comm.send(&data, last.id, &sending[tag % 3])?;
        }
        for tag in 0..9 {
            got.push(blank(&last.npu, 400)?);
            last.comm.recv(&got[tag], 0, &receiving[tag / 2 % 3])?;
        }
        for stream in sending.iter().chain(&receiving) {
            stream.synchronize_timeout(PATIENCE)?;
        }
        for (tag, got) in got.iter().enumerate() {
            assert_holds(got, &message(0, 1, tag, 400));
        }
    }
    Ok(())
}

#[test]
fn transfers_and_collectives_do_not_wait_for_each_other() -> Result<()> {
    for cluster in clusters() {
        let ranks = cluster.ranks();
        let (first, last) = (&ranks[0], &ranks[ranks.len() - 1]);
        let aside = [first.npu.stream()?, last.npu.stream()?];
        let start_sum = |rank: &Rank| {
            let data = rank.npu.upload(&[rank.id as i32; 3000])?;
            rank.comm
                .all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
            Result::<_>::Ok(data)
        };
        let send = |tag| {
            let data = first.npu.upload(&message(0, 1, tag, 900))?;
            first.comm.send(&data, last.id, &aside[0])
        };
        let receive = |tag| {
            let got = blank(&last.npu, 900)?;
            last.comm.recv(&got, 0, &aside[1])?;
            aside[1].synchronize_timeout(PATIENCE)?;
            assert_holds(&got, &message(0, 1, tag, 900));
            aside[0].synchronize_timeout(PATIENCE)
        };
        // A send passes a collective that waits, and then a collective passes a send.
        let mut sums = vec![start_sum(first)?];
        send(0).and_then(|()| receive(0))?;
        send(1)?;
        for rank in &ranks[1..] {
            sums.push(start_sum(rank)?);
        }
        cluster.synchronize()?;
        receive(1)?;
        let due: i32 = (0..ranks.len() as i32).sum();
        for sum in sums {
            assert_eq!(sum.to_vec::<i32>()?, [due; 3000]);
        }
    }
    Ok(())
}

#[test]
fn both_can_send_first_on_streams_of_their_own() -> Result<()> {
    let cluster = cluster(2);
    let results = cluster.run(|rank| {
        let (peer, aside) = (1 - rank.id, rank.npu.stream()?);
        let data = rank.npu.upload(&[rank.id as u8 + 7; 5001])?;
        let got = rank.npu.upload(&[0u8; 5003])?;
        rank.comm.send(&data, peer, &aside)?;
        rank.comm.recv(got.slice(1..5002)?, peer, &rank.stream)?;
        Ok((got, aside))
    })?;
    for ((got, aside), due) in results.iter().zip([8, 7]) {
        aside.synchronize_timeout(PATIENCE)?;
        assert_eq!(got.to_vec::<u8>()?, [&[0], &[due; 5001][..], &[0]].concat());
    }
    Ok(())
}

#[test]
fn either_end_may_leave_as_soon_as_its_own_stream_has_finished() -> Result<()> {
    for (cluster, leaver) in (0..2).flat_map(|end| clusters().map(move |it| (it, end))) {
        let mut ends: Vec<_> = cluster.into_iter().collect();
        ends.drain(1..ends.len() - 1);
        let due = message(0, 1, 0, 1000);
        let (data, got) = (ends[0].npu.upload(&due)?, blank(&ends[1].npu, 1000)?);
        ends[0].comm.send(&data, ends[1].id, &ends[0].stream)?;
        ends[1].comm.recv(&got, 0, &ends[1].stream)?;
        drop(data);
        ends.remove(leaver).stream.synchronize_timeout(PATIENCE)?;
        ends[0].stream.synchronize_timeout(PATIENCE)?;
        assert_holds(&got, &due);
    }
    Ok(())
}

#[test]
fn pairwise_takes_one_peer_at_a_time_in_each_direction() {
    let (mut config, ranks) = (small(), 11);
    config.algorithm = Some("pairwise".into());
    let pairs = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to, 300)));
    let cluster = Cluster::with_config(&topology(Chip::Ascend910B, ranks), &config).unwrap();
    check_batch(&cluster, &pairs.collect::<Vec<_>>(), &mut Dice(9));
    assert_eq!(cluster.machine().usage().streams as usize, ranks * (1 + 2));
}

#[test]
fn no_batch_races() -> Result<()> {
    crate::without_races(|cluster, dice| {
        let ranks = cluster.ranks().len();
        for _ in 0..2 {
            let post = |_| (dice.below(ranks), dice.below(ranks), dice.pick(&COUNTS));
            let posts: Vec<_> = (0..12).map(post).collect();
            check_batch(cluster, &posts, dice);
        }
    })
}

//! Sends and receives that are refused, or that fail.

use std::time::Duration;

use jumar::ErrorKind::{Aborted, InvalidArgument, Mismatch, Timeout, Unsupported};
use jumar::testing::{Cluster, Rank};
use jumar::{Chip, DataType, Result, Transfer};

use crate::support::{PATIENCE, assert_error, assert_no_leak, topology};
use crate::{assert_holds, blank, chain, cluster, clusters, message, over_tcp, small};

fn pass(from: &Rank, to: &Rank) -> Result<()> {
    let due = message(from.id, to.id, 0, 300);
    let got = blank(&to.npu, 300)?;
    from.comm
        .send(&from.npu.upload(&due)?, to.id, &from.stream)?;
    to.comm.recv(&got, from.id, &to.stream)?;
    to.stream.synchronize_timeout(PATIENCE)?;
    assert_holds(&got, &due);
    from.stream.synchronize_timeout(PATIENCE)
}

fn both_kinds() -> [Cluster; 2] {
    [cluster(3), over_tcp(&topology(Chip::Ascend950, 3))]
}

#[test]
fn ends_that_differ_both_fail_and_no_data_moves() -> Result<()> {
    let (float, int) = (DataType::F32, DataType::I32);
    for (dtype, count, words) in [
        (int, 5, "count differs: rank 2 has 5; rank 1 has 4".into()),
        (int, 0, "count differs: rank 2 has 0; rank 1 has 4".into()),
        (
            float,
            4,
            format!("type differs: rank 2 has {float}; rank 1 has {int}"),
        ),
    ] {
        for cluster in both_kinds() {
            let (from, to) = (&cluster.ranks()[2], &cluster.ranks()[1]);
            pass(from, to)?;
            let (data, got) = (from.npu.allocate(dtype, count)?, to.npu.upload(&[9i32; 4])?);
            from.comm.send(&data, 1, &from.stream)?;
            let received = to.comm.recv(&got, 2, &to.stream);
            let received = received.and_then(|()| to.stream.synchronize_timeout(PATIENCE));
            for outcome in [received, from.stream.synchronize_timeout(PATIENCE)] {
                let words = format!("send #2 from rank 2 to rank 1: the {words}");
                let error = assert_error(outcome, Mismatch, &words);
                assert_eq!((error.rank(), error.peer()), (Some(2), Some(1)));
            }
            assert_eq!(got.to_vec::<i32>()?, [9; 4]);
        }
    }
    Ok(())
}

#[test]
fn a_peer_that_does_not_call_is_named() -> Result<()> {
    let mut config = small();
    config.timeout = Duration::from_secs(1);
    let cluster = Cluster::with_config(&topology(Chip::Ascend950, 3), &config)?;
    let [own, prompt, _] = cluster.ranks() else {
        panic!("there are three ranks");
    };
    let (data, got) = (blank(&own.npu, 3)?, blank(&prompt.npu, 3)?);
    prompt.comm.recv(&got, 0, &prompt.stream)?;
    let sends = [1, 2].map(|to| Transfer::send(&data, to));
    own.comm.batch_send_recv(&sends, &own.stream)?;
    let words = "send #1 from rank 0 to rank 2: rank 2 has not called it; rank 0 waited";
    let error = assert_error(own.stream.synchronize_timeout(PATIENCE), Timeout, words);
    assert_eq!(error.rank(), Some(2));
    drop((data, got));
    assert_no_leak(cluster);
    Ok(())
}

#[test]
fn a_peer_whose_stream_is_stuck_is_named_with_the_transfer() -> Result<()> {
    let mut config = small();
    config.timeout = Duration::from_secs(1);
    let cluster = Cluster::with_config(&topology(Chip::Ascend950, 2), &config)?;
    let (own, peer) = (&cluster.ranks()[0], &cluster.ranks()[1]);
    let (data, got, gate) = (
        blank(&own.npu, 3)?,
        blank(&peer.npu, 3)?,
        peer.npu.notify()?,
    );
    peer.comm.recv(&got, 0, &peer.stream)?;
    peer.stream.wait(&gate, PATIENCE)?;
    peer.comm.recv(&got, 0, &peer.stream)?;
    own.comm
        .batch_send_recv(&[Transfer::send(&data, 1); 2], &own.stream)?;
    let words = "send #2 from rank 0 to rank 1: rank 1 has not got to it; rank 0 waited";
    assert_error(own.stream.synchronize_timeout(PATIENCE), Timeout, words);
    Ok(())
}

#[test]
fn a_peer_that_has_left_is_named_at_once() -> Result<()> {
    for cluster in both_kinds() {
        let mut ranks: Vec<_> = cluster.into_iter().collect();
        ranks.pop();
        pass(&ranks[0], &ranks[1])?;
        let Rank {
            npu, comm, stream, ..
        } = &ranks[0];
        let got = comm.recv(&blank(npu, 1)?, 2, stream);
        let got = got.and_then(|()| stream.synchronize_timeout(PATIENCE));
        let words = "send #1 from rank 2 to rank 0: rank 2 left the communicator without calling";
        assert_eq!(assert_error(got, Aborted, words).rank(), Some(2));
    }
    Ok(())
}

#[test]
fn an_abort_ends_a_batch_in_flight_and_leaves_nothing() -> Result<()> {
    for cluster in clusters() {
        let (own, peer) = (&cluster.ranks()[0], cluster.ranks().last().unwrap());
        pass(own, peer)?;
        // The peer has called, but its stream never gets there.
        let gate = peer.npu.notify()?;
        peer.stream.wait(&gate, PATIENCE)?;
        peer.comm.recv(&blank(&peer.npu, 900)?, 0, &peer.stream)?;
        let data = own.npu.upload(&[4i64; 900])?;
        let sends = [peer.id, 1].map(|to| Transfer::send(&data, to));
        own.comm.batch_send_recv(&sends, &own.stream)?;
        cluster.ranks()[1].comm.abort("enough");
        for rank in [own, peer] {
            let ended = rank.stream.synchronize_timeout(PATIENCE);
            assert_error(ended, Aborted, "rank 1 gave up: enough");
        }
        assert_holds(&data, &[4; 900]);
        drop((data, gate));
        assert_no_leak(cluster);
    }
    Ok(())
}

#[test]
fn bad_transfers_are_refused_and_take_no_number() -> Result<()> {
    let cluster = cluster(2);
    let (own, peer) = (&cluster.ranks()[0], &cluster.ranks()[1]);
    let (data, foreign) = (blank(&own.npu, 8)?, blank(&peer.npu, 8)?);
    let (low, high) = (data.slice(..5)?, data.slice(4..)?);
    let (send, recv) = (Transfer::send, Transfer::recv);
    for (transfers, words) in [
        (
            vec![send(low, 2)],
            "no peer for the send to rank 2: the last rank is 1",
        ),
        (vec![send(low, 0)], "1 sends to itself and 0 receives"),
        (
            vec![send(low, 1), recv(high, 1)],
            "the send to rank 1 (elements 0..5) overlaps the receive from rank 1 (elements 4..8)",
        ),
        (vec![send(low, 1), send(foreign.all(), 1)], "device"),
    ] {
        let refused = own.comm.batch_send_recv(&transfers, &own.stream);
        assert_error(refused, InvalidArgument, words);
    }
    let refused = own.comm.send(&data, 1, &peer.stream);
    assert_error(
        refused,
        InvalidArgument,
        "the stream belongs to another device",
    );
    own.comm.batch_send_recv(&[], &own.stream)?;
    pass(own, peer)
}

#[test]
fn ranks_that_share_no_link_are_refused() -> Result<()> {
    let cluster = Cluster::with_config(&chain(), &small())?;
    let own = &cluster.ranks()[0];
    let refused = own.comm.send(&blank(&own.npu, 1)?, 2, &own.stream);
    assert_error(refused, Unsupported, "ranks 0 and 2 share no link");
    pass(own, &cluster.ranks()[1])
}

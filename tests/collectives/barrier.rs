//! No stream passes a barrier before all have reached it.

use std::time::Duration;

use jumar::{Chip, ErrorKind, algorithm_names};

use crate::support::{assert_no_leak, cluster};

#[test]
fn a_barrier_holds_every_rank_until_the_last_has_called() {
    for algorithm in algorithm_names() {
        let cluster = cluster(Chip::Ascend950, 16, algorithm);
        // The first makes the links, which would hold the second up anyway.
        cluster.run(|rank| rank.comm.barrier(&rank.stream)).unwrap();
        let ranks = cluster.ranks();
        let early = || ranks.iter().filter(|rank| rank.id != 11);
        early().for_each(|rank| rank.comm.barrier(&rank.stream).unwrap());
        for rank in early() {
            let waited = rank.stream.synchronize_timeout(Duration::from_millis(1));
            assert_eq!(
                waited.unwrap_err().kind(),
                ErrorKind::Timeout,
                "{algorithm}"
            );
        }
        ranks[11].comm.barrier(&ranks[11].stream).unwrap();
        ranks
            .iter()
            .for_each(|rank| rank.stream.synchronize().unwrap());
        assert_eq!(ranks[0].comm.last_algorithm(), algorithm);
        assert_no_leak(cluster);
    }
}

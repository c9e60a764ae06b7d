//! Ranks that map the board beside ranks that cannot.

use std::thread;

use jumar::testing::machine_for;
use jumar::{Collective, Communicator, ErrorKind, Rendezvous, Stream};

use crate::relay::Relay;
use crate::support::{Job, Trial, empty_call};

/// Runs `work` on a thread for each rank, of which the odd ones cannot map the board. Gives how
/// many calls each asked the host about.
fn run(work: impl Fn(&Communicator, &Stream) + Sync) -> [usize; 4] {
    let (job, (_host, root_info)) = (Job::over("mapped"), Rendezvous::host().unwrap());
    let machine = machine_for(&job.topology).unwrap();
    let relays = [0, 1, 0, 3].map(|disguise| Relay::new(&root_info, disguise));
    let act = |rank: usize| {
        let (comm, stream) = job.join(
            &machine.npu(rank).unwrap(),
            &relays[rank].rendezvous(),
            rank,
        );
        work(&comm, &stream);
    };
    thread::scope(|scope| _ = [0, 1, 2, 3].map(|rank| scope.spawn(move || act(rank))));
    relays.each_ref().map(Relay::asks)
}

#[test]
fn only_ranks_that_cannot_map_the_board_ask_the_host_about_their_calls() {
    let asks = run(|comm, stream| {
        // The others run into the end of the board, and this rank frees each slot without a word.
        if comm.rank() == 0 {
            thread::sleep(std::time::Duration::from_millis(200));
        }
        (0..100).for_each(|_| empty_call(comm, stream).unwrap());
        let trial = Trial::new(comm, Collective::AllToAll, 3, false).unwrap();
        (0..50).for_each(|_| trial.run(comm, stream).unwrap());
    });
    // Joining is a call too.
    assert_eq!(asks, [1, 151, 1, 151]);
}

#[test]
fn a_mismatch_of_either_kind_of_rank_reaches_all() {
    for odd_one in [2, 3] {
        run(|comm, stream| {
            let count = 3 + usize::from(comm.rank() == odd_one);
            let trial = Trial::new(comm, Collective::AllReduce, count, false).unwrap();
            let error = trial.run(comm, stream).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch);
            assert!(
                error.to_string().contains(&format!("rank {odd_one} has 4")),
                "{error}"
            );
        });
    }
}

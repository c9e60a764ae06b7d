//! The vendor backend when a call fails or a rank dies. `JUMAR_KILLS` says how often a rank is killed
//! on each path, and `JUMAR_SEED` picks other moments.

use std::time::Duration;
use std::{env, fs, thread};

use rand::rngs::Xoshiro256PlusPlus as Dice;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::launched::{JUMAR, Machine, torchrun};
use crate::support::{exec, folder, run};

const MAX_CALLS: usize = 2000;
/// What the drop-in and `exec` say on a network path. The backend attaches even if it could not start
/// the service, since another may have. And a rank that fails shuts out the tasks of its peer.
const NETWORK_NOISE: &[&str] = &[
    "jumar: warning: RaInit refused (528001)",
    "jumar: warning: a task failed",
    "jumar: warning: queue pair 0 failed with remote access error",
    "jumar: warning: RaSendNormalWrlist refused (128103): queue pair 0 has failed",
    "error: the machine saw",
];

/// `also` starts the lines that may come beside the planted failure and the command's one error.
fn fail_each_call(machine: &str, options: &str, also: &[&str]) {
    let options = format!("bench all-reduce --backend vendor -e 64 -n 1 -w 0 {options}");
    for nth in 1..MAX_CALLS {
        let mut command = exec(machine);
        command.env("JUMAR_DROPIN_FAIL_CALL", nth.to_string());
        let outcome = run(command.arg(JUMAR).args(options.split(' ')));
        let is_news = |line: &&str| !also.iter().any(|start| line.starts_with(start));
        let lines: Vec<_> = outcome.stderr.lines().filter(is_news).collect();
        let is_planted = |line: &str| line.ends_with(&format!("FAIL_CALL={nth}"));
        match (outcome.status, &lines[..]) {
            (Some(0), []) => return assert!(nth > 20, "only {nth} calls were counted"),
            // jumar can do without the answers to some questions.
            (Some(0), [planted]) if is_planted(planted) => {}
            (Some(1 | 2), [planted, error])
                if is_planted(planted) && error.starts_with("error: ") => {}
            (status, _) => panic!("call {nth}: status {status:?}: {}", outcome.stderr),
        }
    }
    panic!("no run got past {MAX_CALLS} calls");
}

#[test]
fn any_call_may_fail_on_the_mapped_path() {
    fail_each_call("--chip 910b --ranks 2", "--buffers plain", &[]);
}

#[test]
fn any_call_may_fail_on_the_mapped_path_with_registered_buffers() {
    fail_each_call("--chip 910b --ranks 2", "--buffers registered", &[]);
}

#[test]
fn any_call_may_fail_over_ub() {
    fail_each_call("--ranks 2", "--transport ub", NETWORK_NOISE);
}

#[test]
fn any_call_may_fail_over_roce() {
    let server = |rank: u8| {
        let ip = format!("192.0.2.{}", rank + 1);
        let device = json!({"rank_id": rank.to_string(), "device_id": "0", "device_ip": ip});
        json!({"server_id": rank.to_string(), "device": [device]})
    };
    let table = json!({
        "status": "completed", "version": "1.0", "server_count": "2",
        "server_list": [server(0), server(1)],
    });
    let folder = folder();
    let path = folder.path().join("table.json");
    fs::write(&path, table.to_string()).unwrap();
    fail_each_call(
        &format!("--rank-table {}", path.display()),
        "--transport auto",
        NETWORK_NOISE,
    );
}

fn kill_ranks(machine: &str, transport: &str) {
    const RANKS: usize = 4;
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (kills, seed) = (setting("JUMAR_KILLS", 3), setting("JUMAR_SEED", 1));
    println!("JUMAR_KILLS={kills} JUMAR_SEED={seed}");
    let (machine, mut dice) = (Machine::start(machine), Dice::seed_from_u64(seed));
    for round in 0..kills {
        // Each size registers buffers of its own, so a death can come during set-up too.
        // A barrier, which is last, has only one size.
        let collectives = jumar::Collective::ALL;
        let collective = collectives[dice.random_range(..collectives.len() - 1)];
        let buffers = ["registered", "plain"][dice.random_range(..2_usize)];
        let options = format!(
            "{collective} --buffers {buffers} --transport {transport} -b 1K -e 1G -f 1.02 -n 3 -w 0"
        );
        let start = |rank| machine.bench(&torchrun(rank, RANKS, round), &options);
        let mut ranks: Vec<_> = (0..RANKS).map(start).collect();
        // Output shows that all have joined.
        if ranks[0].line().is_none() {
            panic!("{options}: {}", ranks.remove(0).finish().stderr);
        }
        thread::sleep(Duration::from_micros(dice.random_range(..100_000)));
        let victim = if round == 0 {
            0
        } else {
            dice.random_range(..RANKS)
        };
        println!("round {round}: rank {victim} of {options}");
        drop(ranks.remove(victim));
        for survivor in ranks {
            survivor
                .finish()
                .expect(1)
                .says(&format!("rank {victim} is gone"));
        }
    }
}

#[test]
fn survivors_name_a_killed_rank_on_the_mapped_path() {
    kill_ranks("--chip 910b --ranks 4", "mapped");
}

#[test]
fn survivors_name_a_killed_rank_over_ub() {
    kill_ranks("--ranks 4", "ub");
}

#[test]
fn survivors_name_a_killed_rank_over_roce() {
    kill_ranks("--rank-table tests/data/910b-two-servers.json", "auto");
}

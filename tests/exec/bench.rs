//! `jumar bench --backend vendor` on the drop-in.

use std::fs;
use std::net::TcpListener;

use jumar::Collective;
use jumar::topology::{Preset, Topology};
use serde_json::{Value, json};

use crate::launched::{JUMAR, Machine, Process, torchrun};
use crate::support::{Outcome, exec, folder, run};

const QUICK: &str = "-b 100 -e 300K -f 3000 -n 2 -w 0 --format json";
const TWO_910B_SERVERS: &str = "--rank-table tests/data/910b-two-servers.json";

/// Checks that a run was right, timed and silent.
#[track_caller]
fn results(outcome: Outcome, ranks: usize, callers: &str) -> Value {
    let outcome = outcome.expect(0);
    assert_eq!(outcome.stderr, "");
    let json: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let job = ["backend", "drop_in", "ranks", "callers"].map(|key| &json[key]);
    assert_eq!(json!(job), json!(["vendor", true, ranks, callers]));
    let rows = json["rows"].as_array().unwrap();
    assert_eq!(
        rows.len(),
        if json["collective"] == "barrier" {
            1
        } else {
            2
        }
    );
    for row in rows {
        assert_eq!(row["wrong"], 0);
        assert!(row["device_us"].as_f64().unwrap() > 0.0);
    }
    json
}

fn under_exec(machine: &str, launcher: &str, options: &str) -> Outcome {
    println!("exec {machine} -- {launcher} jumar bench {options}");
    let mut command = exec(machine);
    command.args(launcher.split_whitespace());
    command.args([JUMAR, "bench", "--backend", "vendor"]);
    run(command.args(options.split_whitespace()))
}

/// Each machine has ranks within a server and across servers.
fn all_collectives(machine: &str, ranks: usize, chip: &str) {
    for &collective in Collective::ALL {
        let host_reduced = collective.reduces().then_some("-d fp64 -o prod");
        // The others are staged in any case, or have no data.
        let can_be_direct = collective == collective.uniform()
            && !matches!(collective, Collective::SendRecv | Collective::Barrier);
        let plain = can_be_direct.then_some("--buffers plain");
        for variant in [""].into_iter().chain(plain).chain(host_reduced) {
            let options = format!("{collective} {variant} {QUICK}");
            let json = results(under_exec(machine, "", &options), ranks, "threads");
            assert_eq!(json["chip"], chip);
        }
    }
}

#[test]
fn all_collectives_are_right_on_the_910b() {
    all_collectives(TWO_910B_SERVERS, 4, "910b");
}

#[test]
fn all_collectives_are_right_on_the_910_93() {
    all_collectives("--rank-table tests/data/910-93-two-pods.json", 6, "910-93");
}

#[test]
fn all_collectives_are_right_on_the_950() {
    all_collectives("--ranks 9", 9, "950");
}

#[test]
fn full_servers_and_the_first_ranks_of_a_table_run() {
    for (machine, ranks) in [
        ("--chip 910b --ranks 16", 16),
        ("--chip 910-93 --ranks 20", 17),
        ("", 3),
    ] {
        let options = format!("all-reduce --ranks {ranks} {QUICK}");
        results(under_exec(machine, "", &options), ranks, "threads");
    }
}

#[test]
fn every_algorithm_does_without_the_reductions_that_a_path_lacks() {
    for (machine, ranks) in [(TWO_910B_SERVERS, 4), ("--ranks 3", 3)] {
        for algorithm in jumar::algorithm_names()
            .filter(|&name| ranks == 4 || !["hierarchical", "parallel"].contains(&name))
        {
            let options = format!("all-reduce --algorithm {algorithm} -o max --in-place {QUICK}");
            let json = results(under_exec(machine, "", &options), ranks, "threads");
            assert_eq!(json["rows"][0]["algorithm"], algorithm);
        }
    }
}

#[test]
fn the_table_says_whose_times_it_shows() {
    let table = under_exec("--ranks 2", "", "broadcast -e 1K -n 1 -w 0")
        .expect(0)
        .stdout;
    assert!(table.contains("jumar's drop-in, so both times are the mock's"));
    assert!(table.lines().any(|line| line.ends_with(" device")));
    let row = table.lines().find(|line| !line.starts_with('#')).unwrap();
    assert_eq!(row.split_whitespace().count(), 12);
}

#[test]
fn under_a_simulation_events_give_the_modelled_time() {
    let options = "broadcast -b 16M -e 16M --algorithm hub --format json";
    let outcome = under_exec("--chip 910b --ranks 2 --mode sim", "", options).expect(0);
    let json: Value = serde_json::from_str(&outcome.stdout).unwrap();
    // A 910B's link carries 18.3 GB/s, and the ranks need not start together.
    let each_us = json["rows"][0]["modelled_us"].as_f64().unwrap();
    assert!(
        (9.0..18.3).contains(&(f64::from(16 << 20) / each_us / 1e3)),
        "{json}"
    );

    for machine in ["--ranks 9", TWO_910B_SERVERS] {
        let machine = format!("{machine} --seed 5");
        let table = under_exec(&machine, "", "all-reduce -e 3K")
            .expect(0)
            .stdout;
        assert!(
            table.contains("random delays of seed 5") && table.contains("0 OK"),
            "{table}"
        );
    }
}

/// Checks a job's processes, of which only the first prints.
fn job_results(ranks: Vec<Process>) {
    let mut outcomes: Vec<_> = ranks.into_iter().map(Process::finish).collect();
    let count = outcomes.len();
    results(outcomes.remove(0), count, "processes");
    for outcome in outcomes.into_iter().map(|outcome| outcome.expect(0)) {
        assert_eq!(outcome.stdout + &outcome.stderr, "");
    }
}

#[test]
fn jobs_of_slurm_and_torchrun_share_a_host() {
    let machine = Machine::start(TWO_910B_SERVERS);
    let slurm = |rank: usize, step| {
        format!(
            "SLURM_PROCID={rank} SLURM_NTASKS=4 SLURM_LOCALID={} SLURM_STEP_NUM_NODES=2 \
             SLURM_JOB_ID=7 SLURM_STEP_ID={step} PMI_RANK={rank} PMI_SIZE=4",
            rank % 2
        )
    };
    let launchers: [&dyn Fn(usize) -> String; 5] = [
        &|rank| slurm(rank, 0),
        &|rank| slurm(rank, 1),
        &|rank| torchrun(rank, 4, 29500),
        &|rank| torchrun(rank, 4, 29501),
        &|rank| torchrun(rank, 4, 29502) + " " + &slurm(0, 2),
    ];
    let start = |(collective, launcher): (&Collective, &dyn Fn(usize) -> String)| {
        let rank = |rank| machine.bench(&launcher(rank), &format!("{collective} {QUICK}"));
        (0..4).map(rank).collect()
    };
    let jobs: Vec<_> = Collective::ALL
        .iter()
        .step_by(3)
        .zip(launchers)
        .map(start)
        .collect();
    jobs.into_iter().for_each(job_results);
    assert_eq!(machine.finish().expect(0).stderr, "");
}

#[test]
fn ranks_that_each_see_only_their_own_device_map_each_other() {
    let machine = Machine::start("--chip 910b --ranks 3");
    let rank = |rank| {
        let variables = format!(
            "{} LOCAL_RANK=0 ASCEND_RT_VISIBLE_DEVICES={rank}",
            torchrun(rank, 3, 1)
        );
        machine.bench(
            &variables,
            &format!("all-reduce --transport mapped {QUICK}"),
        )
    };
    job_results((0..3).map(rank).collect());
    assert_eq!(machine.finish().expect(0).stderr, "");
}

#[test]
fn ranks_meet_at_an_address_that_is_named() {
    let machine = Machine::start("--ranks 2");
    // No other test uses this loopback address, so the port stays free.
    let address = TcpListener::bind("127.0.0.77:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let start = |rank, job: &str| {
        let variables = format!(
            "{} JUMAR_BOOTSTRAP_ADDR={address} JUMAR_JOB_ID={job}",
            torchrun(rank, 2, 1)
        );
        machine.bench(&variables, &format!("all-reduce --transport ub {QUICK}"))
    };
    let first = start(0, "ours");
    let refusal = format!("rank 1 has another job than the host at {address}");
    start(1, "theirs").finish().expect(1).says(&refusal);
    job_results(vec![first, start(1, "ours")]);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn all_collectives_are_right_under_mpirun() {
    for mpirun in [
        "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
         --mca oob_tcp_if_include lo --host localhost",
        "mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1",
    ] {
        let runs = Collective::ALL
            .iter()
            .map(|collective| (TWO_910B_SERVERS, 4, collective.name()));
        let large = [
            ("--chip 910b --ranks 16", 16, "all-reduce"),
            ("--ranks 9", 9, "all-reduce"),
        ];
        for (machine, ranks, collective) in runs.chain(large) {
            let (launcher, options) = (
                format!("{mpirun} -n {ranks}"),
                format!("{collective} {QUICK}"),
            );
            results(under_exec(machine, &launcher, &options), ranks, "processes");
        }
    }
}

#[test]
fn one_server_of_the_910_family_is_discovered() {
    let (machine, options) = (
        Machine::start("--chip 910b --ranks 9"),
        format!("all-gather {QUICK}"),
    );
    let some = "JUMAR_RANK_TABLE= ASCEND_RT_VISIBLE_DEVICES=2,5,6";
    results(machine.bench(some, &options).finish(), 3, "threads");
    let rank = |rank| machine.bench(&format!("{some} {}", torchrun(rank, 2, 1)), &options);
    job_results(vec![rank(0), rank(1)]);
    let all = machine.bench("JUMAR_RANK_TABLE=", &options).finish();
    all.expect(2)
        .says("in several servers")
        .says("--rank-table");
    let listed = "JUMAR_RANK_TABLE= RANK_TABLE_FILE=tests/data/910b-two-servers.json";
    let listed = machine.bench(listed, &options).finish();
    listed.expect(2).says("puts rank 0 on device 4");
    assert_eq!(machine.finish().expect(0).stderr, "");
}

#[test]
fn a_950_server_is_discovered_from_the_drivers_files() {
    let (folder, files) = (
        folder(),
        Topology::preset(Preset::Ascend950, 4).unwrap().to_files(),
    );
    let [root_info, wiring] = ["root.json", "wiring.json"].map(|name| folder.path().join(name));
    let mut host: Value = serde_json::from_str(&files.rank_table).unwrap();
    host["topo_file_path"] = json!(wiring);
    let entries = host["rank_list"].as_array_mut().unwrap();
    entries.remove(0);
    for entry in entries {
        entry.as_object_mut().unwrap().remove("rank_id");
        entry["level_list"][0]["net_type"] = json!("MESH");
    }
    let machine = Machine::start("--ranks 4");
    let bench = |devices| {
        let variables = format!(
            "ASCEND_RT_VISIBLE_DEVICES={devices} JUMAR_ROOT_INFO_FILE={}",
            root_info.display()
        );
        machine
            .bench(&variables, &format!("all-reduce --transport ub {QUICK}"))
            .finish()
    };
    bench("1,3")
        .expect(2)
        .says("cannot be discovered")
        .says("root.json");
    fs::write(&root_info, host.to_string()).unwrap();
    fs::write(&wiring, files.topo_file.unwrap()).unwrap();
    results(bench("1,3"), 2, "threads");
    bench("0,1").expect(2).says("rank_list has no device_id 0");
}

#[test]
fn options_and_variables_that_do_not_fit_are_refused() {
    let (machine, launched) = (Machine::start("--ranks 2"), torchrun(0, 2, 1));
    let with = |more| format!("{launched} {more}");
    for (variables, options, words) in [
        ("", "--callers single", "expects threads or processes"),
        ("", "--callers processes", "start them with mpirun"),
        ("", "--topology 950", "give it to `jumar exec`"),
        ("", "--chip 910b", "the devices are of the 950"),
        ("", "--ranks 0", "expected 1 to 65536"),
        ("", "--ranks 3", "the job has 3 ranks, and this table 2"),
        (
            "ASCEND_RT_VISIBLE_DEVICES=0",
            "--ranks 2",
            "1 devices are visible",
        ),
        (
            &launched,
            "--callers threads",
            "torchrun has started a process",
        ),
        (&launched, "--ranks 1", "torchrun has started 2"),
        (&with("RANK=2"), "", "RANK is \"2\", expected 0 to 1"),
        (&with("LOCAL_RANK="), "", "LOCAL_RANK is not set"),
        (&with("MASTER_ADDR= MASTER_PORT="), "", "names no job"),
        (&with("JUMAR_BOOTSTRAP_PORT=0"), "", "expected 1 to 65535"),
        (
            &with("JUMAR_BOOTSTRAP_ADDR=127.0.0.1"),
            "",
            "expected IP:PORT",
        ),
        (
            &with("JUMAR_BOOTSTRAP_ADDR=127.0.0.1:0"),
            "",
            "a port from 1",
        ),
        (
            &with("LOCAL_WORLD_SIZE=1 JUMAR_RANK_TABLE="),
            "",
            "several hosts cannot be discovered",
        ),
    ] {
        let outcome = machine
            .bench(variables, &format!("all-reduce {options}"))
            .finish();
        let outcome = outcome.expect(2).says(words);
        assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("", 1));
    }
    let mut mock = std::process::Command::new(JUMAR);
    let outcome = run(mock.args(["bench", "all-to-all", "--ranks", "1024"]));
    outcome.expect(2).says("links every pair");
}

#[test]
fn the_communicator_runs_kernels_on_a_line_and_on_a_grid() {
    for options in ["all-to-all --in-place", "all-reduce --dims 2x2"] {
        let options = format!("{options} --engine ccu {QUICK}");
        let json = results(under_exec("--ranks 4", "", &options), 4, "threads");
        assert_eq!(json["rows"][1]["engine"], "ccu");
    }
}

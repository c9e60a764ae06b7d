//! `jumar bench --callers processes`, as a user runs it.

use std::fs;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};

use assert_cmd::cargo::cargo_bin_cmd;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::child::{PATIENCE, until};

#[track_caller]
fn bench(args: &str, status: i32) -> [String; 2] {
    let mut command = cargo_bin_cmd!("jumar");
    command.args(format!("bench --callers processes {args}").split_whitespace());
    let output = command
        .timeout(2 * PATIENCE)
        .assert()
        .code(status)
        .get_output()
        .clone();
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[track_caller]
fn assert_right(args: &str, rows: usize) {
    let [out, errors] = bench(&format!("{args} -n 2 -w 0 --format json"), 0);
    let json: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(
        (errors.as_str(), &json["callers"]),
        ("", &"processes".into())
    );
    let is_right = |row: &&Value| row["wrong"] == 0 && row["wall_us"].as_f64() > Some(0.0);
    assert_eq!(
        json["rows"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_right)
            .count(),
        rows,
        "{out}"
    );
}

#[test]
fn every_collective_is_right_with_either_kind_of_buffer() {
    use jumar::Collective::{self, AllToAllV, Barrier, SendRecv};
    for &collective in Collective::ALL {
        let is_batch = matches!(collective, AllToAllV | SendRecv);
        let place = if is_batch { "" } else { "--in-place" };
        for buffers in ["plain".into(), format!("registered {place}")] {
            assert_right(
                &format!("{collective} --ranks 3 -b 7 -e 2M -f 500 --buffers {buffers}"),
                if collective == Barrier { 1 } else { 3 },
            );
        }
    }
}

#[test]
fn timings_are_gathered_under_every_algorithm() {
    let machine = "--rank-table tests/data/910b-two-servers.json";
    let args = format!("all-reduce {machine} -e 1K --algorithm all");
    assert_right(&args, 1 + jumar::algorithm_names().count());
}

#[test]
fn every_rank_skips_the_same_algorithms_and_reads_the_modelled_clock() {
    let [out, notes] = bench(
        "all-to-all --ranks 3 -e 1K --algorithm all --seed 3 --format json",
        0,
    );
    assert_eq!(notes.matches("note: skipped rhd:").count(), 1, "{notes}");
    let json: Value = serde_json::from_str(&out).unwrap();
    let rows = json["rows"].as_array().unwrap();
    assert_eq!(
        rows.len() + notes.lines().count(),
        1 + jumar::algorithm_names().count()
    );
    assert!(
        rows.iter()
            .all(|row| row["modelled_us"].as_f64() > Some(0.0)),
        "{out}"
    );
}

#[test]
fn what_every_rank_refuses_is_said_once() {
    for (args, words) in [
        ("all-to-all --ranks 3 --algorithm rhd", "rhd cannot serve"),
        (
            "broadcast --ranks 3 --chip 910b --transport ub",
            "no ub transport",
        ),
        (
            "reduce --ranks 3 --algorithm ring --plot none/a.svg",
            "--plot none/a.svg",
        ),
        ("broadcast --ranks 513", "at most 512 ranks"),
    ] {
        let [out, errors] = bench(args, 2);
        assert!(
            out.is_empty() && errors.contains(words) && errors.lines().count() == 1,
            "{errors}"
        );
    }
}

/// The command, which is killed on drop.
struct Running(Child);

impl Running {
    fn start(iterations: u32, stdout: impl Into<Stdio>) -> Self {
        let args = format!("bench all-reduce --callers processes --ranks 3 -e 8 -n {iterations}");
        let mut command = Command::new(env!("CARGO_BIN_EXE_jumar"));
        command
            .args(args.split(' '))
            .stdout(stdout)
            .stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// Their pids by rank, once all have mapped the board.
    fn ranks(&self) -> Vec<i32> {
        let (parent, mut found) = (self.0.id().to_string(), Vec::new());
        let rank_of = |pid: i32| {
            let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
            let stat = read("stat")?;
            (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == parent).then_some(())?;
            read("maps")?.find("jumar-board")?;
            Some((
                read("environ")?
                    .split_once("{\"rank\":")?
                    .1
                    .chars()
                    .next()?,
                pid,
            ))
        };
        until("all ranks have joined", || {
            let names = fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .map(|entry| entry.file_name());
            found = names
                .filter_map(|name| rank_of(name.to_str()?.parse().ok()?))
                .collect();
            found.len() == 3
        });
        found.sort();
        found.into_iter().map(|(_, pid)| pid).collect()
    }

    fn end(mut self) -> (Option<i32>, String) {
        until("the command ends", || self.0.try_wait().unwrap().is_some());
        let mut errors = String::new();
        self.0
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut errors)
            .unwrap();
        (self.0.wait().unwrap().code(), errors)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One that has ended maps nothing, even while nobody has collected its status.
fn has_ended(pid: &i32) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("jumar"))
}

#[test]
fn a_rank_that_is_killed_is_named() {
    for victim in [0, 2] {
        let command = Running::start(1_000_000_000, Stdio::null());
        let ranks = command.ranks();
        kill(Pid::from_raw(ranks[victim]), Signal::SIGKILL).unwrap();
        let (status, errors) = command.end();
        assert_eq!((status, errors.lines().count()), (Some(1), 1), "{errors}");
        assert!(
            errors.starts_with(&format!("error: rank {victim} has died")),
            "{errors}"
        );
        assert!(ranks.iter().all(has_ended));
    }
}

#[test]
fn ranks_end_with_the_command_and_share_no_memory_that_has_a_name() {
    let command = Running::start(1_000_000_000, Stdio::null());
    let ranks = command.ranks();
    let maps = fs::read_to_string(format!("/proc/{}/maps", ranks[1])).unwrap();
    for shared in maps.lines().filter(|line| line.contains(" rw-s ")) {
        assert!(shared.contains("/memfd:jumar-"), "{shared}");
    }
    drop(command);
    until("the ranks have ended", || ranks.iter().all(has_ended));
}

#[test]
fn a_closed_output_ends_the_run_quietly() {
    let (_, writer) = io::pipe().unwrap();
    assert_eq!(Running::start(1, writer).end(), (Some(0), String::new()));
}

//! Exit statuses, signals, the environment and the cache.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{HOME, Outcome, PATIENCE, Program, exec, folder, run};

fn shell(machine: &str, script: &str) -> Outcome {
    run(exec(machine).args(["sh", "-c", script]))
}

fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(5));
    }
}

/// Starts a program that prints its pid once it is ready.
fn start(command: &mut Command) -> (Child, String) {
    let (mut child, mut pid) = (
        command.stdout(Stdio::piped()).spawn().unwrap(),
        String::new(),
    );
    BufReader::new(child.stdout.take().unwrap())
        .read_line(&mut pid)
        .unwrap();
    assert!(pid.trim_end().parse::<u32>().is_ok());
    (child, pid.trim_end().into())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    paths
}

#[test]
fn the_status_is_the_programs() {
    let quiet = shell("", "echo out").expect(0);
    assert_eq!((&*quiet.stdout, &*quiet.stderr), ("out\n", ""));
    shell("", "exit 37").expect(37);
    shell("", "kill -KILL $$").expect(128 + 9);
    let program = Program::named("rules");
    shell("", &format!("'{}' fault; exit 5", program.path().display()))
        .expect(5)
        .says("the machine saw a fault");
}

#[test]
fn bad_usage_is_status_2() {
    run(&mut exec("")).expect(2).says("PROGRAM");
    run(exec("").arg("./no-such-program"))
        .expect(2)
        .says("cannot run \"./no-such-program\"");
    shell("--ranks 0", "echo ran").expect(2).says("--ranks");
    shell("--rank-table tests/data/950-two-servers.json", "echo ran")
        .expect(2)
        .says("--topo-file");
}

#[test]
fn the_environment_describes_the_machine() {
    let path = run(exec("")
        .args(["printenv", "LD_LIBRARY_PATH"])
        .env("LD_LIBRARY_PATH", "/own"));
    assert_eq!(path.stdout, format!("{}/lib64:/own\n", HOME.display()));
    let topo = concat!(
        "'",
        env!("CARGO_BIN_EXE_jumar"),
        "' topo --rank-table $JUMAR_RANK_TABLE"
    );
    let wired = shell(
        "--ranks 20",
        &format!("{topo} --topo-file $JUMAR_TOPO_FILE"),
    )
    .expect(0);
    assert!(
        wired
            .stdout
            .starts_with("Ascend 950: 20 ranks in 3 servers"),
        "{}",
        wired.stdout
    );
    let plain = shell(
        "--chip 910b --ranks 9",
        &format!("test -z \"$JUMAR_TOPO_FILE\" && {topo}"),
    )
    .expect(0);
    assert!(
        plain.stdout.contains("9 ranks in 2 servers"),
        "{}",
        plain.stdout
    );
}

#[test]
fn signals_reach_the_program() {
    let program = Program::named("rules");
    for signal in [Signal::SIGTERM, Signal::SIGUSR1] {
        let (mut child, _) = start(program.on("", "hang").stderr(Stdio::null()));
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(
            until(|| child.try_wait().unwrap()).code(),
            Some(128 + signal as i32)
        );
    }
}

#[test]
fn sigkill_leaves_no_process_no_memory_and_no_file_but_the_cache() {
    let (program, home) = (Program::named("rules"), folder());
    let mut command = program.on("", "hang");
    command
        .env_remove("JUMAR_CACHE_DIR")
        .env_remove("XDG_CACHE_HOME");
    let (mut child, pid) = start(
        command
            .env("HOME", home.path())
            .env("TMPDIR", home.path())
            .current_dir(home.path()),
    );
    // Memory without a name goes with its last user.
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let shared: Vec<_> = maps
        .lines()
        .filter(|line| line.contains(" rw-s "))
        .collect();
    assert!(
        !shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")),
        "{maps}"
    );

    child.kill().unwrap();
    child.wait().unwrap();
    until(|| {
        fs::read(format!("/proc/{pid}/maps"))
            .unwrap_or_default()
            .is_empty()
            .then_some(())
    });
    assert_eq!(entries(home.path()), [home.path().join(".cache")]);
    let [kept] = &entries(&home.path().join(".cache/jumar"))[..] else {
        panic!("not one folder")
    };
    let folders = ["compiler", "include", "lib64", "opp", "runtime"];
    assert_eq!(entries(kept), folders.map(|name| kept.join(name)));
}

#[test]
fn the_cache_is_reused_repaired_and_cleared_of_other_builds() {
    let cache = folder();
    fs::set_permissions(cache.path(), Permissions::from_mode(0o700)).unwrap();
    let home = || {
        run(exec("")
            .args(["printenv", "ASCEND_HOME_PATH"])
            .env("JUMAR_CACHE_DIR", cache.path()))
    };
    let racing = thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(home))
            .map(|run| run.join().unwrap())
    });
    let path = PathBuf::from(racing.map(|outcome| outcome.expect(0).stdout)[0].trim_end());
    let inode = |name: &str| fs::metadata(path.join("lib64").join(name)).unwrap().ino();
    let first = inode("libacl_rt.so");

    let [old, busy, foreign] = [
        "dropin-0000000000000000",
        "dropin-0000000000000001",
        "notes",
    ]
    .map(|name| cache.path().join(name));
    [&old, &busy, &foreign]
        .into_iter()
        .for_each(|folder| fs::create_dir(folder).unwrap());
    let in_use = fs::File::open(&busy).unwrap();
    in_use.lock_shared().unwrap();
    fs::write(path.join("include/acl/acl.h"), "damaged").unwrap();
    fs::remove_file(path.join("lib64/libra.so")).unwrap();
    home().expect(0);
    assert_eq!(
        ["libascendcl.so", "libruntime.so", "libra.so"].map(inode),
        [first; 3]
    );
    assert_eq!(
        fs::read(path.join("include/acl/acl.h")).unwrap(),
        fs::read("dropin/include/acl/acl.h").unwrap()
    );
    assert_eq!(entries(cache.path()), [busy, path, foreign]);

    fs::set_permissions(cache.path(), Permissions::from_mode(0o777)).unwrap();
    home()
        .expect(2)
        .says("other users can write to it")
        .says("JUMAR_CACHE_DIR");
}

#[test]
fn a_folder_of_real_libraries_is_hidden_from_the_program() {
    let mut command = exec("");
    command.env("JUMAR_ASCEND_LIB_DIR", "/opt/cann/lib64");
    let script = "echo ${JUMAR_ASCEND_LIB_DIR-unset}";
    assert_eq!(
        run(command.args(["sh", "-c", script])).expect(0).stdout,
        "unset\n"
    );
}

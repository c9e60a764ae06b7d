//! Building C programs, and running them under `jumar exec`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::tables;

pub const PATIENCE: Duration = Duration::from_secs(300);

/// What `ASCEND_HOME_PATH` names.
pub static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let shown = run(exec("").args(["printenv", "ASCEND_HOME_PATH"])).expect(0);
    shown.stdout.trim_end().into()
});

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// An executable in a folder of its own.
pub struct Program(TempDir);

/// Where programs may run from, which the system's temporary folder need not allow.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// `jumar exec` with these options, ready for the program.
pub fn exec(options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jumar"));
    command
        .arg("exec")
        .args(options.split_whitespace())
        .arg("--");
    command.env(
        "JUMAR_CACHE_DIR",
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("exec-cache"),
    );
    command
        .env_remove("ASCEND_RT_VISIBLE_DEVICES")
        .env_remove("JUMAR_MACHINE");
    command
}

pub fn run(command: &mut Command) -> Outcome {
    let command = std::mem::replace(command, Command::new(""));
    let Output {
        status,
        stdout,
        stderr,
    } = assert_cmd::Command::from_std(command)
        .timeout(PATIENCE)
        .output()
        .unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome {
        status: status.code(),
        stdout,
        stderr,
    }
}

const UNDER_EXEC: &str = "JUMAR_TEST_UNDER_EXEC";

pub fn is_under_exec() -> bool {
    env::var_os(UNDER_EXEC).is_some()
}

/// Runs this test again under `exec`, where it must pass.
pub fn again_under_exec(machine: &str, variables: &[(&str, &str)]) -> Outcome {
    let (mut command, test) = (exec(machine), thread::current());
    command.env(UNDER_EXEC, "1").envs(variables.iter().copied());
    command.arg(env::current_exe().unwrap());
    let outcome = run(command.args(["--exact", test.name().unwrap()]));
    let Outcome { stdout, stderr, .. } = &outcome;
    assert!(stdout.contains("1 passed"), "{stdout}{stderr}");
    outcome
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words),
            "no {words:?} in: {}",
            self.stderr
        );
        self
    }

    /// Success, with nothing leaked.
    #[track_caller]
    pub fn expect_clean(self) -> Self {
        let outcome = self.expect(0);
        assert!(!outcome.stderr.contains("leaked"), "{}", outcome.stderr);
        outcome
    }
}

impl Program {
    /// A program of `tests/c`.
    pub fn named(name: &str) -> Self {
        Self::of(&format!("#include \"{name}.c\"\n"))
    }

    /// A program that sees the tables, and not jumar's headers.
    pub fn of(source: &str) -> Self {
        Self::build("cc", &["-Itests/c"], source).unwrap_or_else(|errors| panic!("{errors}"))
    }

    pub fn build(compiler: &str, flags: &[&str], source: &str) -> Result<Self, String> {
        let program = Self(folder());
        let (folder, mut command) = (program.0.path(), Command::new(compiler));
        fs::write(folder.join("tables.h"), tables::header()).unwrap();
        fs::write(folder.join("main.c"), source).unwrap();
        command
            .args(["-Wall", "-Werror", "-pthread"])
            .args(flags)
            .arg("-I")
            .arg(folder);
        command
            .arg(folder.join("main.c"))
            .arg("-o")
            .arg(program.path());
        command.arg("-L").arg(HOME.join("lib64"));
        let outcome = run(command.args(["-Wl,--no-as-needed", "-lacl_rt", "-lruntime", "-lra"]));
        (outcome.status == Some(0))
            .then_some(program)
            .ok_or(outcome.stderr)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("main")
    }

    pub fn on(&self, machine: &str, arguments: &str) -> Command {
        let mut command = exec(machine);
        command.arg(self.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, machine: &str, arguments: &str) -> Outcome {
        run(&mut self.on(machine, arguments))
    }
}

//! A machine that `jumar exec` keeps, on which a test plays the launcher.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Outcome, PATIENCE, exec};

pub const JUMAR: &str = env!("CARGO_BIN_EXE_jumar");
const SHARED: &str =
    "LD_LIBRARY_PATH ASCEND_HOME_PATH JUMAR_MACHINE JUMAR_RANK_TABLE JUMAR_TOPO_FILE";

pub struct Machine {
    keeper: Process,
    variables: Vec<(String, String)>,
}

/// It is killed on drop.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Machine {
    pub fn start(options: &str) -> Self {
        let script = format!("for name in {SHARED}; do echo $name=$(printenv $name); done; cat");
        let keeper = Process::start(exec(options).args(["sh", "-c", &script]));
        let variables = SHARED.split(' ').map(|_| {
            let line = keeper.line().expect("exec has ended");
            let (name, value) = line.split_once('=').unwrap();
            (name.to_owned(), value.to_owned())
        });
        Self {
            variables: variables.collect(),
            keeper,
        }
    }

    /// Starts `jumar bench` with no variables but the machine's and these `NAME=VALUE` words.
    pub fn bench(&self, variables: &str, options: &str) -> Process {
        let own = variables.split_whitespace();
        let mut command = Command::new(JUMAR);
        command.env_clear().envs(self.variables.clone());
        command.envs(own.map(|word| word.split_once('=').unwrap()));
        command.args(["bench", "--backend", "vendor"]);
        Process::start(command.args(options.split_whitespace()))
    }

    /// What `exec` says at the end.
    pub fn finish(self) -> Outcome {
        self.keeper.finish()
    }
}

impl Process {
    fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (out, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        let read = BufReader::new(out).lines();
        thread::spawn(move || {
            read.map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Self { child, lines }
    }

    /// The next line of its output, or `None` at the end.
    pub fn line(&self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("no output within {PATIENCE:?}"),
            line => line.ok(),
        }
    }

    /// Waits for less long than a rank waits for another, so no timeout comes to a test's aid.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(started.elapsed() < PATIENCE / 2, "the process does not end");
            thread::sleep(Duration::from_millis(2));
        }
        let (mut errors, mut stderr) = (self.child.stderr.take().unwrap(), String::new());
        errors.read_to_string(&mut stderr).unwrap();
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: std::iter::from_fn(|| Some(self.line()? + "\n")).collect(),
            stderr,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What torchrun gives a rank. The port only names the job: nothing dials it.
pub fn torchrun(rank: usize, ranks: usize, port: u64) -> String {
    format!(
        "RANK={rank} WORLD_SIZE={ranks} LOCAL_RANK={rank} MASTER_ADDR=127.0.0.1 MASTER_PORT={port}"
    )
}

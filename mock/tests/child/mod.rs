//! Tests that take more than one process.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, iter, thread};

/// Far longer than anything takes, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
const PART_VARIABLE: &str = "JUMAR_TEST_PART";

/// This program again, running one test in the part of a child. It is killed on drop.
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// The child runs the calling test, in which [`part`] gives `part`.
    pub fn start(part: &str) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--nocapture",
                "--include-ignored",
            ])
            .env(PART_VARIABLE, part)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (stderr, (sender, lines)) = (process.stderr.take().unwrap(), mpsc::channel());
        let mut said = BufReader::new(stderr).lines().map_while(Result::ok);
        thread::spawn(move || said.try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The rest of its next line, which must start with `word`.
    #[track_caller]
    pub fn expect(&self, word: &str) -> String {
        let line = self.lines.recv_timeout(PATIENCE);
        let Some(rest) = line.as_ref().ok().and_then(|line| line.strip_prefix(word)) else {
            let more = iter::from_fn(|| self.lines.recv_timeout(Duration::from_secs(1)).ok());
            panic!(
                "expected {word:?}, got {line:?}, then {:#?}",
                more.collect::<Vec<_>>()
            );
        };
        rest.trim().into()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
    }

    /// Ends its input, after which it must pass.
    #[track_caller]
    pub fn finish(mut self) {
        self.process.stdin = None;
        assert_eq!(
            self.lines.recv_timeout(PATIENCE),
            Err(RecvTimeoutError::Disconnected)
        );
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `None` unless this process is a [`Child`].
pub fn part() -> Option<String> {
    env::var(PART_VARIABLE).ok()
}

/// A child's next line from its parent.
pub fn order() -> Option<String> {
    io::stdin().lines().next().map(Result::unwrap)
}

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

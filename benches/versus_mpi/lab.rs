//! What all parts share: the programs that are built for them, and the list of failures.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Error, Result, ensure};
use tempfile::TempDir;

use crate::launch::{self, Outcome};
use crate::options::Options;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");
const BUILD_TIMEOUT_S: u32 = 120;

/// What has failed, by cause.
pub type Failures = BTreeMap<String, Vec<String>>;

pub struct Lab<'a> {
    pub options: &'a Options,
    jumar: PathBuf,
    folder: TempDir,
    built: RefCell<HashMap<String, Result<PathBuf, String>>>,
    failures: RefCell<Failures>,
}

impl<'a> Lab<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let jumar = options.jumar.canonicalize();
        Ok(Self {
            options,
            jumar: jumar.with_context(|| format!("--jumar {}", options.jumar.display()))?,
            folder: TempDir::with_prefix("jumar-peers-")?,
            built: RefCell::default(),
            failures: RefCell::default(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn jumar(&self, words: &str) -> Command {
        launch::command(&self.jumar, words)
    }

    pub fn run(&self, command: Result<Command>) -> Outcome {
        launch::run(command, self.options.timeout)
    }

    /// Compiles `source` into `name`, once. The libraries come last, as linkers need.
    pub fn build(
        &self,
        name: &str,
        source: &str,
        mut compiler: Command,
        libraries: &str,
    ) -> Result<PathBuf> {
        let compile = || {
            need("gcc", &["cc"])?;
            let program = self.folder().join(name);
            compiler.arg(Path::new(SOURCES).join(source));
            compiler.args(["-O2", "-o"]).arg(&program);
            compiler.args(libraries.split_whitespace());
            let cost = launch::run(Ok(compiler), BUILD_TIMEOUT_S).cost;
            cost.with_context(|| format!("cannot build {source}"))?;
            Ok(program)
        };
        let mut built = self.built.borrow_mut();
        let result = (built.entry(name.into()))
            .or_insert_with(|| compile().map_err(|error: Error| format!("{error:#}")));
        result.clone().map_err(Error::msg)
    }

    pub fn fail(&self, what: String, error: &Error) {
        eprintln!("failed: {what}: {error:#}");
        let mut failures = self.failures.borrow_mut();
        failures.entry(format!("{error:#}")).or_default().push(what);
    }

    pub fn failures(&self) -> Failures {
        self.failures.borrow().clone()
    }
}

pub fn need(packages: &str, programs: &[&str]) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    for program in programs {
        ensure!(
            env::split_paths(&path).any(|folder| folder.join(program).is_file()),
            "{program} is not installed; on Debian or Ubuntu: apt-get install {packages}"
        );
    }
    Ok(())
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

//! Builds the drop-in library with a nested cargo, for the command to carry: `cargo install`
//! installs nothing but executables.

use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Set to anything but 0, it leaves the library out, and `jumar exec` then says so.
const SKIP: &str = "JUMAR_SKIP_DROPIN";
const SOURCES: &[&str] = &[
    "Cargo.toml",
    "Cargo.lock",
    "dropin",
    "firmware-tables/src",
    "hal/src",
    "mock/src",
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // The drop-in depends on this package without that feature, which ends the recursion.
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-env-changed={SKIP}");
    let (root, out) = (path_in("CARGO_MANIFEST_DIR")?, path_in("OUT_DIR")?);
    let is_skipped = env::var_os(SKIP).is_some_and(|value| !value.is_empty() && value != "0");
    let mut files = Vec::new();
    if !is_skipped && root.join("dropin/Cargo.toml").exists() {
        let library_sources = entries(&root.join("src"))?
            .into_iter()
            .filter(|path| !path.ends_with("cli"));
        for path in SOURCES
            .iter()
            .map(|name| root.join(name))
            .chain(library_sources)
        {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        files.push(("lib64/libjumar_dropin.so".into(), build_library(&out)?));
        for folder in entries(&root.join("dropin/include"))? {
            for header in entries(&folder)? {
                files.push((header.strip_prefix(root.join("dropin"))?.to_owned(), header));
            }
        }
    }
    Ok(fs::write(out.join("dropin.rs"), embedding(&files)?)?)
}

fn path_in(variable: &str) -> Result<PathBuf> {
    Ok(env::var_os(variable)
        .ok_or(format!("{variable} is not set"))?
        .into())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn build_library(out: &Path) -> Result<PathBuf> {
    let (target, nested) = (env::var("TARGET")?, out.join("nested"));
    let is_release = env::var("PROFILE")? == "release";
    let mut cargo = Command::new(path_in("CARGO")?);
    cargo.args([
        "build",
        "--locked",
        "--package",
        "jumar-dropin",
        "--target",
        &target,
    ]);
    cargo
        .args(is_release.then_some("--release"))
        .arg("--target-dir")
        .arg(&nested);
    // A shared build directory would be locked by the outer cargo.
    cargo.env("CARGO_BUILD_BUILD_DIR", &nested);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
    // A panic must stop at the library's edge.
    cargo
        .env("CARGO_PROFILE_DEV_PANIC", "unwind")
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind");
    cargo
        .env_remove("CARGO_FEATURE_CLI")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.stdout(std::io::stderr()).status()?.success() {
        return Err(format!("the drop-in library did not build; {SKIP}=1 leaves it out").into());
    }
    let profile = if is_release { "release" } else { "debug" };
    Ok(nested.join(target).join(profile).join("libjumar_dropin.so"))
}

/// Rust code that holds each file under its name in the folder that `jumar exec` provides.
fn embedding(files: &[(PathBuf, PathBuf)]) -> Result<String> {
    let (mut list, mut hasher) = (String::new(), DefaultHasher::new());
    for (name, source) in files {
        (name, fs::read(source)?).hash(&mut hasher);
        writeln!(list, "    ({name:?}, include_bytes!({source:?})),")?;
    }
    Ok(format!(
        "static FILES: &[(&str, &[u8])] = &[\n{list}];\nconst DIGEST: &str = \"{:016x}\";\n",
        hasher.finish()
    ))
}

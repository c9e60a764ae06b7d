//! The folder that stands in for the vendor's toolkit, kept between runs.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

// `FILES` and their `DIGEST`.
include!(concat!(env!("OUT_DIR"), "/dropin.rs"));

const OVERRIDE: &str = "JUMAR_CACHE_DIR";
const PREFIX: &str = "dropin-";
const LIBRARY: &str = "libjumar_dropin.so";
/// They must be links: the loader would give each copy a state of its own.
const VENDOR_NAMES: &[&str] = &[
    "libacl_rt.so",
    "libascendcl.so",
    "libruntime.so",
    "libra.so",
    "libhccl.so",
    "libhcomm.so",
    "libmsprofiler.so",
    "libopapi.so",
    "libacl_op_compiler.so",
    "libacl_tdt_channel.so",
    "libge_runner.so",
    "libgraph.so",
];
/// `torch_npu` does not load without them.
const EMPTY_FOLDERS: &[&str] = &["compiler", "opp", "runtime"];
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A complete folder, which no other run removes while this lives.
pub struct Home {
    path: PathBuf,
    _in_use: File,
}

impl Home {
    pub fn provide() -> Result<Self> {
        check_carried()?;
        let root = std::path::absolute(cache_root())?;
        let hint = || {
            format!(
                "cannot use the cache {} ({OVERRIDE} can name another)",
                root.display()
            )
        };
        Self::provide_in(&root).with_context(hint)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn provide_in(root: &Path) -> Result<Self> {
        let splits_paths = |byte: &u8| b":;".contains(byte);
        if root.as_os_str().as_encoded_bytes().iter().any(splits_paths) {
            bail!("a library path cannot hold ':' or ';'");
        }
        make_folder(root)?;
        check_private(root)?;
        let _installing = lock(root, File::try_lock)?;
        let path = root.join(format!("{PREFIX}{DIGEST}"));
        unpack(&path)?;
        let _in_use = lock(&path, File::try_lock_shared)?;
        remove_unused(root)?;
        Ok(Self { path, _in_use })
    }
}

/// Writes the same folder where the user wants it, which may hold an earlier copy.
pub fn write_toolkit(path: &Path) -> Result<()> {
    check_carried()?;
    let write = || {
        fs::create_dir_all(path)?;
        // It might be the vendor's own toolkit.
        ensure!(
            fs::read_dir(path)?.next().is_none() || path.join("lib64").join(LIBRARY).exists(),
            "it is neither empty nor an earlier copy"
        );
        for (name, _) in FILES {
            // Unlike the cache, these folders are not private.
            fs::create_dir_all(path.join(name).parent().unwrap_or(path))?;
        }
        unpack(path)
    };
    write().with_context(|| format!("cannot write the toolkit to {}", path.display()))
}

fn check_carried() -> Result<()> {
    ensure!(
        !FILES.is_empty(),
        "this jumar was built without the drop-in library; build it from the whole repository, \
             with JUMAR_SKIP_DROPIN unset"
    );
    Ok(())
}

fn unpack(path: &Path) -> Result<()> {
    // A run that is killed leaves at most this file half written, and the next reuses it.
    let partial = path.join("partial");
    for (name, bytes) in FILES {
        let file = path.join(name);
        if fs::read(&file).ok().as_deref() != Some(bytes) {
            make_folder(file.parent().unwrap_or(path))?;
            fs::write(&partial, bytes)?;
            fs::rename(&partial, file)?;
        }
    }
    for name in EMPTY_FOLDERS {
        fs::create_dir_all(path.join(name))?;
    }
    for link in VENDOR_NAMES
        .iter()
        .map(|name| path.join("lib64").join(name))
    {
        if fs::read_link(&link).ok() != Some(LIBRARY.into()) {
            let _ = fs::remove_file(&link);
            symlink(LIBRARY, link)?;
        }
    }
    Ok(())
}

/// The user's cache if it can be made, else a folder among the temporary files.
fn cache_root() -> PathBuf {
    let named = |variable| {
        env::var_os(variable)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    named(OVERRIDE).unwrap_or_else(|| {
        let caches = named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
        let own = caches.map(|caches| caches.join("jumar"));
        own.filter(|own| make_folder(own).is_ok())
            .unwrap_or_else(|| env::temp_dir().join(format!("jumar-{}", geteuid())))
    })
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Programs run the code that lies here, so nobody else may be able to change it.
fn check_private(root: &Path) -> Result<()> {
    let (found, user) = (fs::symlink_metadata(root)?, geteuid().as_raw());
    ensure!(found.is_dir(), "it is a link, not a folder");
    ensure!(
        found.uid() == user,
        "it belongs to user {}, not to {user}",
        found.uid()
    );
    ensure!(found.mode() & 0o022 == 0, "other users can write to it");
    ensure!(
        !statvfs(root)?.flags().contains(FsFlags::ST_NOEXEC),
        "it is mounted noexec"
    );
    Ok(())
}

fn lock(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
    let (file, started) = (File::open(path)?, Instant::now());
    loop {
        match try_lock(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock it"),
            Err(TryLockError::WouldBlock) => {
                ensure!(
                    started.elapsed() < LOCK_TIMEOUT,
                    "another process has held it for {LOCK_TIMEOUT:?}"
                );
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
}

/// Removes the folders of other builds that nothing is running from.
fn remove_unused(root: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let digest = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX))
            .unwrap_or_default();
        let is_ours = digest.len() == DIGEST.len() && u64::from_str_radix(digest, 16).is_ok();
        if is_ours && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            // It does no harm by staying.
            let _ = fs::remove_dir_all(path);
        }
    }
    Ok(())
}

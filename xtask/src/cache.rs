//! The cache outside the checkout, safe against interruption and concurrent runs.
//!
//! Beside each entry lies a stamp file, which is both its lock and its proof of completion: it is
//! emptied before work starts, and gets the entry's recipe once the work has succeeded. Entries are
//! made in place, not renamed into it, since conda prefixes and CMake trees record their own path.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result};

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn from_env() -> Result<Self> {
        let root = choose_root(setting, env::home_dir())
            .context("there is no home folder for the cache; set GGML_RS_CACHE")?;
        Ok(Self { root: path::absolute(root)? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the path of a file or folder, first making it unless it was completed from the same
    /// recipe. `make` gets that path, where nothing exists yet, and an empty folder to work in.
    pub fn entry(
        &self,
        name: &str,
        recipe: &str,
        make: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.root.join(name);
        let stamp = self.stamp(name);
        let proof = format!("{recipe}\n");
        let _lock = self.lock(name)?;
        if path.exists() && fs::read(&stamp)? == proof.as_bytes() {
            return Ok(path);
        }

        eprintln!("==> Setting up {}", path.display());
        fs::write(&stamp, "")?;
        let work = self.root.join(format!("{name}.work"));
        remove(&path)?;
        remove(&work)?;
        fs::create_dir(&work)?;
        make(&path, &work).with_context(|| format!("setting up {}", path.display()))?;
        remove(&work)?;
        fs::write(&stamp, proof)?;
        Ok(path)
    }

    /// Keeps other runs away from an entry until the result is dropped.
    pub fn lock(&self, name: &str) -> Result<File> {
        lock(&self.stamp(name)).context("the cache is unusable; GGML_RS_CACHE chooses another")
    }

    fn stamp(&self, name: &str) -> PathBuf {
        self.root.join(format!("{name}.stamp"))
    }
}

/// An environment variable's value, unless it is unset or blank.
pub fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.to_string_lossy().trim().is_empty())
}

fn choose_root(
    setting: impl Fn(&str) -> Option<OsString>,
    home: Option<PathBuf>,
) -> Option<PathBuf> {
    setting("GGML_RS_CACHE")
        .map(PathBuf::from)
        .or_else(|| setting("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("ggml-rs")))
        .or_else(|| home.map(|home| home.join(".cache/ggml-rs")))
}

/// Takes an exclusive lock on a file, creating it if need be. The lock ends with the process.
pub fn lock(path: &Path) -> Result<File> {
    let folder = path.parent().context("a lock file needs a folder")?;
    fs::create_dir_all(folder).with_context(|| format!("creating {}", folder.display()))?;
    let file = File::options().create(true).append(true).open(path);
    let file = file.with_context(|| format!("opening {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("==> Waiting for another run, which holds {}", path.display());
            file.lock()?;
        }
        result => result.with_context(|| format!("locking {}", path.display()))?,
    }
    Ok(file)
}

fn remove(path: &Path) -> Result<()> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("removing {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use anyhow::bail;
    use tempfile::TempDir;

    use super::*;

    fn empty_cache() -> (TempDir, Cache) {
        let folder = TempDir::new().unwrap();
        let cache = Cache { root: folder.path().join("a cache") };
        (folder, cache)
    }

    /// Asks for a file entry that would be made with `text`, and returns what the entry holds.
    fn read(cache: &Cache, recipe: &str, text: &str) -> String {
        let path = cache.entry("group/file", recipe, |path, _| Ok(fs::write(path, text)?));
        fs::read_to_string(path.unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_per_recipe() {
        let (_folder, cache) = empty_cache();
        assert_eq!(read(&cache, "v1", "first"), "first");
        assert_eq!(read(&cache, "v1", "second"), "first");
        assert_eq!(read(&cache, "v2", "third"), "third");
    }

    #[test]
    fn a_deleted_entry_is_made_again() {
        let (_folder, cache) = empty_cache();
        read(&cache, "v1", "first");
        fs::remove_file(cache.root.join("group/file")).unwrap();
        assert_eq!(read(&cache, "v1", "second"), "second");
    }

    #[test]
    fn an_interrupted_entry_is_cleared_and_made_again() {
        let (_folder, cache) = empty_cache();
        read(&cache, "v1", "first");
        let failed = cache.entry("group/file", "v2", |path, work| {
            fs::create_dir(path)?;
            fs::write(path.join("half"), "")?;
            fs::write(work.join("download"), "")?;
            bail!("interrupted")
        });
        assert!(failed.is_err());

        // Not even the recipe that was once complete may accept the remains.
        let remade = cache.entry("group/file", "v1", |path, work| {
            assert!(!path.exists());
            assert_eq!(fs::read_dir(work)?.count(), 0);
            Ok(fs::write(path, "whole")?)
        });
        assert_eq!(fs::read_to_string(remade.unwrap()).unwrap(), "whole");
        assert!(!cache.root.join("group/file.work").exists());
    }

    #[test]
    fn concurrent_runs_share_one_whole_entry() {
        let (_folder, cache) = empty_cache();
        let (made, start) = (AtomicUsize::new(0), Barrier::new(4));
        let run = || {
            start.wait();
            let path = cache.entry("file", "v1", |path, _| {
                made.fetch_add(1, Ordering::Relaxed);
                fs::write(path, "half")?;
                thread::sleep(Duration::from_millis(50));
                Ok(fs::write(path, "whole")?)
            });
            assert_eq!(fs::read_to_string(path.unwrap()).unwrap(), "whole");
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(run);
            }
        });
        assert_eq!(made.into_inner(), 1);
    }

    #[test]
    fn the_root_follows_the_settings_in_order() {
        let root = |set: &[&str]| {
            let setting = |name: &str| set.contains(&name).then(|| format!("/{name}").into());
            choose_root(setting, Some("/home".into())).unwrap()
        };
        assert_eq!(root(&["XDG_CACHE_HOME", "GGML_RS_CACHE"]), Path::new("/GGML_RS_CACHE"));
        assert_eq!(root(&["XDG_CACHE_HOME"]), Path::new("/XDG_CACHE_HOME/ggml-rs"));
        assert_eq!(root(&[]), Path::new("/home/.cache/ggml-rs"));
    }
}

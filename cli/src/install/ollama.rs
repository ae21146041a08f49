//! A folder of ours among Ollama's backends. None of Ollama's own files is touched.
//!
//! ```text
//! lib/ollama/cuda_v13/libggml-cuda.so     Ollama's
//!                     libcublas.so.13
//!            rs_cuda/libggml-cuda.so      the plugin, under a name that Ollama looks for
//!                    stock.so             -> ../cuda_v13/libggml-cuda.so, to delegate to
//!                    libcublas.so.13      -> ../cuda_v13/libcublas.so.13
//! ```
//!
//! Of the folders that offer the same cards, Ollama keeps the one whose name sorts last, and puts
//! only that one on the loader's path.

use std::ffi::c_int;
use std::fs::{self, Permissions};
use std::mem;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggml_rs_tuning::query::COMPANION;
use libloading::Library;

use super::{Plugin, VENDORS, copy, entries, remove};
use crate::locate;
use crate::output::notify;

const CORE: &str = "libggml-base.so.";
const RESTART: &str = "Restart Ollama, for example with `sudo systemctl restart ollama`.";

/// The folder of backends that belongs to `program`.
pub(super) fn backends(program: &Path) -> Result<PathBuf> {
    let bin = locate::folder_of(program.as_os_str()).filter(|_| !program.is_dir());
    let bin = bin.with_context(|| {
        format!("there is no program {}; pass --ollama /path/to/bin/ollama", program.display())
    })?;
    let folder = bin.parent().unwrap_or(&bin).join("lib/ollama");
    ensure!(
        folder.is_dir(),
        "Ollama's backends are not in {}; if {} is a wrapper, pass --ollama the real program",
        folder.display(),
        program.display()
    );
    Ok(folder)
}

fn own_folder(backends: &Path, vendor: &str) -> PathBuf {
    backends.join(format!("rs_{vendor}"))
}

fn backend_name(vendor: &str) -> String {
    format!("libggml-{vendor}.so")
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn install(backends: &Path, plugins: &[Plugin]) -> Result<()> {
    plugins.iter().try_for_each(|plugin| check(backends, plugin))?;
    for plugin in plugins {
        let (folder, stock) =
            (own_folder(backends, plugin.vendor), stock(backends, plugin.vendor)?);
        let partial = tempfile::tempdir_in(backends)
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| format!("cannot write to {}", backends.display()))?;
        fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
        if let Some(stock) = &stock {
            link(stock, plugin.vendor, partial.path())?;
        }
        copy(&plugin.file, &partial.path().join(backend_name(plugin.vendor)))?;
        if folder.exists() {
            remove(&folder)?;
        }
        fs::rename(partial.keep(), &folder)?;
        let others = stock.map_or("the CPU".into(), |stock| format!("Ollama's {}", name(&stock)));
        notify(format!("Installed to {}. Ops that it lacks go to {others}.", folder.display()));
    }
    notify(format!("{RESTART} Install again after each update of Ollama."));
    Ok(())
}

/// Refuses an Ollama that would not use the plugin.
fn check(backends: &Path, Plugin { vendor, file }: &Plugin) -> Result<()> {
    let always_loaded = backends.join(backend_name(vendor));
    ensure!(
        !always_loaded.exists(),
        "this Ollama loads {} whichever backend it picks, and would use the card twice; move that \
         file into a new folder {}, where Ollama finds it too, and install again",
        always_loaded.display(),
        backends.join(vendor).display()
    );
    let core = entries(backends)?.into_iter().find(|path| name(path).starts_with(CORE));
    let core = core.with_context(|| {
        format!("{} has no {CORE}*; update to Ollama 0.24 or later", backends.display())
    })?;
    // SAFETY: both are ggml's libraries, which are never unloaded, and that is the signature.
    let is_served = unsafe {
        let open = |path: &Path| {
            Library::new(path).with_context(|| format!("cannot load {}", path.display()))
        };
        mem::forget(open(&core)?);
        let plugin = mem::ManuallyDrop::new(open(file)?);
        plugin.get::<unsafe extern "C" fn() -> c_int>("ggml_backend_score")?() > 0
    };
    ensure!(is_served, "the plugin does not support this Ollama; update the older of the two");
    Ok(())
}

/// The folder of Ollama's own backend for the same cards: the last by name, as it would choose.
fn stock(backends: &Path, vendor: &str) -> Result<Option<PathBuf>> {
    let has_backend = |folder: &PathBuf| {
        !["rs_", "."].iter().any(|start| name(folder).starts_with(start))
            && folder.join(backend_name(vendor)).is_file()
    };
    Ok(entries(backends)?.into_iter().rfind(has_backend))
}

/// Links the stock backend and all that it needs into `folder`.
fn link(stock: &Path, vendor: &str, folder: &Path) -> Result<()> {
    for entry in entries(stock)?.iter().map(|entry| name(entry)) {
        let link = if entry == backend_name(vendor) { COMPANION } else { &entry };
        // Ollama would take any such file for a backend.
        if !link.contains("ggml-") {
            symlink(Path::new("..").join(name(stock)).join(&entry), folder.join(link))?;
        }
    }
    Ok(())
}

pub(super) fn uninstall(backends: &Path) -> Result<()> {
    let folders = VENDORS.map(|vendor| own_folder(backends, vendor));
    let found: Vec<_> = folders.iter().filter(|folder| folder.exists()).collect();
    ensure!(!found.is_empty(), "no plugin is installed in {}", backends.display());
    found.into_iter().try_for_each(|folder| remove(folder))?;
    notify(format!("Removed from {}. {RESTART}", backends.display()));
    Ok(())
}

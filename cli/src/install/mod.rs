//! `ggml-rs install` and `uninstall`: puts an unpacked archive where it is used, with no Rust.

mod ollama;
mod prefix;

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ggml_rs_core::text::quoted;

use crate::arguments;
use crate::locate::PluginChoice;

const VENDORS: [&str; 3] = ["cuda", "hip", "sycl"];

#[derive(clap::Args)]
pub struct Place {
    /// The folder that has bin and lib
    #[arg(long, value_name = "DIR", default_value = "~/.local", value_parser = arguments::path())]
    prefix: PathBuf,
    /// Ollama's folder of backends, in place of a prefix [default program: the ollama on PATH]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "prefix", value_parser = arguments::path())]
    ollama: Option<Option<PathBuf>>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    choice: PluginChoice,
}

struct Plugin {
    vendor: &'static str,
    file: PathBuf,
}

impl Plugin {
    fn file_name(vendor: &str) -> String {
        format!("libggml-rs-{vendor}.so")
    }

    fn at(file: PathBuf) -> Result<Self> {
        let vendor = VENDORS.into_iter().find(|vendor| file.ends_with(Self::file_name(vendor)));
        let vendor = vendor.with_context(|| {
            let names = VENDORS.map(Self::file_name).join(", ");
            format!("{} must keep its name, one of {names}", file.display())
        })?;
        Ok(Self { vendor, file })
    }
}

pub fn install(Options { place, choice }: &Options) -> Result<()> {
    let plugins = choice.to_install()?.into_iter().map(Plugin::at).collect::<Result<Vec<_>>>()?;
    match place.ollama()? {
        Some(backends) => ollama::install(&backends, &plugins),
        None => prefix::install(&path::absolute(&place.prefix)?, &plugins),
    }
    .map_err(advise)
}

pub fn uninstall(place: &Place) -> Result<()> {
    match place.ollama()? {
        Some(backends) => ollama::uninstall(&backends),
        None => prefix::uninstall(&path::absolute(&place.prefix)?),
    }
    .map_err(advise)
}

impl Place {
    fn ollama(&self) -> Result<Option<PathBuf>> {
        let program = self.ollama.as_ref().map(|it| it.as_deref().unwrap_or("ollama".as_ref()));
        program.map(ollama::backends).transpose()
    }
}

/// sudo has a `PATH` of its own, on which this program is seldom found.
fn advise(error: anyhow::Error) -> anyhow::Error {
    let kind = error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind);
    if kind != Some(ErrorKind::PermissionDenied) {
        return error;
    }
    let words = env::current_exe().into_iter().chain(env::args_os().skip(1).map(Into::into));
    anyhow!("{error:#}; run `sudo {}`", Vec::from_iter(words.map(quoted)).join(" "))
}

/// Like the files, the folders that this makes are readable by all, whatever the umask: a service
/// runs as another user.
fn create_folder(folder: &Path) -> io::Result<()> {
    if let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) {
        create_folder(parent)?;
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Replaces the file whole: writing into a library would crash a process that uses it.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let folder = to.parent().unwrap_or(to);
        create_folder(folder)?;
        let partial = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs::copy(from, &partial)?;
        let is_program = fs::metadata(from)?.permissions().mode() & 0o100 != 0;
        fs::set_permissions(
            &partial,
            Permissions::from_mode(if is_program { 0o755 } else { 0o644 }),
        )?;
        partial.persist(to).map_err(|failure| failure.error)
    };
    copy().with_context(|| format!("cannot write {}", to.display()))
}

/// Removes a file, or a folder with all that it holds. Links are not followed.
fn remove(path: &Path) -> Result<()> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    result.with_context(|| format!("cannot remove {}", path.display()))
}

/// In order of name.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>();
    let mut paths: Vec<_> = list().with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

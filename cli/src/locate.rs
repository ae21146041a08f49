//! Finding the plugins and the host that the user did not name.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use ggml_rs_core::text::expand_home;

use crate::arguments;

/// Where the plugins lie relative to this program: in `dist/`, and under an install prefix.
const PLUGIN_FOLDERS: [&str; 2] = [".", "../lib"];
const HOST_PROGRAMS: [&str; 4] = ["llama-server", "llama-cli", "llama-completion", "llama-bench"];

/// In order of preference.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Vendor {
    Cuda,
    Hip,
    Sycl,
}

impl Vendor {
    fn plugin_file(self) -> &'static str {
        match self {
            Self::Cuda => "libggml-rs-cuda.so",
            Self::Hip => "libggml-rs-hip.so",
            Self::Sycl => "libggml-rs-sycl.so",
        }
    }
}

/// The options that narrow the choice of plugin.
#[derive(clap::Args, Default)]
pub struct PluginChoice {
    /// The plugin [default: GGML_BACKEND_PATH, else those installed with this program]
    #[arg(long, value_name = "FILE", global = true, value_parser = arguments::path())]
    plugin: Option<PathBuf>,
    /// Consider only this vendor's installed plugin
    #[arg(long, ignore_case = true, global = true, conflicts_with = "plugin")]
    vendor: Option<Vendor>,
}

impl PluginChoice {
    /// As [`plugins`](Self::plugins), but for `GGML_BACKEND_PATH`, which may name the old one.
    pub fn to_install(&self) -> Result<Vec<PathBuf>> {
        if self.plugin.is_some() { self.plugins() } else { installed(self.vendor) }
    }

    /// The absolute paths of the plugins to consider. There is at least one.
    pub fn plugins(&self) -> Result<Vec<PathBuf>> {
        let from_environment = setting("GGML_BACKEND_PATH").filter(|_| self.vendor.is_none());
        let (path, source) = match (&self.plugin, from_environment) {
            (Some(path), _) => (path.clone(), "--plugin"),
            (None, Some(path)) => (expand_home(path.into()), "GGML_BACKEND_PATH"),
            (None, None) => return installed(self.vendor),
        };
        let found = path.canonicalize().map_err(|cause| {
            anyhow!("{source} names {}: {cause}; correct it, or leave it out", path.display())
        });
        Ok(vec![found?])
    }
}

fn installed(only: Option<Vendor>) -> Result<Vec<PathBuf>> {
    let program = env::current_exe()?;
    let folder = program.parent().context("this program is in no folder")?;
    let find = |vendor: &Vendor| {
        let path = |relative| folder.join(relative).join(vendor.plugin_file()).canonicalize().ok();
        PLUGIN_FOLDERS.into_iter().find_map(path)
    };
    let vendors = only.as_ref().map_or(clap::ValueEnum::value_variants(), std::slice::from_ref);
    let plugins: Vec<_> = vendors.iter().filter_map(find).collect();
    ensure!(
        !plugins.is_empty(),
        "there is no {} in {} or in ../lib from there; keep the archive's bin and lib together, \
         or pass --plugin FILE",
        only.map_or("plugin", Vendor::plugin_file),
        folder.display()
    );
    Ok(plugins)
}

/// An environment variable's value, unless it is unset or blank.
pub fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.to_string_lossy().trim().is_empty())
}

/// The folder of the llama.cpp on `PATH`.
pub fn host_on_path() -> Option<PathBuf> {
    HOST_PROGRAMS.iter().find_map(|program| folder_of(program.as_ref()))
}

/// How to replace the host in `folder` with one that we serve.
pub fn upgrade(folder: &Path) -> &'static str {
    if ["llama_cpp.py", "../llama_cpp.py"].iter().any(|file| folder.join(file).exists()) {
        "install a llama-cpp-python that docs/install.md lists: `pip install --upgrade llama-cpp-python`"
    } else {
        "install a llama.cpp that docs/install.md lists"
    }
}

/// The folder that really holds the program that a shell would start for this word.
pub fn folder_of(program: &OsStr) -> Option<PathBuf> {
    let file = if Path::new(program).components().count() > 1 {
        program.into()
    } else {
        let folders = env::var_os("PATH")?;
        env::split_paths(&folders).map(|folder| folder.join(program)).find(|file| file.is_file())?
    };
    Some(file.canonicalize().ok()?.parent()?.into())
}

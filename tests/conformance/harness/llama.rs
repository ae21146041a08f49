//! The hosts under test, and starting programs with the plugin.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fmt};

use anyhow::Result;
use ggml_rs_tests::{Card, given_path};

/// A build of llama.cpp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Llama {
    Pinned,
    Conda,
    OldConda,
    /// One of `GGML_RS_TEST_MORE_HOSTS`, which need have no programs.
    Other(&'static Path),
}

impl Llama {
    pub const ALL: [Self; 3] = [Self::Pinned, Self::Conda, Self::OldConda];

    /// Those, and any others that the run was given.
    pub fn all_libraries() -> &'static [Self] {
        static HOSTS: LazyLock<Vec<Llama>> = LazyLock::new(|| {
            let list = env::var_os("GGML_RS_TEST_MORE_HOSTS").unwrap_or_default();
            let folders = env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty());
            Llama::ALL.into_iter().chain(folders.map(|it| Llama::Other(it.leak()))).collect()
        });
        &HOSTS
    }

    /// The folder with its programs.
    pub fn folder(self) -> Result<PathBuf> {
        match self {
            Self::Pinned => given_path("GGML_RS_TEST_HOST"),
            Self::Conda => Ok(given_path("GGML_RS_TEST_CONDA_HOST")?.join("bin")),
            Self::OldConda => Ok(given_path("GGML_RS_TEST_OLD_CONDA_HOST")?.join("bin")),
            Self::Other(folder) => Ok(folder.into()),
        }
    }

    /// One of its programs, with the plugin on `card`.
    pub fn command(self, program: &str, card: Card) -> Result<Command> {
        plugin_command(self.folder()?.join(program), card)
    }
}

impl fmt::Display for Llama {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pinned => "pinned",
            Self::Conda => "conda",
            Self::OldConda => "old_conda",
            Self::Other(folder) => return folder.display().fmt(f),
        })
    }
}

/// A program that is offered the plugin, with delegation off and the counters on.
pub fn plugin_command(program: impl AsRef<OsStr>, card: Card) -> Result<Command> {
    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", card.plugin()?);
    command.env("GGML_RS_DELEGATE", "never").env("GGML_RS_LOG", "info");
    command.env("GGML_RS_PROFILE", "off");
    // The CPU backend's idle threads would spin, and take the cores from the simulator.
    command.env("OMP_WAIT_POLICY", "passive").stdin(Stdio::null());
    command.env("LD_PRELOAD", env!("DRAIN_LOG"));
    card.prepare(&mut command)?;
    Ok(command)
}

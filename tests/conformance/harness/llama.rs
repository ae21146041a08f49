//! The hosts under test, and starting programs with the plugin.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use ggml_rs_tests::{Card, given_path};

/// A build of llama.cpp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Llama {
    Pinned,
    Conda,
}

impl Llama {
    pub const ALL: [Self; 2] = [Self::Pinned, Self::Conda];

    /// The folder with its programs.
    pub fn folder(self) -> Result<PathBuf> {
        match self {
            Self::Pinned => given_path("GGML_RS_TEST_HOST"),
            Self::Conda => Ok(given_path("GGML_RS_TEST_CONDA_HOST")?.join("bin")),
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
        })
    }
}

/// A program that is offered the plugin, with delegation off and the counters on.
pub fn plugin_command(program: impl AsRef<OsStr>, card: Card) -> Result<Command> {
    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", card.plugin()?);
    command.env("GGML_RS_DELEGATE", "never").env("GGML_RS_LOG", "info");
    // The CPU backend's idle threads would spin, and take the cores from the simulator.
    command.env("OMP_WAIT_POLICY", "passive").stdin(Stdio::null());
    card.prepare(&mut command)?;
    Ok(command)
}

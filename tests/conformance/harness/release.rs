//! The release archive, as a user with no checkout and no Rust has it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::{Card, given_path, plugin_command, succeed};

pub struct Release {
    home: TempDir,
}

impl Release {
    pub fn unpack() -> Result<Self> {
        let home = tempfile::Builder::new().prefix("some one").tempdir()?;
        let archive = given_path("GGML_RS_TEST_DIST")?.join(format!("{}.tar.xz", name()));
        succeed(Command::new("tar").arg("-xf").arg(archive).current_dir(&home))?;
        Ok(Self { home })
    }

    /// The user's home folder, in which it was unpacked.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn root(&self) -> PathBuf {
        self.home().join(name())
    }

    /// Its `ggml-rs`.
    pub fn tool(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = at_home(self.home(), &self.root().join("bin/ggml-rs"))?;
        command.args(arguments);
        Ok(command)
    }
}

fn name() -> String {
    format!("ggml-rs-{}-{}-linux-x86_64", env!("CARGO_PKG_VERSION"), Card::main().vendor())
}

/// A program that finds the card, but no plugin, no cache, and no program outside `home/bin`.
pub fn at_home(home: &Path, program: &Path) -> Result<Command> {
    let mut command = plugin_command(program, Card::main())?;
    for name in ["GGML_BACKEND_PATH", "LLAMA_ARG_DEVICE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"] {
        command.env_remove(name);
    }
    command.current_dir(home).env("HOME", home).env("PATH", home.join("bin"));
    Ok(command)
}

/// The lines in which the plugin has recorded its comparisons with the CPU backend.
pub fn crosschecks(home: &Path) -> Result<Vec<(String, String)>> {
    let mut checks = Vec::new();
    for file in std::fs::read_dir(home.join(".cache/ggml-rs/hosts"))? {
        for line in std::fs::read_to_string(file?.path())?.lines() {
            let words: Vec<_> = line.split(' ').collect();
            checks.push((words[0].into(), words[2].into()));
        }
    }
    Ok(checks)
}

/// Checks that our kernels computed `ops`, and that every op agreed with the CPU backend.
pub fn expect_agreement(home: &Path, ops: &[&str]) -> Result<()> {
    let checks = crosschecks(home)?;
    let all_agree = checks.iter().all(|(outcome, _)| outcome == "agrees");
    let has = |op: &&str| checks.iter().any(|(_, checked)| checked == op);
    anyhow::ensure!(all_agree && ops.iter().all(has), "not all of {ops:?} agree: {checks:?}");
    Ok(())
}

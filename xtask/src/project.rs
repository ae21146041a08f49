//! What every task works with: the checkout, the cache and a shell.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

use crate::cache::Cache;

pub struct Project {
    pub root: PathBuf,
    /// Cargo's target folder.
    pub target: PathBuf,
    pub cache: Cache,
    /// Runs commands in the root of the checkout.
    pub sh: Shell,
}

impl Project {
    pub fn new() -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "ggml-rs builds on x86-64 Linux only"
        );
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?;
        // This program is <target>/<profile>/xtask, wherever cargo is told to build.
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("run this as `cargo xtask`")?;
        let cache = Cache::from_env()?;
        let sh = Shell::new()?;
        sh.change_dir(root);
        // Build scripts run in other folders, where a relative setting would name another cache.
        sh.set_var("GGML_RS_CACHE", cache.root());
        Ok(Self { root: root.to_owned(), target: target.to_owned(), cache, sh })
    }
}

/// Runs a step of the setup, showing the command and all its output on standard error.
pub fn show(cmd: Cmd) -> Result<()> {
    eprintln!("$ {cmd}");
    let mut command = Command::from(cmd);
    let program = command.get_program().display().to_string();
    let status = command.stdout(io::stderr()).status();
    let status = status.with_context(|| format!("starting {program}"))?;
    ensure!(status.success(), "{program} failed ({status}); its output is above");
    Ok(())
}

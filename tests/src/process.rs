//! Running programs, and finding those that xtask has built.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

/// The existing path in one of the variables that `cargo xtask test` sets.
///
/// # Errors
/// If it is unset or names nothing.
pub fn given_path(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = path.with_context(|| format!("{variable} is not set: run `cargo xtask test`"))?;
    path.canonicalize().with_context(|| format!("{variable} names {}", path.display()))
}

/// What a finished program left.
#[allow(missing_docs)]
pub struct Printed {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    /// The plugin's log.
    pub fn plugin_lines(&self) -> Vec<&str> {
        // The host may have left a line unfinished.
        self.stderr.lines().filter_map(|line| Some(line.split_once("ggml-rs: ")?.1)).collect()
    }

    /// Whether the plugin logged an error or a warning.
    pub fn complains(&self) -> bool {
        self.plugin_lines()
            .iter()
            .any(|line| line.starts_with("error") || line.starts_with("warning"))
    }
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}{}", self.status, self.stdout, self.stderr)
    }
}

/// Runs a program to its end, whatever that is.
///
/// # Errors
/// If it cannot be started.
pub fn run(command: &mut Command) -> Result<Printed> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Printed {
        status: output.status,
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    })
}

/// Runs a program that must succeed.
///
/// # Errors
/// With its output, if it does not.
pub fn succeed(command: &mut Command) -> Result<Printed> {
    let printed = run(command)?;
    ensure!(printed.status.success(), "{printed}");
    Ok(printed)
}

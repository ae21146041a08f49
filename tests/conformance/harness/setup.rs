//! The hosts and cards under test, and starting programs on them.

use std::env;
use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// The existing path in one of the variables that `cargo xtask test` sets.
pub fn given_path(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = path.with_context(|| format!("{variable} is not set: run `cargo xtask test`"))?;
    path.canonicalize().with_context(|| format!("{variable} names {}", path.display()))
}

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

/// What the plugin finds when it looks for a driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Card {
    /// The simulator, as this architecture.
    Simulated(u32),
    /// Whatever the machine has.
    Real,
}

impl Card {
    /// Every card in this run. The simulated ones have different tensor-core kernels.
    pub fn all() -> &'static [Self] {
        match env::var("GGML_RS_TEST_GPU").unwrap_or_default().trim() {
            "" | "0" => &[Self::Simulated(90), Self::Simulated(75)],
            "1" => &[Self::Real],
            other => panic!("GGML_RS_TEST_GPU is `{other}`, but must be 0 or 1"),
        }
    }

    /// The card for tests that need only one.
    pub fn main() -> Self {
        Self::all()[0]
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulated(architecture) => write!(f, "sm_{architecture}"),
            Self::Real => f.write_str("gpu"),
        }
    }
}

/// A program that is offered the plugin, with delegation off and the counters on.
pub fn plugin_command(program: impl AsRef<OsStr>, card: Card) -> Result<Command> {
    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", given_path("GGML_RS_TEST_PLUGIN")?);
    command.env("GGML_RS_DELEGATE", "never").env("GGML_RS_LOG", "info");
    // The CPU backend's idle threads would spin, and take the cores from the simulator.
    command.env("OMP_WAIT_POLICY", "passive").stdin(Stdio::null());
    if let Card::Simulated(architecture) = card {
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let folders = [given_path("GGML_RS_TEST_SIMULATOR")?]
            .into_iter()
            .chain(inherited.iter().flat_map(env::split_paths));
        command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
        command.env("GGML_RS_SIMULATOR_ARCH", architecture.to_string());
        command.env_remove("CUDA_VISIBLE_DEVICES");
    }
    Ok(command)
}

/// What a finished program left.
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
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}{}", self.status, self.stdout, self.stderr)
    }
}

/// Runs a program to its end, whatever that is.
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
pub fn succeed(command: &mut Command) -> Result<Printed> {
    let printed = run(command)?;
    ensure!(printed.status.success(), "{printed}");
    Ok(printed)
}

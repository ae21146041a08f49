//! `ggml-rs` with a folder of its own for profiles.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};
use serde_json::Value;
use tempfile::TempDir;

use super::{Card, Llama, Printed, given_path, native, plugin_command, succeed};

pub struct Tool {
    card: Card,
    config: TempDir,
    /// A host with the stand-in for the stock backend.
    stock_host: Option<TempDir>,
}

impl Tool {
    pub fn new(card: Card) -> Result<Self> {
        Ok(Self { card, config: tempfile::tempdir()?, stock_host: None })
    }

    /// The same in a host that has a stock backend, with delegation on.
    pub fn beside_stock(card: Card) -> Result<Self> {
        let host = native::stock_backend()?;
        for library in ["libggml.so.1", "libggml-base.so.1", "libllama.so"] {
            symlink(Llama::Pinned.folder()?.join(library), host.path().join(library))?;
        }
        Ok(Self { stock_host: Some(host), ..Self::new(card)? })
    }

    /// `line` is a subcommand and its arguments. Profiles are found as a user's are.
    pub fn command(&self, line: &str) -> Result<Command> {
        let mut command = self.hostless(line)?;
        command.arg("--host");
        match &self.stock_host {
            Some(host) => command.arg(host.path()).env_remove("GGML_RS_DELEGATE"),
            None => command.arg(Llama::Pinned.folder()?),
        };
        Ok(command)
    }

    /// The same for a subcommand that takes no `--host`.
    pub fn hostless(&self, line: &str) -> Result<Command> {
        let mut command = self.start(given_path("GGML_RS_TEST_CLI")?)?;
        command.args(line.split(' '));
        Ok(command)
    }

    /// A shell that runs `script`, with `ggml-rs` on its path.
    pub fn shell(&self, script: &str) -> Result<Command> {
        let (mut command, tool) =
            (self.start("/bin/bash".into())?, given_path("GGML_RS_TEST_CLI")?);
        let path = format!("{}:/usr/bin:/bin", tool.with_file_name("").display());
        command.args(["-c", script]).env("PATH", path);
        Ok(command)
    }

    fn start(&self, program: PathBuf) -> Result<Command> {
        let mut command = plugin_command(program, self.card)?;
        command.env_remove("GGML_RS_PROFILE").env("XDG_CONFIG_HOME", self.config.path());
        Ok(command)
    }

    /// `tune` with one copy of each matmul, as the simulator has no cache to miss.
    pub fn tune(&self, arguments: &str) -> Result<Command> {
        self.command(&format!("tune --timeout 600 --rotate 0 {arguments}"))
    }

    /// Runs a command that takes `--json`, and returns that too.
    pub fn json(&self, command: &mut Command) -> Result<(Printed, Value)> {
        let file = self.config.path().join("report.json");
        let printed = succeed(command.arg("--json").arg(&file))?;
        Ok((printed, serde_json::from_slice(&fs::read(file)?)?))
    }

    /// The folder for profiles, which may not exist yet.
    pub fn profiles(&self) -> PathBuf {
        self.config.path().join("ggml-rs/profiles")
    }

    /// The one profile that `tune` has written.
    pub fn profile(&self) -> Result<PathBuf> {
        let files = fs::read_dir(self.profiles())?;
        let mut paths = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
        let [path] = &paths[..] else { bail!("the profiles are {paths:?}") };
        Ok(path.clone())
    }
}

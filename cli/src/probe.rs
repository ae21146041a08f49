//! Questions that load a driver or a host. Each is answered by a child process, which may crash.
//!
//! The child's last line of output is its answer or its error, as JSON.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, anyhow, ensure};
use ggml_rs_client::workload::Workload;
use ggml_rs_client::{Context, Host, OldHost, Plugin, case};
use ggml_rs_tuning::query::{CardFacts, Machine, Request};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// One case for each family of kernels, small enough for any card.
const CHECKED_CASES: [&str; 4] =
    ["mul_mat:q4_k:512x96:1", "mul_mat:q4_k:512x96:24", "swiglu:q8_0:256x64:2", "top_k:20000x2:40"];
/// A graph is run directly, then recorded, then replayed.
const CHECKED_RUNS: usize = 3;

#[derive(clap::Subcommand)]
pub enum Question {
    Cards { plugin: PathBuf },
    Host { folder: PathBuf, plugin: PathBuf },
    Compute { folder: PathBuf, plugin: PathBuf, device: String },
}

/// A child's answer, with the warnings and errors that the plugin logged meanwhile.
pub struct Reply<T> {
    pub answer: Result<T>,
    pub complaints: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HostFacts {
    pub version: String,
    pub accepts_plugin: bool,
    /// What it lacks, if it is too old to be opened. Nothing else is known then.
    pub too_old: Option<String>,
    pub devices: Vec<String>,
}

/// What `plugin` finds on this machine.
pub fn cards(plugin: &Path) -> Reply<Machine> {
    ask(&["cards".as_ref(), plugin.as_ref()], ("GGML_RS_LOG", "warn"))
}

/// The first of `plugins` that has a discrete card, else the first that has any, and its cards.
pub fn choose(plugins: Vec<PathBuf>) -> Result<(PathBuf, Vec<CardFacts>)> {
    let mut integrated = None;
    let mut causes = String::new();
    for plugin in plugins {
        let machine = cards(&plugin).answer.map_err(|error| format!("{error:#}"));
        if let Some(fault) = machine.as_ref().ok().and_then(Machine::bad_setting) {
            ensure!(integrated.is_some(), "{fault}; correct that variable, or unset it");
        }
        match machine.and_then(|machine| machine.cards) {
            Ok(cards) if cards.iter().all(|card| card.integrated) => {
                integrated.get_or_insert((plugin, cards));
            }
            Ok(cards) => return Ok((plugin, cards)),
            Err(cause) => causes += &format!("\n  {}: {cause}", plugin.display()),
        }
    }
    integrated
        .with_context(|| format!("there is no GPU to run on; `ggml-rs doctor` says more{causes}"))
}

/// What the host in `folder` is, and what it makes of `plugin`.
pub fn host(folder: &Path, plugin: &Path) -> Reply<HostFacts> {
    ask(&["host".as_ref(), folder.as_ref(), plugin.as_ref()], ("GGML_RS_DELEGATE", "never"))
}

/// Checks our own kernels on `device`, and returns the number of cases.
pub fn compute(folder: &Path, plugin: &Path, device: &str) -> Reply<usize> {
    let arguments = ["compute".as_ref(), folder.as_ref(), plugin.as_ref(), device.as_ref()];
    ask(&arguments, ("GGML_RS_DELEGATE", "never"))
}

fn ask<T: DeserializeOwned>(arguments: &[&OsStr], (name, value): (&str, &str)) -> Reply<T> {
    let output = env::current_exe().and_then(|program| {
        let mut command = Command::new(program);
        command.arg("probe").args(arguments).env(name, value).stdin(Stdio::null());
        command.env("GGML_RS_LOG", "warn").env_remove("GGML_BACKEND_PATH").output()
    });
    let output = match output {
        Ok(output) => output,
        Err(error) => return Reply { answer: Err(error.into()), complaints: Vec::new() },
    };
    let (text, log) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let complaint = |line: &str| Some(line.strip_prefix("ggml-rs: ")?.split_once(": ")?.1.into());
    let answer = match serde_json::from_str::<Result<T, String>>(text.lines().last().unwrap_or(""))
    {
        Ok(answer) => answer.map_err(|cause| anyhow!(cause)),
        Err(_) if output.status.success() => Err(anyhow!("it is no plugin of this ggml-rs")),
        Err(_) => Err(anyhow!("it crashed ({}): {}", output.status, log.trim())),
    };
    Reply { answer, complaints: log.lines().filter_map(complaint).collect() }
}

/// The child's side.
pub fn answer(question: &Question) -> Result<()> {
    match question {
        Question::Cards { plugin } => {
            print(Plugin::ask_alone::<Machine>(plugin, &Request::Machine))
        }
        Question::Host { folder, plugin } => print(describe_host(folder, plugin)),
        Question::Compute { folder, plugin, device } => print(check(folder, plugin, device)),
    }
}

fn print<T: Serialize>(answer: Result<T>) -> Result<()> {
    println!("{}", serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?);
    Ok(())
}

fn describe_host(folder: &Path, plugin: &Path) -> Result<HostFacts> {
    let host = match Host::open(folder) {
        Err(error) if error.is::<OldHost>() => {
            return Ok(HostFacts { too_old: Some(error.to_string()), ..HostFacts::default() });
        }
        host => host?,
    };
    host.load_backends()?;
    let accepts_plugin = host.load_plugin(plugin).is_ok();
    let devices = host.devices().iter().map(|device| device.name()).collect();
    Ok(HostFacts { version: host.version(), accepts_plugin, too_old: None, devices })
}

fn check(folder: &Path, plugin: &Path, device: &str) -> Result<usize> {
    let host = Host::open(folder)?;
    host.load_plugin(plugin)?;
    let device = host.device(device)?;
    let backend = device.backend()?;
    for name in CHECKED_CASES {
        let check_case = || {
            let context = Context::new(host);
            let workload = Workload::new(&context, device, case::parse(name)?[0], 1)?;
            let workload = workload.context("it was refused")?;
            for _ in 0..CHECKED_RUNS {
                workload.poison();
                backend.compute(workload.graph())?;
                workload.check()?;
            }
            anyhow::Ok(())
        };
        check_case().context(name)?;
    }
    Ok(CHECKED_CASES.len())
}

//! `ggml-rs run`: starts a program with the plugin loaded.

mod offer;

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Result, bail};
use ggml_rs_tuning::query::CardFacts;
use ggml_rs_tuning::query::{DEVICES, NAMED_DEVICES, RUN};

use crate::locate::{self, PluginChoice};
use crate::probe;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    choice: PluginChoice,
    /// Never stop to ask whether to tune an unmeasured card
    #[arg(long)]
    no_prompt: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// Becomes the command, so that its exit status and signals are the caller's.
pub fn run(options: &Options) -> Result<()> {
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    let (plugin, cards) = choose(options.choice.plugins()?)?;
    let names: Vec<&str> = cards.iter().map(|card| card.name.as_str()).collect();
    offer::tuning(&plugin, &cards, (program, arguments), !options.no_prompt);

    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", &plugin).env("LD_PRELOAD", preloads(&plugin)?);
    match locate::setting(DEVICES) {
        Some(_) => command.env(RUN, "1"),
        None => command.env(RUN, NAMED_DEVICES).env(DEVICES, names.join(",")),
    };
    let error = command.args(arguments).exec();
    eprintln!("error: cannot run `{}`: {error}", program.display());
    // A shell's statuses for the same failures.
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// The user's `LD_PRELOAD` with `plugin` added. The loader splits that at spaces and colons, so such
/// a path is given as a descriptor that the program inherits.
fn preloads(plugin: &Path) -> Result<OsString> {
    let mut list = locate::setting("LD_PRELOAD").unwrap_or_default();
    list.push(if list.is_empty() { "" } else { ":" });
    if plugin.to_string_lossy().contains([' ', ':']) {
        let file = File::open(plugin)?;
        // SAFETY: the descriptor is open. Unlike it, its duplicate stays open across `exec`.
        list.push(format!("/proc/{}/fd/{}", process::id(), unsafe { libc::dup(file.as_raw_fd()) }));
    } else {
        list.push(plugin);
    }
    Ok(list)
}

/// The first plugin that has a card, and its cards. As in llama.cpp, integrated ones are used only
/// where there is no other.
fn choose(plugins: Vec<PathBuf>) -> Result<(PathBuf, Vec<CardFacts>)> {
    let mut integrated = None;
    let mut causes = String::new();
    for plugin in plugins {
        let machine = probe::cards(&plugin).answer.map_err(|error| format!("{error:#}"));
        match machine.and_then(|machine| machine.cards) {
            Ok(cards) if cards.iter().all(|card| card.integrated) => {
                integrated.get_or_insert((plugin, cards));
            }
            Ok(cards) => {
                return Ok((plugin, cards.into_iter().filter(|c| !c.integrated).collect()));
            }
            Err(cause) => causes += &format!("\n  {}: {cause}", plugin.display()),
        }
    }
    match integrated {
        Some(choice) => Ok(choice),
        None => bail!("there is no GPU to run on; `ggml-rs doctor` says more{causes}"),
    }
}

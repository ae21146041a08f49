//! `ggml-rs run`: starts a program with the plugin loaded and its devices chosen.

mod devices;
mod offer;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Result, bail};
use ggml_rs_backend::survey::CardFacts;

use crate::locate::{self, PluginChoice};
use crate::probe;
use devices::Selection;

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
    let selection = devices::select(program, arguments, &names, locate::setting)?;
    offer::tuning(&plugin, &cards, (program, arguments), !options.no_prompt);

    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", &plugin);
    match selection {
        Selection::Users => &mut command,
        Selection::Variable(list) => command.env(devices::VARIABLE, list),
        Selection::Flag(list) => command.args(["--device", &list]),
    };
    let error = command.args(arguments).exec();
    eprintln!("error: cannot run `{}`: {error}", program.display());
    // A shell's statuses for the same failures.
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// The first plugin that has a card, and its cards. As in llama.cpp, integrated ones are used only
/// where there is no other.
fn choose(plugins: Vec<PathBuf>) -> Result<(PathBuf, Vec<CardFacts>)> {
    let mut integrated = None;
    let mut causes = String::new();
    for plugin in plugins {
        let survey = probe::cards(&plugin).answer.map_err(|error| format!("{error:#}"));
        match survey.and_then(|survey| survey.cards) {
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

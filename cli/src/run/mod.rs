//! `ggml-rs run`: starts a program with the plugin loaded.

mod invocation;
mod offer;

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Result, ensure};
use ggml_rs_tuning::query::{CardFacts, DEVICES, NAMED_DEVICES, RUN};

use self::invocation::Invocation;
use self::offer::Consent;
use crate::locate::{self, PluginChoice};
use crate::output::notify;
use crate::probe;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    choice: PluginChoice,
    /// Never stop to ask whether to tune an unmeasured card
    #[arg(long)]
    no_prompt: bool,
    /// First run `tune --quick` for the program's model, unless the profile has it
    #[arg(long)]
    tune: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Becomes the command, so that its exit status and signals are the caller's.
pub fn run(options: &Options) -> Result<()> {
    let (program, arguments) = options.command.split_first().expect("clap requires a command");
    ensure!(
        !program.to_string_lossy().starts_with('-'),
        "`{}` is no option of `run`; name the program first, as in `ggml-rs run -- llama-server -m FILE`",
        program.display()
    );
    let (plugin, mut cards) = usable_cards(options.choice.plugins()?)?;
    let asked = Invocation::read(arguments, locate::setting);
    let consent = match options {
        Options { tune: true, .. } => Consent::Given,
        Options { no_prompt: true, .. } => Consent::Withheld,
        _ => Consent::Ask,
    };
    if offer::tuning(&plugin, &cards, program, &asked, consent) {
        cards = usable_cards(vec![plugin.clone()])?.1;
    }

    let mut command = Command::new(program);
    if asked.devices.is_none()
        && cards.iter().all(|card| offer::verdict(card, &asked) == Some(true))
    {
        notify(format_args!(
            "ggml-rs: leaving the plugin out, as `ggml-rs tune` found this model better off on \
             llama.cpp's own backend; `--device {}` runs it on ours all the same",
            cards[0].name
        ));
        command.env_remove("GGML_BACKEND_PATH");
    } else {
        let names: Vec<&str> = cards.iter().map(|card| card.name.as_str()).collect();
        command.env("GGML_BACKEND_PATH", &plugin).env("LD_PRELOAD", preloads(&plugin)?);
        match locate::setting(DEVICES) {
            Some(_) => command.env(RUN, "1"),
            None => command.env(RUN, NAMED_DEVICES).env(DEVICES, names.join(",")),
        };
    }
    let error = command.args(arguments).exec();
    let program = program.display();
    notify(format_args!(
        "error: cannot run `{program}`: {error}; give the path of a program, or put it on PATH"
    ));
    // A shell's statuses for the same failures.
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// As in llama.cpp, integrated cards are used only where there is no other.
fn usable_cards(plugins: Vec<PathBuf>) -> Result<(PathBuf, Vec<CardFacts>)> {
    let (plugin, mut cards) = probe::choose(plugins)?;
    if cards.iter().any(|card| !card.integrated) {
        cards.retain(|card| !card.integrated);
    }
    Ok((plugin, cards))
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

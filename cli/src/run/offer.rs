//! Offering to tune the cards that nobody has measured.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_tuning::query::{CardFacts, Tuning};

use crate::{locate, probe};

/// Asks on a terminal, if `program` comes with a host to tune in. Elsewhere it names the command.
pub fn tuning(
    plugin: &Path,
    cards: &[CardFacts],
    (program, arguments): (&OsStr, &[OsString]),
    may_ask: bool,
) {
    // Cards of one model share a profile.
    let mut models = HashSet::new();
    let is_guessed =
        |card: &&CardFacts| matches!(card.tuning, Tuning::Unmeasured | Tuning::BadProfile(_));
    let may_ask = may_ask && io::stdin().is_terminal() && io::stderr().is_terminal();
    for card in cards.iter().filter(is_guessed).filter(|card| models.insert(&card.description)) {
        let CardFacts { name, description, .. } = card;
        let host = locate::folder_of(program)
            .filter(|host| may_ask && probe::host(host, plugin).answer.is_ok());
        eprint!("ggml-rs: {name} ({description}) is not tuned. ");
        let Some(host) = host else {
            eprintln!("`ggml-rs tune --device {name} --model FILE` does that.");
            continue;
        };
        if let Err(error) = tune_if_wanted(&host, plugin, name, model(arguments)) {
            eprintln!("ggml-rs: warning: carrying on untuned: {error:#}");
        }
    }
}

/// The model that llama.cpp is told to load. A profile speaks only for the shapes that were tuned.
fn model(arguments: &[OsString]) -> Option<OsString> {
    let flag = arguments.windows(2).rfind(|pair| pair[0] == "-m" || pair[0] == "--model");
    flag.map(|pair| pair[1].clone()).or_else(|| locate::setting("LLAMA_ARG_MODEL"))
}

fn tune_if_wanted(host: &Path, plugin: &Path, device: &str, model: Option<OsString>) -> Result<()> {
    eprint!("Tune it now? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    let mut tune = Command::new(env::current_exe()?);
    tune.arg("tune").arg("--host").arg(host).arg("--plugin").arg(plugin).args(["--device", device]);
    if let Some(model) = model {
        tune.arg("--model").arg(model);
    }
    // Standard output belongs to the user's program.
    let status = tune.stdout(io::stderr()).status()?;
    ensure!(status.success(), "`ggml-rs tune` failed ({status})");
    Ok(())
}

//! Offering to tune the cards that nobody has measured.

use std::collections::HashSet;
use std::env;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_backend::survey::{CardFacts, Tuning};

use crate::probe;

/// Asks on a terminal, and elsewhere prints the command. `host` is the folder of the user's program.
pub fn tuning(plugin: &Path, cards: &[CardFacts], host: Option<PathBuf>, may_ask: bool) {
    // Cards of one model share a profile.
    let mut models = HashSet::new();
    let is_guessed =
        |card: &&CardFacts| matches!(card.tuning, Tuning::Unmeasured | Tuning::BadProfile(_));
    let may_ask = may_ask && io::stdin().is_terminal() && io::stderr().is_terminal();
    for card in cards.iter().filter(is_guessed).filter(|card| models.insert(&card.description)) {
        let CardFacts { name, description, .. } = card;
        eprint!("ggml-rs: {name} ({description}) is not tuned. ");
        match host.as_deref().filter(|host| may_ask && probe::host(host, plugin).answer.is_ok()) {
            None => eprintln!("`ggml-rs tune --host LLAMA_CPP_FOLDER --device {name}` does that."),
            Some(host) => {
                if let Err(error) = tune_if_wanted(host, plugin, name) {
                    eprintln!("ggml-rs: warning: carrying on untuned: {error:#}");
                }
            }
        }
    }
}

fn tune_if_wanted(host: &Path, plugin: &Path, device: &str) -> Result<()> {
    eprint!("Tune it now? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    let mut tune = Command::new(env::current_exe()?);
    tune.arg("tune").arg("--host").arg(host).arg("--plugin").arg(plugin).args(["--device", device]);
    // Standard output belongs to the user's program.
    let status = tune.stdout(io::stderr()).status()?;
    ensure!(status.success(), "`ggml-rs tune` failed ({status})");
    Ok(())
}

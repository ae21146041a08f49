//! Offering to tune a model on the cards where nobody has measured it.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_core::text::printable;
use ggml_rs_tuning::query::{CardFacts, Tuning};

use super::invocation::Invocation;
use crate::output::notify;
use crate::{locate, model, probe};

/// Asks on a terminal, if `program` comes with a host to tune in. Elsewhere it names the command.
pub fn tuning(
    plugin: &Path,
    cards: &[CardFacts],
    program: &OsStr,
    asked: &Invocation,
    may_ask: bool,
) {
    // A model that is yet to be downloaded cannot be tuned now.
    let file = asked.source.file();
    let may_ask =
        may_ask && file.is_ok() && io::stdin().is_terminal() && io::stderr().is_terminal();
    let is_pending = file.is_err();
    let file = file.ok().flatten();
    // Cards of one model share a profile.
    let mut models = HashSet::new();
    let used = cards.iter().filter(|card| asked.may_use(&card.name));
    for card in used.filter(|card| models.insert(&card.description)) {
        let Some(lack) = lack(card, file.as_deref(), is_pending) else { continue };
        let CardFacts { name, description, .. } = card;
        let finding = format!("ggml-rs: {name} ({description}) {lack}.");
        let is_served =
            |host: &PathBuf| probe::host(host, plugin).answer.is_ok_and(|it| it.accepts_plugin);
        let Some(host) = locate::folder_of(program).filter(|host| may_ask && is_served(host))
        else {
            let model = asked.source.options().unwrap_or("--model FILE".into());
            let when = if is_pending { " after the download" } else { "" };
            notify(format_args!(
                "{finding} `ggml-rs tune --device {name} {model}` does that{when}."
            ));
            continue;
        };
        eprint!("{} ", printable(&finding));
        if let Err(error) = tune_if_wanted(&host, plugin, name, file.as_deref()) {
            notify(format_args!("ggml-rs: warning: carrying on untuned: {error:#}"));
        }
    }
}

/// What `card` is not tuned for. A profile speaks only for the shapes that it has entries for.
fn lack(card: &CardFacts, model: Option<&Path>, is_pending: bool) -> Option<&'static str> {
    let has_gaps = || {
        let matmuls = model.and_then(|file| model::Matmuls::of(file).ok());
        matmuls.is_some_and(|it| it.layers.iter().any(|layer| !card.is_tuned_for(layer.key)))
    };
    match card.tuning {
        Tuning::BadProfile(_) => Some("is not tuned"),
        _ if card.identity.architecture.0.spec().is_measured => None,
        _ if card.tuned.is_empty() => Some("is not tuned"),
        _ if is_pending => Some("may not be tuned for this model"),
        _ => has_gaps().then_some("is not tuned for this model"),
    }
}

fn tune_if_wanted(host: &Path, plugin: &Path, device: &str, model: Option<&Path>) -> Result<()> {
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

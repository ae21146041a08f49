//! Offering to tune a model on the cards where nobody has measured it.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_core::text::printable;
use ggml_rs_tuning::query::{CardFacts, Tuning};

use super::invocation::Invocation;
use crate::output::notify;
use crate::{locate, model, probe};

/// When a model that lacks it is tuned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    Given,
    /// The user is asked, if there is a terminal.
    Ask,
    /// The command is only named.
    Withheld,
}

/// Tunes the model if `program` comes with a host to tune in, or else names the command. Returns
/// whether a profile may have changed.
pub fn tuning(
    plugin: &Path,
    cards: &[CardFacts],
    program: &OsStr,
    asked: &Invocation,
    consent: Consent,
) -> bool {
    // A model that is yet to be downloaded cannot be tuned now.
    let file = asked.source.file();
    let is_pending = file.is_err();
    let file = file.ok().flatten();
    let can_tune = match consent {
        Consent::Given => file.is_some(),
        Consent::Ask => !is_pending && io::stdin().is_terminal() && io::stderr().is_terminal(),
        Consent::Withheld => false,
    };
    // Cards of one model share a profile.
    let (mut models, mut has_tuned) = (HashSet::new(), false);
    let used = cards.iter().filter(|card| asked.may_use(&card.name));
    for card in used.filter(|card| models.insert(&card.description)) {
        let lack = match consent {
            Consent::Given => {
                verdict(card, asked).is_none().then_some("is not tuned for this model")
            }
            _ => lack(card, file.as_deref(), is_pending),
        };
        let Some(lack) = lack else { continue };
        let CardFacts { name, description, .. } = card;
        let finding = format!("ggml-rs: {name} ({description}) {lack}.");
        let is_served =
            |host: &PathBuf| probe::host(host, plugin).answer.is_ok_and(|it| it.accepts_plugin);
        let Some(host) = locate::folder_of(program).filter(|host| can_tune && is_served(host))
        else {
            let model = asked.source.options().unwrap_or("--model FILE".into());
            let when = if is_pending { " after the download" } else { "" };
            notify(format_args!(
                "{finding} `ggml-rs tune --device {name} {model}` does that{when}."
            ));
            continue;
        };
        eprint!("{} ", printable(&finding));
        let mut options: Vec<OsString> =
            vec!["--host".into(), host.into(), "--plugin".into(), plugin.into()];
        options.extend(["--device", name].map(Into::into));
        if let Some(file) = &file {
            options.extend(["--model".into(), file.into()]);
            options.extend(asked.placement.to_string().split_whitespace().map(Into::into));
        }
        match tune(&options, consent) {
            Ok(has_run) => has_tuned |= has_run,
            Err(error) => {
                has_tuned = true;
                notify(format_args!("ggml-rs: warning: carrying on untuned: {error:#}"));
            }
        }
    }
    has_tuned
}

/// Whether `card`'s profile leaves the model to stock. `None` if it lacks the model.
pub fn verdict(card: &CardFacts, asked: &Invocation) -> Option<bool> {
    let file = asked.source.file().ok().flatten().filter(|_| !card.models.is_empty())?;
    card.leaves_to_stock(&model::Matmuls::of(&file).ok()?.weights())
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

/// Returns whether the user wanted it.
fn tune(options: &[OsString], consent: Consent) -> Result<bool> {
    let mut tune = Command::new(env::current_exe()?);
    tune.arg("tune").args(options);
    if consent == Consent::Given {
        eprintln!("Tuning it now, once.");
        tune.arg("--quick");
    } else {
        eprint!("Tune it now? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(false);
        }
    }
    // Standard output belongs to the user's program.
    let status = tune.stdout(io::stderr()).status()?;
    ensure!(status.success(), "`ggml-rs tune` failed ({status})");
    Ok(true)
}

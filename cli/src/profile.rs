//! `ggml-rs profile`: which profiles there are, and passing them from one owner of a card to another.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ggml_rs_core::text::quoted;
use ggml_rs_tuning::draft::Draft;
use ggml_rs_tuning::profile::{Identity, Profile, Record};
use ggml_rs_tuning::query::{CardFacts, Tuning};
use ggml_rs_tuning::store;

use crate::locate::PluginChoice;
use crate::output::{self, Output};
use crate::{arguments, probe};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    /// The card [default: the first that suits]
    #[arg(long, value_name = "NAME", global = true)]
    device: Option<String>,
    #[command(flatten)]
    choice: PluginChoice,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Shows each card's profile, and the files beside it that no card uses (the default)
    List,
    /// Writes a card's profile for someone else to import
    Export {
        /// Where to write it [default: standard output]
        #[arg(default_value = output::STANDARD, hide_default_value = true, value_parser = output::parser())]
        #[arg(value_hint = clap::ValueHint::FilePath)]
        file: Output,
    },
    /// Adds the entries of someone else's profile, of a card of the same architecture, to yours
    Import {
        /// Their profile
        #[arg(value_parser = arguments::path())]
        file: PathBuf,
        /// Take their entries where you have your own too
        #[arg(long)]
        replace: bool,
    },
}

pub fn run(options: &Options) -> Result<()> {
    let (_, all) = probe::choose(options.choice.plugins()?)?;
    let is_named = |card: &&CardFacts| {
        options.device.as_ref().is_none_or(|name| card.name.eq_ignore_ascii_case(name.trim()))
    };
    let cards: Vec<_> = all.iter().filter(is_named).collect();
    if cards.is_empty() {
        let names = Vec::from_iter(all.iter().map(|card| card.name.as_str())).join(", ");
        bail!("--device names no card of ours; choose one of {names}");
    }
    match &options.action {
        None | Some(Action::List) => output::show(&[], list(&cards, &all)?),
        Some(Action::Export { file }) => file.write(&export(&cards)?),
        Some(Action::Import { file, replace }) => {
            output::show(&[], import(&cards, file, *replace)?)
        }
    }
}

fn path_of(card: &CardFacts) -> Result<&Path> {
    let variable = store::VARIABLE;
    card.profile_path
        .as_deref()
        .with_context(|| format!("profiles are off; set {variable} to a file or folder"))
}

fn contents(profile: &Profile) -> String {
    let matmuls: BTreeSet<_> = profile.records.iter().map(|record| record.entry.key).collect();
    format!("entries: {}, matmuls: {}", profile.records.len(), matmuls.len())
}

fn list(cards: &[&CardFacts], all: &[CardFacts]) -> Result<String> {
    let mut text = String::new();
    for card in cards {
        let path = path_of(card)?;
        let state = match &card.tuning {
            Tuning::Profile(_) => format!("{} ({})", path.display(), contents(&store::load(path)?)),
            Tuning::BadProfile(fault) => format!("not used: {fault}"),
            _ => format!("none; `ggml-rs tune -m FILE` writes {}", path.display()),
        };
        text += &format!("{} ({}): {state}\n", card.name, card.description);
    }
    let store::Location::Folder(folder) = store::Location::from_env() else { return Ok(text) };
    let is_used = |file: &PathBuf| all.iter().any(|card| card.profile_path.as_ref() == Some(file));
    for (file, profile) in store::stored_in(&folder).into_iter().filter(|(file, _)| !is_used(file))
    {
        text += &match profile {
            Err(fault) => format!("unused: {fault}\n"),
            Ok(profile) => {
                let Identity { device, architecture, .. } = &profile.identity;
                let suits = recipient(cards, &profile.identity).is_some();
                let remedy = suits.then(|| {
                    format!("; `ggml-rs profile import {}` puts it to use", quoted(&file))
                });
                let (file, remedy) = (file.display(), remedy.unwrap_or_default());
                format!("unused: {file}, of {device} ({}){remedy}\n", architecture.0)
            }
        };
    }
    Ok(text)
}

/// Without the owner's comments, it holds only the card, its driver and the entries.
fn export(cards: &[&CardFacts]) -> Result<String> {
    let card =
        cards.iter().find(|card| matches!(card.tuning, Tuning::Profile(_))).unwrap_or(&cards[0]);
    let (path, remedy) = (path_of(card)?, "`ggml-rs tune -m FILE` writes one");
    match &card.tuning {
        Tuning::Profile(_) => Ok(store::load(path)?.to_string()),
        Tuning::BadProfile(fault) => {
            bail!("{} cannot use the profile {fault}; {remedy}", card.name)
        }
        _ => bail!("{} has no profile; {remedy}", card.name),
    }
}

/// The same model of card, or else one that runs the same code.
fn recipient<'a>(cards: &[&'a CardFacts], theirs: &Identity) -> Option<&'a CardFacts> {
    let alike = cards.iter().filter(|card| card.identity.architecture == theirs.architecture);
    alike.min_by_key(|card| !card.identity.is_same_card(theirs)).copied()
}

fn import(cards: &[&CardFacts], file: &Path, replaces: bool) -> Result<String> {
    let theirs = store::load(file).map_err(|fault| {
        anyhow!("{fault}; ask for a file that `ggml-rs profile export` has written")
    })?;
    let Identity { device, architecture, driver, kernels, .. } = theirs.identity.clone();
    let card = recipient(cards, &theirs.identity).with_context(|| {
        let (file, own) = (file.display(), &cards[0].architecture);
        format!(
            "{file} is of {device} ({}), and says nothing of the kernels for {own}; \
             `ggml-rs tune -m FILE` measures your card",
            architecture.0
        )
    })?;
    let (path, is_same_card) = (path_of(card)?, card.identity.is_same_card(&theirs.identity));
    // Importing measures nothing, so it makes no profile newer.
    let own = match card.tuning {
        Tuning::Profile(_) => store::load(path)?,
        _ => Profile::new(Identity { driver, kernels, ..card.identity.clone() }),
    };
    // Another model's times are not this card's.
    let records = theirs
        .records
        .iter()
        .map(|it| Record { micros: it.micros.filter(|_| is_same_card), ..*it });
    let records: Vec<_> =
        records.flat_map(|it| if replaces { vec![it] } else { own.gaps(it) }).collect();
    // Who wins a whole model depends on the card as a whole.
    let mut models = theirs.models.clone();
    models.retain(|model| is_same_card && (replaces || own.model(&model.weights).is_none()));
    let mut draft = Draft::new(path, own.identity.clone(), Some(own))?;
    let backup = draft.add_all(&records, &models)?;

    let (added, whole) = (records.len(), contents(&draft.profile));
    let mut text =
        format!("{} has the profile {} ({whole}; imported: {added})\n", card.name, path.display());
    if let Some(backup) = backup {
        text += &format!("The earlier file is kept as {}\n", backup.display());
    }
    if let Some(first) = theirs.lost_kernels.first() {
        let count = theirs.lost_kernels.len();
        text += &format!(
            "The default kernel stands in for {count} that this release lacks, as at {first}\n"
        );
    }
    if !is_same_card {
        text += &format!(
            "They were measured on {device}. `ggml-rs bench -m FILE` shows whether they suit your \
             card, and `ggml-rs tune --again -m FILE` measures it.\n"
        );
    }
    if let Some(aside) = set_aside(file, path, &theirs.identity) {
        text += &format!("The imported file is now {}\n", aside.display());
    }
    Ok(text)
}

/// Renames a copy that lies among the profiles, of which the plugin would go on warning. A file that
/// is named after its card may be in use by that card.
fn set_aside(file: &Path, own: &Path, identity: &Identity) -> Option<PathBuf> {
    let (file, own) = (file.canonicalize().ok()?, own.canonicalize().ok()?);
    let is_folder = matches!(store::Location::from_env(), store::Location::Folder(_));
    let is_stray =
        file != own && file.parent() == own.parent() && !file.ends_with(store::file_name(identity));
    let aside = file.with_added_extension("imported");
    (is_folder && is_stray && !aside.exists())
        .then(|| fs::rename(&file, &aside).ok())?
        .map(|()| aside)
}

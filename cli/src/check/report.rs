//! What `check` found. It is kept beside the card's profile, where `tune` reads it.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_rs_tuning::profile::Identity;
use ggml_rs_tuning::query::Description;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::table::table;

/// It names no path, user or machine.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Of ggml-rs.
    version: String,
    ggml: String,
    card: Identity,
    /// Without its owner's comments.
    profile: Option<String>,
    families: Vec<Family>,
    /// The run in which `check` was stopped. A kernel that hangs a card can take the machine with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_in: Option<Run>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub family: String,
    pub case: String,
    pub kernels: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Family {
    pub name: String,
    /// A case runs once for each choice of kernels.
    pub passed: usize,
    /// Those that took part in such a run.
    pub kernels: BTreeSet<String>,
    pub failures: Vec<Failure>,
    /// The cases that did not run, and why.
    pub skipped: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub case: String,
    /// All that the run launched.
    pub kernels: BTreeSet<String>,
    pub problem: String,
}

fn path(card: &Description) -> Option<PathBuf> {
    Some(card.path.as_ref()?.with_added_extension("check.json"))
}

impl Report {
    /// With the families of the last report.
    pub fn new(card: &Description, ggml: String) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            ggml,
            card: card.identity.clone(),
            profile: card.profile.as_ref().map(|profile| profile.0.to_string()),
            families: Self::last(card).map_or_else(Vec::new, |report| report.families),
            stopped_in: None,
        }
    }

    /// In place of what it had of that family.
    pub fn add(&mut self, family: Family) {
        self.families.retain(|it| it.name != family.name);
        self.families.push(family);
    }

    /// The stored one, if it is of this card and these kernels.
    pub fn last(card: &Description) -> Option<Self> {
        let report: Self = serde_json::from_slice(&fs::read(path(card)?).ok()?).ok()?;
        let is_current = report.card.is_same_card(&card.identity)
            && report.card.kernels == card.identity.kernels;
        is_current.then_some(report)
    }

    /// Gives its file, unless profiles are off.
    pub fn store(&self, card: &Description) -> Result<Option<PathBuf>> {
        let Some(file) = path(card) else { return Ok(None) };
        let write = || -> Result<()> {
            let folder = file.parent().context("it is in no folder")?;
            fs::create_dir_all(folder)?;
            let mut draft = NamedTempFile::new_in(folder)?;
            writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&file).map(drop)?)
        };
        write().with_context(|| {
            format!("cannot write {}; --json names another file", file.display())
        })?;
        Ok(Some(file))
    }

    /// The kernels that may be at fault: those of a failed run that never passed, or else all of them.
    pub fn suspects(&self) -> BTreeSet<String> {
        let has_passed =
            |kernel: &String| self.families.iter().any(|it| it.kernels.contains(kernel));
        let blame = |Failure { kernels, .. }: &Failure| -> Vec<String> {
            let is_clear_cut = !kernels.iter().all(has_passed);
            kernels.iter().filter(|it| !is_clear_cut || !has_passed(it)).cloned().collect()
        };
        self.families.iter().flat_map(|family| &family.failures).flat_map(blame).collect()
    }
}

/// A table, and then a line for each failure.
pub fn summary(families: &[Family]) -> String {
    let row = |it: &Family| {
        let [kernels, passed, failed, skipped] =
            [it.kernels.len(), it.passed, it.failures.len(), it.skipped.len()]
                .map(|n| n.to_string());
        [it.name.clone(), kernels, passed, failed, skipped]
    };
    let rows: Vec<_> = families.iter().map(row).collect();
    let mut text =
        table(["family", "kernels", "passed", "failed", "skipped"], &[1, 2, 3, 4], &rows);
    for family in families {
        for Failure { case, problem, .. } in &family.failures {
            text += &format!("FAILED {}, {case}: {problem}\n", family.name);
        }
    }
    text
}

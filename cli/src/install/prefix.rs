//! An installation under a prefix: the tree that an archive holds.

use std::env;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Plugin, VENDORS, copy, entries, remove};
use crate::output::notify;

const PROGRAM: &str = "bin/ggml-rs";
const DOCUMENTS: &str = "share/doc/ggml-rs";

pub(super) fn install(prefix: &Path, plugins: &[Plugin]) -> Result<()> {
    let program = env::current_exe()?;
    for Plugin { vendor, file } in plugins {
        copy(file, &prefix.join("lib").join(Plugin::file_name(vendor)))?;
    }
    let documents = program.ancestors().nth(2).map(|root| root.join(DOCUMENTS));
    if let Some(documents) = documents.filter(|documents| documents.is_dir()) {
        copy_tree(&documents, &prefix.join(DOCUMENTS))?;
    }
    copy(&program, &prefix.join(PROGRAM))?;

    notify(format!("Installed to {}.", prefix.display()));
    let bin = prefix.join("bin");
    if !env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder == bin) {
        notify(format!("Add {} to PATH.", bin.display()));
    }
    notify("`ggml-rs doctor` checks the driver, the card and llama.cpp.");
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return copy(from, to);
    }
    entries(from)?
        .iter()
        .try_for_each(|entry| copy_tree(entry, &to.join(entry.strip_prefix(from)?)))
}

/// Profiles are the user's work, and stay.
pub(super) fn uninstall(prefix: &Path) -> Result<()> {
    let plugins = VENDORS.map(|vendor| prefix.join("lib").join(Plugin::file_name(vendor)));
    let all = plugins.into_iter().chain([DOCUMENTS, PROGRAM].map(|part| prefix.join(part)));
    let found: Vec<_> = all.filter(|path| path.exists()).collect();
    ensure!(!found.is_empty(), "nothing is installed in {}; pass --prefix DIR", prefix.display());
    found.iter().try_for_each(|path| remove(path))?;
    notify(format!("Removed from {}.", prefix.display()));
    Ok(())
}

//! The variables that steer a build.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggml_rs_core::Architecture;

/// A build variable's value, unless it is unset or blank.
pub fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folder outside the checkout that holds tools and compiled kernels.
///
/// # Errors
/// If no variable names one and there is no home folder.
pub fn cache_root() -> Result<PathBuf> {
    setting("GGML_RS_CACHE")
        .map(PathBuf::from)
        .or_else(|| setting("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("ggml-rs")))
        .or_else(|| env::home_dir().map(|home| home.join(".cache/ggml-rs")))
        .context("there is no home folder for the cache; set GGML_RS_CACHE")
}

/// The program that `variable` names, else the one that xtask has `installed` in the cache, else
/// the one of the same name on the search path.
///
/// # Errors
/// As for [`cache_root`].
pub fn program(variable: &str, installed: &str) -> Result<PathBuf> {
    let cached = cache_root()?.join(installed);
    let name = || cached.file_name().unwrap_or_default().into();
    let found = || if cached.exists() { cached.clone() } else { name() };
    Ok(setting(variable).map_or_else(found, PathBuf::from))
}

/// The architectures that `variable` lists, or else the default one of `vendor`.
///
/// # Errors
/// If it lists anything but that vendor's rows of the table.
pub fn architectures(variable: &str, vendor: &str) -> Result<Vec<Architecture>> {
    let default = Architecture::tested(vendor)[0];
    let list = Architecture::parse_list(&setting(variable).unwrap_or_default())
        .with_context(|| format!("reading {variable}"))?;
    for architecture in &list {
        ensure!(
            architecture.vendor() == vendor,
            "{variable} has {architecture}; it takes names such as {default}"
        );
        architecture.require_support().with_context(|| format!("reading {variable}"))?;
    }
    Ok(if list.is_empty() { vec![default] } else { list })
}

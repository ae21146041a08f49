//! `cargo xtask install`: a build for this machine's GPUs, under a prefix.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::files::install;
use crate::products::{self, Products};
use crate::project::Project;
use crate::vendors::{Purpose, Vendor};

const DOCUMENTS: &str = "share/doc/ggml-rs";

pub fn run(project: &Project, prefix: &Path, vendor: Option<Vendor>) -> Result<()> {
    let prefix = path::absolute(expand_home(prefix, env::home_dir()))?;
    // Before the build, which takes minutes.
    check_writable(&prefix)?;
    for vendor in vendor.map_or_else(|| vendors_here(project), |vendor| Ok(vec![vendor]))? {
        let products = products::release(project, vendor, Purpose::ThisMachine)?;
        lay_out(&project.root, &products, &prefix)?;
    }
    let tool = prefix.join("bin/ggml-rs");
    eprintln!("==> Installed. `{} doctor` checks the installation", tool.display());
    Ok(())
}

/// Those whose GPUs this machine has, or else the first.
fn vendors_here(project: &Project) -> Result<Vec<Vendor>> {
    let all = Vendor::value_variants();
    let mut here = Vec::new();
    for &vendor in all {
        if !(vendor.toolchain().installed)(project)?.is_empty() {
            here.push(vendor);
        }
    }
    Ok(if here.is_empty() { vec![all[0]] } else { here })
}

/// A shell leaves the `~` of `--prefix=~/.local` alone.
fn expand_home(path: &Path, home: Option<PathBuf>) -> PathBuf {
    path.strip_prefix("~").ok().zip(home).map_or(path.into(), |(rest, home)| home.join(rest))
}

fn check_writable(prefix: &Path) -> Result<()> {
    ["bin", "lib", DOCUMENTS].map(|folder| prefix.join(folder)).iter().try_for_each(|folder| {
        let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probe.map(drop).with_context(|| format!("cannot install to {}", folder.display()))
    })
}

/// Copies the products, and the manual of the checkout at `root`, to their places under `prefix`.
/// An archive holds the same tree.
pub fn lay_out(root: &Path, products: &Products, prefix: &Path) -> Result<()> {
    let copy = |file: &Path, folder: &Path| {
        install(file, &prefix.join(folder).join(file.file_name().context("a file has no name")?))
    };
    copy(&products.cli, "bin".as_ref())?;
    copy(&products.plugin, "lib".as_ref())?;
    for name in ["CHANGELOG.md", "LICENSE", "README.md"] {
        copy(&root.join(name), DOCUMENTS.as_ref())?;
    }
    let pages = Path::new(DOCUMENTS).join("docs");
    fs::read_dir(root.join("docs"))?.try_for_each(|page| copy(&page?.path(), &pages))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_leading_tilde_means_home() {
        let expand = |path: &str| expand_home(path.as_ref(), Some("/home/me".into()));
        assert_eq!(expand("~/.local"), Path::new("/home/me/.local"));
        assert_eq!(expand("~old/x"), Path::new("~old/x"));
    }

    #[test]
    fn a_prefix_that_cannot_be_written_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let message = check_writable(file.path()).unwrap_err().to_string();
        assert_eq!(message, format!("cannot install to {}/bin", file.path().display()));
    }
}

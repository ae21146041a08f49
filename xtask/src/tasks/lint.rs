//! `cargo xtask lint`: the formatters and linters of every language, quickest first.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::products;
use crate::project::{Project, show};
use crate::setup::system::{CLIPPY, CXX, GIT, PIP, PYTHON, RUSTFMT, require};
use crate::setup::{conda, model, pip, python};
use crate::vendors::{Purpose, Vendor};

/// The linters, and the packages whose types mypy reads.
const PACKAGES: &[&str] = &[
    "clang-format==23.1.5",
    "ruff==0.17.5",
    "mypy==2.4.1",
    "gguf==0.19.0",
    "numpy>=2.2,<2.5",
    "matplotlib>=3.10,<3.12",
];
const C_FAMILY: &[&str] = &["c", "h", "cc", "cpp", "hpp", "cu", "cuh", "hip"];

pub fn run(project: &Project) -> Result<()> {
    let sh = &project.sh;
    require(sh, &[RUSTFMT, CLIPPY, GIT, PYTHON, PIP, CXX])?;
    let linters = pip::packages(project, &format!("linters-{}", python::tag(project)?), PACKAGES)?;

    // `cargo fmt` would miss the families, whose modules a macro declares.
    let rust = sources(sh, &["rs"])?;
    show(cmd!(sh, "rustfmt --check {rust...}"))
        .context("checking format (`rustfmt $(git ls-files '*.rs')` mends it)")?;
    check_c_family(sh, &linters)?;
    check_python(project, &linters)?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"];
    show(products::cargo(project, Vendor::value_variants(), Purpose::Tests(None))?.args(clippy))
}

fn check_c_family(sh: &Shell, linters: &Path) -> Result<()> {
    let clang_format = linters.join("clang_format/data/bin/clang-format");
    let files = sources(sh, C_FAMILY)?;
    show(cmd!(sh, "{clang_format} --dry-run --Werror {files...}"))
        .with_context(|| format!("checking format (`{} -i FILE` mends it)", clang_format.display()))
}

fn check_python(project: &Project, linters: &Path) -> Result<()> {
    let sh = &project.sh;
    let files = &sources(sh, &["py"])?;
    let ruff = linters.join("bin/ruff");
    show(cmd!(sh, "{ruff} format --no-cache --diff {files...}"))?;
    show(cmd!(sh, "{ruff} check --no-cache {files...}"))?;

    let state = project.target.join("xtask/mypy");
    let mypy = cmd!(sh, "python3 -m mypy --strict --cache-dir {state} {files...}");
    let imports = [linters, &conda::rattler(project)?, &model::whisper_packages(project)?];
    show(mypy.env("PYTHONPATH", env::join_paths(imports)?))
}

/// The checkout's files with these extensions, committed or not, unless git ignores them.
fn sources(sh: &Shell, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let patterns = extensions.iter().map(|extension| format!("*.{extension}"));
    let list = cmd!(sh, "git ls-files -z --cached --others --exclude-standard -- {patterns...}");
    let list = list.read().context("linting needs a git checkout, to tell sources from output")?;
    let files: Vec<PathBuf> =
        list.split_terminator('\0').filter(|file| sh.path_exists(file)).map(Into::into).collect();
    ensure!(!files.is_empty(), "git lists no source file that ends in any of {extensions:?}");
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_include_new_files_but_not_ignored_or_deleted_ones() -> Result<()> {
        let sh = Shell::new()?;
        let checkout = sh.create_temp_dir()?;
        sh.change_dir(checkout.path());
        cmd!(sh, "git init --quiet").run()?;
        sh.write_file(".gitignore", "target\n")?;
        for file in ["device/old.h", "gone.h", "target/made.cu", "lib.rs"] {
            sh.write_file(file, "")?;
        }
        cmd!(sh, "git add .").run()?;
        sh.remove_path("gone.h")?;
        sh.write_file("new one.cu", "")?;

        let mut found = sources(&sh, C_FAMILY)?;
        found.sort();
        assert_eq!(found, ["device/old.h", "new one.cu"].map(PathBuf::from));
        assert!(sources(&sh, &["py"]).is_err());
        Ok(())
    }
}

//! Packages from conda-forge, through py-rattler, so that users need no conda of their own.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::pip;
use crate::project::{Project, show};

/// The folder to put in `PYTHONPATH` to import `rattler`.
pub fn rattler(project: &Project) -> Result<PathBuf> {
    pip::packages(project, "rattler", &["py-rattler==0.30.0"])
}

/// Creates an environment at `prefix`. Downloads go to `work`, which may be deleted afterwards.
pub fn create(project: &Project, prefix: &Path, work: &Path, specs: &[&str]) -> Result<()> {
    let script = "xtask/conda_create.py";
    let create =
        cmd!(project.sh, "python3 {script} --prefix {prefix} --downloads {work} {specs...}");
    show(create.env("PYTHONPATH", rattler(project)?))
}

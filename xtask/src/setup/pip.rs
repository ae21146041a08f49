//! Packages from PyPI, through the user's own pip and its settings.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::system::{PIP, PYTHON, require};
use crate::project::{Project, show};

/// A cache entry that holds these packages and nothing else.
pub fn packages(project: &Project, name: &str, specs: &[&str]) -> Result<PathBuf> {
    project.cache.entry(name, &specs.join(" "), |folder, _| install(project, folder, specs))
}

/// Unpacks wheels into a folder. A virtual environment would need Debian's separate python3-venv.
pub fn install(project: &Project, folder: &Path, specs: &[&str]) -> Result<()> {
    let flags = ["install", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts"];
    show(pip(project)?.args(flags).arg("--target").arg(folder).args(specs))
}

/// Unpacks a wheel as it is, without its dependencies, into a new folder in `work`. Installing would
/// drop the libraries that it has for the prefix.
pub fn unpack_wheel(project: &Project, work: &Path, spec: &str) -> Result<PathBuf> {
    let (downloads, unpacked) = (work.join("wheel"), work.join("unpacked"));
    let flags = ["download", "--no-deps", "--only-binary=:all:", spec, "--dest"];
    show(pip(project)?.args(flags).arg(&downloads))?;
    let wheel = project.sh.read_dir(downloads)?;
    show(cmd!(project.sh, "python3 -m zipfile --extract {wheel...} {unpacked}"))?;
    Ok(unpacked)
}

/// Downloads a source distribution into `folder`. pip checks the digest before it reads the
/// package's metadata, and compiles nothing.
pub fn download_sdist(
    project: &Project,
    folder: &Path,
    package: &str,
    version: &str,
    sha256: &str,
) -> Result<PathBuf> {
    let requirements = folder.join("requirements.txt");
    project
        .sh
        .write_file(&requirements, format!("{package}=={version} --hash=sha256:{sha256}\n"))?;
    let flags = ["download", "--no-deps", "--require-hashes", "--no-binary", package];
    show(pip(project)?.args(flags).arg("-r").arg(requirements).arg("--dest").arg(folder))?;
    Ok(folder.join(format!("{}-{version}.tar.gz", package.replace('-', "_"))))
}

fn pip(project: &Project) -> Result<Cmd<'_>> {
    require(&project.sh, &[PYTHON, PIP])?;
    // Both guard the system's packages, which installing into the cache does not touch.
    Ok(cmd!(project.sh, "python3 -m pip")
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .env("PIP_REQUIRE_VIRTUALENV", "false"))
}

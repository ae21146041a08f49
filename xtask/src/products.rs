//! Builds the plugin, the command-line tool and the simulator, and gives them their public names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Cmd, cmd};

use crate::archs::{self, Archs};
use crate::cache::lock;
use crate::project::{Project, show};
use crate::setup::cuda;

#[derive(Clone, Copy, ValueEnum)]
pub enum Vendor {
    Cuda,
}

impl Vendor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
        }
    }
}

/// Copies of what cargo built, which a later build for other architectures leaves alone.
pub struct Products {
    pub folder: PathBuf,
    pub plugin: PathBuf,
    pub cli: PathBuf,
}

/// A cargo command that can compile kernels for `archs`.
pub fn cargo<'a>(project: &'a Project, archs: &Archs) -> Result<Cmd<'a>> {
    cuda::ensure_compiler(project)?;
    Ok(cmd!(project.sh, "cargo").env(archs::VARIABLE, archs.to_string()))
}

/// The optimised build that users run.
pub fn release(project: &Project, vendor: Vendor, archs: &Archs) -> Result<Products> {
    let cargo = cargo(project, archs)?;
    let _lock = lock_target(project)?;
    show(cargo.args(["build", "--release", "-p", "ggml-rs-backend", "-p", "ggml-rs-cli"]))?;
    collect(project, "release", vendor, archs)
}

/// The build that tests run, and the folder where the simulator stands in for the CUDA driver.
pub fn with_simulator(project: &Project, vendor: Vendor) -> Result<(Products, PathBuf)> {
    let archs = Archs::for_tests()?;
    let cargo = cargo(project, &archs)?;
    let _lock = lock_target(project)?;
    // A smaller selection would resolve other features than `cargo test --workspace` does, and
    // so compile the dependencies twice.
    show(cargo.args(["build", "--workspace", "--all-targets"]))?;
    let products = collect(project, "debug", vendor, &archs)?;

    let simulator = products.folder.join("simulator");
    let driver = simulator.join("libcuda.so.1");
    install(&project.target.join("debug/libggml_rs_simulator.so"), &driver)?;
    // A link, so that a process that opens both names gets one driver.
    let alias = simulator.join("libcuda.so");
    if !alias.is_symlink() {
        std::os::unix::fs::symlink("libcuda.so.1", alias)?;
    }
    Ok((products, simulator))
}

/// Keeps another run from replacing cargo's output between our build and our copy.
pub fn lock_target(project: &Project) -> Result<fs::File> {
    lock(&project.target.join("xtask/lock"))
}

fn collect(project: &Project, profile: &str, vendor: Vendor, archs: &Archs) -> Result<Products> {
    let built = project.target.join(profile);
    let folder = project.target.join(format!("xtask/{profile}-{}", archs.join("", "-")));
    let plugin = folder.join(format!("libggml-rs-{}.so", vendor.name()));
    let cli = folder.join("ggml-rs");
    install(&built.join("libggml_rs_backend.so"), &plugin)?;
    install(&built.join("ggml-rs"), &cli)?;
    Ok(Products { folder, plugin, cli })
}

/// Copies a file by replacing it whole: writing into a library would crash a process that uses it.
pub fn install(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let folder = to.parent().context("the destination has no folder")?;
        fs::create_dir_all(folder)?;
        let partial = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs::copy(from, &partial)?;
        anyhow::Ok(partial.persist(to)?)
    };
    copy().with_context(|| format!("copying {} to {}", from.display(), to.display()))
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn install_keeps_the_mode_and_spares_readers_of_the_old_file() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (from, to) = (folder.path().join("built"), folder.path().join("bin/tool"));
        fs::write(&from, "old")?;
        fs::set_permissions(&from, fs::Permissions::from_mode(0o755))?;
        install(&from, &to)?;
        let in_use = fs::File::open(&to)?;

        fs::write(&from, "new")?;
        install(&from, &to)?;
        assert_eq!(io::read_to_string(in_use)?, "old");
        assert_eq!(fs::read_to_string(&to)?, "new");
        assert_eq!(fs::metadata(&to)?.permissions().mode() & 0o777, 0o755);
        Ok(())
    }
}

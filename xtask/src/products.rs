//! Builds the plugins, the command-line tool and the simulator, and gives them their public names.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use ggml_rs_dispatch::Architecture;
use xshell::{Cmd, cmd};

use crate::cache::lock;
use crate::project::{Project, show};
use crate::vendors::{Purpose, Vendor, join};

/// Copies of what cargo built, which a later build for other architectures leaves alone.
pub struct Products {
    pub folder: PathBuf,
    pub plugin: PathBuf,
    pub cli: PathBuf,
}

/// A cargo command that can compile the kernels of `vendors`.
pub fn cargo<'a>(project: &'a Project, vendors: &[Vendor], purpose: Purpose) -> Result<Cmd<'a>> {
    vendors.iter().try_fold(cmd!(project.sh, "cargo"), |cargo, vendor| {
        let toolchain = vendor.toolchain();
        let list = join(&vendor.architectures(project, purpose)?, ",");
        Ok(cargo.env(toolchain.variable, list).envs((toolchain.set_up)(project)?))
    })
}

/// The optimised build that users run.
pub fn release(project: &Project, vendor: Vendor, purpose: Purpose) -> Result<Products> {
    let architectures = join(&vendor.architectures(project, purpose)?, "-");
    let cargo = cargo(project, &[vendor], purpose)?;
    let _lock = lock_target(project)?;
    show(cargo.args(["build", "--release", "-p", "ggml-rs-cli", "-p", &package(vendor)]))?;
    collect(project, "release", &architectures, vendor)
}

/// One vendor's debug build, and the folder where the simulator stands in for its runtime.
pub fn simulated(
    project: &Project,
    vendor: Vendor,
    architecture: Architecture,
) -> Result<(Products, PathBuf)> {
    let cargo = cargo(project, &[vendor], Purpose::Tests(Some(architecture)))?;
    let _lock = lock_target(project)?;
    let simulator = ["-p", "ggml-rs-simulator"];
    let simulator = simulator.iter().filter(|_| !vendor.toolchain().simulated_libraries.is_empty());
    show(cargo.args(["build", "-p", "ggml-rs-cli", "-p", &package(vendor)]).args(simulator))?;
    let products = collect(project, "debug", &architecture.to_string(), vendor)?;
    let simulator = collect_simulator(project, &products, vendor)?;
    Ok((products, simulator))
}

/// The build that tests run, and the simulator's folder. The other vendors' plugins lie beside the
/// CUDA one that it names.
pub fn for_tests(project: &Project) -> Result<(Products, PathBuf)> {
    let cargo = cargo(project, Vendor::value_variants(), Purpose::Tests(None))?;
    let _lock = lock_target(project)?;
    // A smaller selection would resolve other features than `cargo test --workspace` does, and
    // so compile the dependencies twice.
    show(cargo.args(["build", "--workspace", "--all-targets"]))?;
    let gather = |&vendor| {
        let products = collect(project, "debug", "tests", vendor)?;
        collect_simulator(project, &products, vendor).map(|simulator| (products, simulator))
    };
    Ok(Vendor::value_variants().iter().map(gather).collect::<Result<Vec<_>>>()?.remove(0))
}

/// Keeps another run from replacing cargo's output between our build and our copy.
pub fn lock_target(project: &Project) -> Result<fs::File> {
    lock(&project.target.join("xtask/lock"))
}

fn package(vendor: Vendor) -> String {
    format!("ggml-rs-{}", vendor.name())
}

fn collect(project: &Project, profile: &str, label: &str, vendor: Vendor) -> Result<Products> {
    let built = project.target.join(profile);
    let folder = project.target.join(format!("xtask/{profile}-{label}"));
    let plugin = folder.join(format!("lib{}.so", package(vendor)));
    let cli = folder.join("ggml-rs");
    install(&built.join(format!("libggml_rs_{}.so", vendor.name())), &plugin)?;
    install(&built.join("ggml-rs"), &cli)?;
    Ok(Products { folder, plugin, cli })
}

fn collect_simulator(project: &Project, products: &Products, vendor: Vendor) -> Result<PathBuf> {
    const FILE: &str = "libggml_rs_simulator.so";
    let folder = products.folder.join("simulator");
    let names = vendor.toolchain().simulated_libraries;
    if !names.is_empty() {
        install(&project.target.join("debug").join(FILE), &folder.join(FILE))?;
    }
    // Links, so that a process that opens several names gets one driver.
    for link in names.iter().map(|name| folder.join(name)).filter(|link| !link.is_symlink()) {
        symlink(FILE, link)?;
    }
    Ok(folder)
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

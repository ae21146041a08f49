//! `cargo xtask exec`: any command, with the plugin loaded.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ggml_rs_core::Architecture;

use crate::products;
use crate::project::Project;
use crate::vendors::{Purpose, Vendor, sycl};

/// Becomes the command, so that its exit status and signals are the caller's. Returns only if
/// it cannot be started.
pub fn run(
    project: &Project,
    vendor: Vendor,
    arch: Option<Architecture>,
    stock_cuda: bool,
    words: &[OsString],
) -> Result<ExitCode> {
    let (program, args) = words.split_first().context("no command was given")?;
    let host = crate::stock::host(project, stock_cuda)?;
    let mut command = Command::new(program);
    let products = if let Some(arch) = arch {
        ensure!(arch.vendor() == vendor.name(), "{arch} needs --vendor {}", arch.vendor());
        let (products, simulator) = products::simulated(project, vendor, arch)?;
        eprintln!("==> Simulating {arch} on the CPU: timings mean nothing");
        command.env("GGML_RS_SIMULATOR_ARCH", arch.to_string());
        command.env("LD_LIBRARY_PATH", prepend([simulator], env::var_os("LD_LIBRARY_PATH"))?);
        products
    } else {
        products::release(project, vendor, Purpose::ThisMachine)?
    };
    if vendor == Vendor::Sycl {
        command.envs(sycl::environment(project, arch)?);
    }
    command.env("GGML_BACKEND_PATH", &products.plugin);
    command.env("PATH", prepend([products.folder, host], env::var_os("PATH"))?);

    let error = command.args(args).exec();
    eprintln!("error: cannot run `{}`: {error}", program.display());
    // A shell's statuses for the same failures.
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Puts folders in front of a search path.
fn prepend(folders: impl IntoIterator<Item = PathBuf>, path: Option<OsString>) -> Result<OsString> {
    // An empty element would mean the current folder.
    let rest = path.iter().filter(|path| !path.is_empty()).flat_map(env::split_paths);
    env::join_paths(folders.into_iter().chain(rest))
        .context("the paths of the checkout and the cache must have no `:`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prepending_adds_no_empty_element() {
        let path = |old: Option<&str>| prepend(["/new".into()], old.map(Into::into)).unwrap();
        assert_eq!(path(Some("/a:/b")), "/new:/a:/b");
        assert_eq!(path(Some("")), "/new");
        assert_eq!(path(None), "/new");
    }
}

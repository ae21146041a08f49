//! `cargo xtask demo`: a real model generates text through the plugin.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::products;
use crate::project::Project;
use crate::setup::system::{CXX, PIP, PYTHON, require};
use crate::setup::{host, model};
use crate::vendors::{Purpose, Vendor};

const DEVICE: &str = "RS-CUDA0";
const PROMPT: &str = "In two sentences, what is a GPU?";

pub fn run(project: &Project) -> Result<()> {
    let sh = &project.sh;
    require(sh, &[PYTHON, PIP, CXX])?;
    let llama = host::prebuilt(project)?.join("bin/llama-completion");
    let model = model::smollm2(project)?;
    let plugin = products::release(project, Vendor::Cuda, Purpose::ThisMachine)?.plugin;
    sh.set_var("GGML_BACKEND_PATH", &plugin);

    let listing = cmd!(sh, "{llama} --list-devices").ignore_status().output()?;
    // The plugin says here which GPUs it found, or why it found none.
    io::stderr().write_all(&listing.stderr)?;
    ensure!(listing.status.success(), "listing devices failed ({})", listing.status);
    let (device, outcome) = if lists_device(&String::from_utf8_lossy(&listing.stdout)) {
        (DEVICE, format!("on {DEVICE}, through the plugin"))
    } else {
        ("none", "on llama.cpp's own CPU backend, as the plugin has no NVIDIA GPU to offer".into())
    };

    eprintln!("==> Generating {outcome}");
    eprint!("$ GGML_BACKEND_PATH={} ", plugin.display());
    let generate = cmd!(
        sh,
        "{llama} -m {model} --device {device} -c 512 -n 96 --temp 0 --single-turn -p {PROMPT}"
    );
    eprintln!("{generate}");
    generate.quiet().run().context("llama.cpp could not generate text")?;
    eprintln!("==> That text was generated {outcome}");
    Ok(())
}

/// Whether llama.cpp's `--list-devices` output has our device.
fn lists_device(listing: &str) -> bool {
    listing.lines().any(|line| line.trim().split_once(':').is_some_and(|(name, _)| name == DEVICE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_device_counts() {
        assert!(lists_device("Available devices:\n  RS-CUDA0: H100 (81079 MiB, 80551 MiB free)\n"));
        assert!(!lists_device("Available devices:\n  CUDA0: H100\n  BLAS: MKL (0 MiB)\n"));
        assert!(!lists_device("no driver, so no RS-CUDA0: carrying on\n"));
    }
}

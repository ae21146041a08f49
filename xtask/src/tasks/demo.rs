//! `cargo xtask demo`: a real model generates text through the plugin.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use ggml_rs_core::Architecture;
use xshell::cmd;

use crate::products;
use crate::project::{Project, show};
use crate::setup::system::{CXX, PIP, PYTHON, require};
use crate::setup::{host, model};
use crate::vendors::{Purpose, Vendor, sycl};

const PROMPT: &str = "The capital of France is";
/// How the SYCL plugin ends the description of its CPU device.
const ON_THE_CPU: &str = "(the CPU)";
const LOG_DRAIN: &str = "libdrain_log.so";

pub fn run(project: &Project) -> Result<()> {
    require(&project.sh, &[PYTHON, PIP, CXX])?;
    let llama = host::prebuilt(project)?.join("bin/llama-completion");
    let model = model::smollm2(project)?;
    // SYCL comes last, and can always offer the CPU.
    for &vendor in Vendor::value_variants() {
        if vendor != Vendor::Sycl && (vendor.toolchain().installed)(project)?.is_empty() {
            continue;
        }
        offer_plugin(project, vendor)?;
        let device = format!("RS-{}0", vendor.name().to_uppercase());
        if let Some(description) = find_device(project, &llama, &device)? {
            return generate(project, &llama, &model, &device, &description);
        }
    }
    bail!("no plugin has a device to offer; their reasons are above")
}

/// Builds a vendor's plugin, and sets the shell's variables so that llama.cpp loads it.
fn offer_plugin(project: &Project, vendor: Vendor) -> Result<()> {
    let variables = if vendor == Vendor::Sycl { sycl::environment(project, None)? } else { vec![] };
    let products = if variables.iter().any(|(name, _)| *name == "GGML_RS_SYCL_DEVICE") {
        // On the CPU all the time goes to the kernels, so optimising the rest would gain nothing.
        products::simulated(project, vendor, Architecture::Sycl(16))?.0
    } else {
        products::release(project, vendor, Purpose::ThisMachine)?
    };
    for (name, value) in
        variables.into_iter().chain([("GGML_BACKEND_PATH", products.plugin.into())])
    {
        eprintln!("$ export {name}={value:?}");
        project.sh.set_var(name, value);
    }
    Ok(())
}

/// llama.cpp's description of `device`, if the plugin offers it.
fn find_device(project: &Project, llama: &Path, device: &str) -> Result<Option<String>> {
    let listing = cmd!(project.sh, "{llama} --list-devices").ignore_status().output()?;
    // The plugin says here which GPUs it found, or why it found none.
    io::stderr().write_all(&listing.stderr)?;
    ensure!(listing.status.success(), "listing devices failed ({})", listing.status);
    Ok(description(&String::from_utf8_lossy(&listing.stdout), device).map(Into::into))
}

/// Reads the output of `--list-devices`, where the device's memory follows its description.
fn description<'a>(listing: &'a str, device: &str) -> Option<&'a str> {
    let rest =
        listing.lines().find_map(|line| line.trim().strip_prefix(device)?.strip_prefix(": "))?;
    Some(rest.rsplit_once(" (").map_or(rest, |(description, _)| description))
}

fn generate(
    project: &Project,
    llama: &Path,
    model: &Path,
    device: &str,
    description: &str,
) -> Result<()> {
    let is_cpu = description.ends_with(ON_THE_CPU);
    if is_cpu {
        eprintln!(
            "==> There is no GPU to use, so {device} is the CPU. It runs the GPU kernels, and takes \
             about a minute to compile them and a second for each token."
        );
    }
    let tokens = if is_cpu { "16" } else { "64" };
    let generate = cmd!(
        project.sh,
        "{llama} -m {model} --device {device} -c 512 -n {tokens} --temp 0 -no-cnv --no-warmup -p {PROMPT}"
    );
    eprintln!("$ GGML_RS_LOG=info {generate}");
    // Idle threads of llama.cpp's CPU backend would spin on the cores that the CPU device needs.
    let generate = generate.env("GGML_RS_LOG", "info").env("OMP_WAIT_POLICY", "passive");
    let mut generate = Command::from(generate);
    // By a relative path, since a space would cut LD_PRELOAD in two.
    generate.current_dir(log_drain(project)?).env("LD_PRELOAD", format!("./{LOG_DRAIN}"));
    let (text, products) = run_counting(generate).context("llama.cpp could not generate text")?;
    ensure!(products > 0, "llama.cpp gave the plugin no matrix product to compute");
    println!("\n{}\n", text.trim());
    eprintln!(
        "==> That text was generated on {device}, {description}, where our kernels computed \
         {products} matrix products"
    );
    Ok(())
}

/// The folder of a library without which llama.cpp may exit before it has printed all its text.
fn log_drain(project: &Project) -> Result<PathBuf> {
    let source = "tests/conformance/harness/drain_log.c";
    project.cache.entry("log-drain", &project.sh.read_file(source)?, |folder, _| {
        project.sh.create_dir(folder)?;
        show(cmd!(project.sh, "g++ -shared -fPIC -x c {source} -o {folder}/{LOG_DRAIN}"))
    })
}

/// Runs a program, passing its log on. Returns its text, which the log would break up, and the
/// products that the plugin counted as its own.
fn run_counting(mut command: Command) -> Result<(String, u64)> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut products = 0;
    for line in BufReader::new(child.stderr.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        eprintln!("{line}");
        products += own_products(&line).unwrap_or(0);
    }
    // The text is far shorter than a pipe, so the program never waited for this.
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "it ended with {}", output.status);
    Ok((String::from_utf8_lossy(&output.stdout).into(), products))
}

/// Reads the plugin's line of counts.
fn own_products(line: &str) -> Option<u64> {
    let ours = line.split("; ").find_map(|group| group.strip_prefix("ours: "))?;
    ours.split(", ").find_map(|entry| entry.strip_prefix("MUL_MAT ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_device_counts() {
        let find = |listing| description(listing, "RS-SYCL0");
        let listing =
            "Available devices:\n  RS-SYCL0: EPYC (the CPU) (24102 MiB, 24102 MiB free)\n";
        assert_eq!(find(listing), Some("EPYC (the CPU)"));
        assert_eq!(find("Available devices:\n  SYCL0: Arc\n  BLAS: MKL (0 MiB)\n"), None);
        assert_eq!(find("no driver, so no RS-SYCL0: carrying on\n"), None);
    }

    #[test]
    fn only_our_own_products_count() {
        let line =
            "nodes: ours=9; ours: MUL 2, MUL_MAT 7; fused: MUL_MAT 4; refused: MUL_MAT 1 (x)";
        assert_eq!(own_products(line), Some(7));
        assert_eq!(own_products("nodes: ours=0; refused: MUL_MAT 1 (no kernel)"), None);
    }
}

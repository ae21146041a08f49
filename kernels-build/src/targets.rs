//! Writes the table that embeds a vendor's compiled modules.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use ggml_rs_core::{Architecture, Caps};
use ggml_rs_dispatch::uncovered;
use ggml_rs_kernels_common::Usage;

/// One module, compiled for one architecture.
pub struct Built {
    /// What it was compiled for.
    pub architecture: Architecture,
    /// The file with its code.
    pub path: PathBuf,
    /// Its kernels' symbols, each with what the compiler reported.
    pub kernels: Vec<(String, Usage)>,
}

impl Built {
    /// The symbols of its kernels that [spill](Usage::spills).
    pub fn spilling(&self) -> Vec<&String> {
        self.kernels.iter().filter(|kernel| kernel.1.spills()).map(|kernel| &kernel.0).collect()
    }
}

/// Writes `targets.rs` to `OUT_DIR`, for [`include_targets`](ggml_rs_kernels_common::include_targets). The modules
/// of one architecture must be neighbours.
///
/// # Errors
/// If leaving out the kernels that spill leaves an op with none, or the file cannot be written.
pub fn write_targets(modules: &[Built]) -> Result<()> {
    let mut table = String::from("&[\n");
    for modules in modules.chunk_by(|a, b| a.architecture == b.architecture) {
        let architecture = modules[0].architecture;
        let spilling: Vec<_> = modules.iter().flat_map(Built::spilling).collect();
        require_coverage(architecture, &spilling)?;
        if !spilling.is_empty() {
            println!("cargo::warning=on {architecture} these spill, and go unused: {spilling:?}");
        }
        writeln!(table, "Target {{ architecture: {architecture:?}, spilling: &{spilling:?},")?;
        writeln!(table, "images: &[")?;
        for Built { path, kernels, .. } in modules {
            let code = format!("&Aligned(*include_bytes!({path:?}))");
            writeln!(table, "Image {{ code: {code}, kernels: &{kernels:?} }},")?;
        }
        writeln!(table, "] }},")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("targets.rs"), table + "]\n")?)
}

fn require_coverage(architecture: Architecture, spilling: &[&String]) -> Result<()> {
    // A plugin's list is static. This one lasts only as long as the build script.
    let spilling: Vec<&str> = spilling.iter().map(|&symbol| &*symbol.clone().leak()).collect();
    let gaps = uncovered(&Caps { spilling: spilling.leak(), ..Caps::typical(architecture) });
    ensure!(gaps.is_empty(), "on {architecture}:\n{}", gaps.join("\n"));
    Ok(())
}

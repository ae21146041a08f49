//! AMD: clang from conda-forge. Building needs nothing of ROCm.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ggml_rs_core::Architecture;

use super::{Toolchain, Variables};
use crate::cache::setting;
use crate::project::Project;
use crate::setup::conda;

pub const TOOLCHAIN: Toolchain = Toolchain {
    name: "hip",
    variable: "GGML_RS_HIP_ARCHS",
    installed,
    set_up,
    simulated_libraries: &["libamdhip64.so.7"],
};

/// The kernel driver lists each GPU, so no ROCm tool is needed to ask.
fn installed(_: &Project) -> Vec<Architecture> {
    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes").into_iter().flatten().flatten();
    nodes
        .filter_map(|node| architecture(&fs::read_to_string(node.path().join("properties")).ok()?))
        .collect()
}

/// A node's `gfx_target_version` has two decimal digits for each hexadecimal one that ends its name.
fn architecture(properties: &str) -> Option<Architecture> {
    let version = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
    let version: u32 = version.parse().ok()?;
    let name = format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100);
    name.parse().ok().filter(|gpu: &Architecture| gpu.require_support().is_ok())
}

/// Puts clang where kernels-hip's build script looks, unless the user has named their own.
fn set_up(project: &Project) -> Result<Variables> {
    if setting("GGML_RS_CLANG").is_none() {
        llvm(project)?;
    }
    Ok(Vec::new())
}

/// The folder of clang, its linker, and the tools with which tests read code objects.
pub fn llvm(project: &Project) -> Result<PathBuf> {
    let specs = ["clang-22 22.1.*", "lld 22.1.*", "llvm-tools 22.1.*"];
    Ok(environment(project, "clang-22", &specs)?.join("bin"))
}

/// The prefix of AMD's real runtime, against which tests check what happens with no GPU.
pub fn runtime(project: &Project) -> Result<PathBuf> {
    environment(project, "hip-runtime", &["hip-runtime-amd ==6.3.3"])
}

fn environment(project: &Project, name: &str, specs: &[&str]) -> Result<PathBuf> {
    let create = |prefix: &_, work: &_| conda::create(project, prefix, work, specs);
    project.cache.entry(name, &specs.join(" "), create)
}

#[cfg(test)]
mod tests {
    use ggml_rs_core::Architecture::Hip;

    use super::*;

    #[test]
    fn the_kernel_drivers_versions_become_names() {
        let of =
            |version: u32| architecture(&format!("simd_count 8\ngfx_target_version {version}\n"));
        assert_eq!([90010, 110_501].map(of), [Some(Hip(0x90a)), Some(Hip(0x1151))]);
        // A CPU, and a GPU that has no kernels.
        assert_eq!([0, 80003].map(of), [None, None]);
    }
}

//! AMD: clang from conda-forge. Building needs nothing of ROCm.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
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

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// The kernel driver lists each GPU, so no ROCm tool is needed to ask.
fn installed(_: &Project) -> Result<Vec<Architecture>> {
    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes").into_iter().flatten().flatten();
    let of_node = |node: fs::DirEntry| {
        let properties = fs::read_to_string(node.path().join("properties")).ok()?;
        architecture(&node.file_name().to_string_lossy(), &properties, setting).transpose()
    };
    nodes.filter_map(of_node).collect()
}

/// What ROCm will take a node for. As in its `topology.c`, the node's own override comes first, then
/// the general one, and then `gfx_target_version`, which has two decimal digits for each part.
fn architecture(
    node: &str,
    properties: &str,
    setting: impl Fn(&str) -> Option<OsString>,
) -> Result<Option<Architecture>> {
    let version = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "));
    let Some(version @ 1..) = version.and_then(|it| it.parse::<u32>().ok()) else {
        return Ok(None);
    };
    let names = [format!("{OVERRIDE}_{node}"), OVERRIDE.into()];
    let Some((name, value)) = names.iter().find_map(|name| Some((name, setting(name)?))) else {
        return Ok(supported([version / 10_000, version / 100 % 100, version % 100]));
    };
    let text = value.to_string_lossy();
    let parts: Option<Vec<u32>> = text.trim().split('.').map(|part| part.parse().ok()).collect();
    let parts = parts.and_then(|parts| parts.try_into().ok());
    let parts = parts.with_context(|| format!("{name} is {text:?}, but must be like 10.3.0"))?;
    let gpu = supported(parts).with_context(|| {
        format!(
            "{name} is {text:?}, and there are no kernels for that; docs/install.md lists the cards"
        )
    })?;
    Ok(Some(gpu))
}

fn supported([major, minor, stepping]: [u32; 3]) -> Option<Architecture> {
    let name = format!("gfx{major}{minor:x}{stepping:x}");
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

    /// Node 1, with one variable set.
    fn with(version: u32, name: &str, value: &str) -> Result<Option<Architecture>> {
        let properties = format!("simd_count 8\ngfx_target_version {version}\n");
        architecture("1", &properties, |asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn the_kernel_drivers_versions_become_names() {
        let of = |version| with(version, "", "").unwrap();
        assert_eq!([90010, 110_501].map(of), [Some(Hip(0x90a)), Some(Hip(0x1151))]);
        // A CPU, and a GPU that has no kernels.
        assert_eq!([0, 80003].map(of), [None, None]);
    }

    #[test]
    fn a_gpu_is_what_its_override_says() {
        assert_eq!(with(100_301, OVERRIDE, "10.3.0").unwrap(), Some(Hip(0x1030)));
        assert_eq!(with(90012, OVERRIDE, " 9.0.10").unwrap(), Some(Hip(0x90a)));
        assert_eq!(with(0, OVERRIDE, "10.3.0").unwrap(), None);
        let of_node = |node| with(110_003, &format!("{OVERRIDE}_{node}"), "11.0.0").unwrap();
        assert_eq!([1, 2].map(of_node), [Some(Hip(0x1100)), Some(Hip(0x1103))]);
    }

    #[test]
    fn a_bad_override_is_named() {
        let error = |value| with(100_301, OVERRIDE, value).unwrap_err().to_string();
        assert_eq!(error("gfx1030"), format!("{OVERRIDE} is \"gfx1030\", but must be like 10.3.0"));
        assert!(error("8.0.3").contains("no kernels for that"));
    }
}

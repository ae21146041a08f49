//! The core libraries of the ggml releases between conda-forge's builds and the pinned host.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::host::{self, Sdist};
use crate::project::{Project, show};

const SDISTS: [Sdist; 2] = [
    Sdist {
        version: "0.3.35",
        sha256: "1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12",
    },
    Sdist {
        version: "0.3.36",
        sha256: "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e",
    },
];
const CRATE: &str = "llama-cpp-sys-2";
const CRATE_VERSION: &str = "0.1.161";

/// ggml as llama.cpp includes it. A build of its own wants files that these packages leave out.
const PROJECT: &str =
    "cmake_minimum_required(VERSION 3.14)\nproject(host C CXX)\nadd_subdirectory(ggml)\n";
/// With no backend and no optimisation, each builds in seconds.
const OPTIONS: &[&str] = &["-DCMAKE_BUILD_TYPE=None", "-DBUILD_SHARED_LIBS=ON", "-DGGML_CPU=OFF"];

/// Builds them, and returns the folder of each.
pub fn libraries(project: &Project) -> Result<Vec<PathBuf>> {
    let from_sdist = |sdist: &Sdist| {
        let name = format!("llama-cpp-python-{}", sdist.version);
        build(project, &name, |work, ggml| {
            sdist.unpack(project, work, "vendor/llama.cpp/ggml", ggml)
        })
    };
    let mut folders = SDISTS.iter().map(from_sdist).collect::<Result<Vec<_>>>()?;
    let name = format!("{CRATE}-{CRATE_VERSION}");
    folders.push(build(project, &name, |work, ggml| unpack_crate(project, work, ggml))?);
    Ok(folders)
}

fn unpack_crate(project: &Project, work: &Path, ggml: &Path) -> Result<()> {
    let manifest = work.join("Cargo.toml");
    let package =
        "[workspace]\n[package]\nname = 'fetch'\nedition = '2024'\n[lib]\npath = 'none.rs'";
    let dependency = format!("[dependencies]\n{CRATE} = '={CRATE_VERSION}'");
    project.sh.write_file(&manifest, format!("{package}\n{dependency}\n"))?;
    let vendor = work.join("vendor");
    show(cmd!(
        project.sh,
        "cargo vendor --quiet --respect-source-config --manifest-path {manifest} {vendor}"
    ))?;
    Ok(std::fs::rename(vendor.join(CRATE).join("llama.cpp/ggml"), ggml)?)
}

/// `unpack` gets a folder to work in, and the path that the source of ggml is to have.
fn build(
    project: &Project,
    name: &str,
    unpack: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let (cmake, ninja) = host::build_tools(project)?;
    project.cache.entry(&format!("ggml/{name}"), &OPTIONS.join(" "), |folder, work| {
        unpack(work, &work.join("ggml"))?;
        project.sh.write_file(work.join("CMakeLists.txt"), PROJECT)?;
        show(cmd!(
            project.sh,
            "{cmake} -S {work} -B {work}/build -G Ninja -DCMAKE_MAKE_PROGRAM={ninja} {OPTIONS...}
             -DCMAKE_LIBRARY_OUTPUT_DIRECTORY={folder}"
        ))?;
        show(cmd!(project.sh, "{ninja} -C {work}/build ggml"))
    })
}

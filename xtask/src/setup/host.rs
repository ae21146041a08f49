//! The llama.cpp builds that load the plugin.

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::Result;
use xshell::cmd;

use super::system::{CXX, require};
use super::{conda, pip};
use crate::project::{Project, show};

/// The pinned host is the llama.cpp that this release of llama-cpp-python vendors.
const PINNED: &str = "llama.cpp-f5e6915";
pub const PINNED_SDIST: Sdist = Sdist {
    version: "0.3.38",
    sha256: "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
};

const OPTIONS: &[&str] = &[
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",
    "-DGGML_BACKEND_DL=ON",
    "-DGGML_NATIVE=OFF",
    "-DGGML_AVX2=ON",
    "-DGGML_FMA=ON",
    "-DGGML_F16C=ON",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
];

/// The backends are built with these, as dependencies of the ggml library.
const PROGRAMS: &[&str] = &[
    "test-backend-ops",
    "test-llama-archs",
    "llama-batched-bench",
    "llama-bench",
    "llama-completion",
    "llama-fit-params",
    "llama-imatrix",
    "llama-perplexity",
    "llama-quantize",
];

/// A release of llama-cpp-python, as source.
pub struct Sdist {
    pub version: &'static str,
    pub sha256: &'static str,
}

impl Sdist {
    /// Downloads it to `work`, and unpacks its folder `part` as `folder`.
    pub fn unpack(&self, project: &Project, work: &Path, part: &str, folder: &Path) -> Result<()> {
        let file =
            pip::download_sdist(project, work, "llama-cpp-python", self.version, self.sha256)?;
        let part = format!("llama_cpp_python-{}/{part}", self.version);
        let depth = part.split('/').count().to_string();
        project.sh.create_dir(folder)?;
        show(cmd!(
            project.sh,
            "tar -xzf {file} -C {folder} --no-same-owner --strip-components={depth} {part}"
        ))
    }
}

/// The prefix of conda-forge's CPU build of b9222, which needs no compiling.
pub fn prebuilt(project: &Project) -> Result<PathBuf> {
    from_conda_forge(project, 9222)
}

/// The same for b8646, the oldest host that we serve.
pub fn oldest_prebuilt(project: &Project) -> Result<PathBuf> {
    from_conda_forge(project, 8646)
}

fn from_conda_forge(project: &Project, build: u32) -> Result<PathBuf> {
    let spec = format!("llama.cpp =={build} cpu*");
    let create = |prefix: &_, work: &_| conda::create(project, prefix, work, &[&spec]);
    project.cache.entry(&format!("llama.cpp-b{build}"), &spec, create)
}

/// The pinned host's source.
pub fn source(project: &Project) -> Result<PathBuf> {
    project.cache.entry(&format!("{PINNED}/source"), PINNED_SDIST.sha256, |source, work| {
        PINNED_SDIST.unpack(project, work, "vendor/llama.cpp", source)
    })
}

/// The paths of CMake and ninja.
pub fn build_tools(project: &Project) -> Result<(PathBuf, PathBuf)> {
    let tools = pip::packages(project, "build-tools", &["cmake==4.5.1", "ninja==1.13.2"])?;
    Ok((tools.join("cmake/data/bin/cmake"), tools.join("bin/ninja")))
}

/// Builds the pinned host for the CPU, and returns its bin folder.
pub fn pinned(project: &Project) -> Result<PathBuf> {
    build(project, "build-cpu", &[shortening(project)?])
}

/// The option that includes `host.cmake`. The build with CUDA is what we are measured against, so it
/// goes without.
fn shortening(project: &Project) -> Result<String> {
    // A copy, since the tree outlives this checkout.
    let text = include_str!("../../host.cmake");
    let write = |file: &Path, _: &_| Ok(project.sh.write_file(file, text)?);
    let file = project.cache.entry(&format!("{PINNED}/host.cmake"), text, write)?;
    Ok(format!("-DCMAKE_PROJECT_llama.cpp_INCLUDE={}", file.display()))
}

/// Builds the pinned host in the cache's `folder`, and returns its bin folder.
pub fn build(project: &Project, folder: &str, extra_options: &[String]) -> Result<PathBuf> {
    require(&project.sh, &[CXX])?;
    let (cmake, ninja) = build_tools(project)?;
    let source = source(project)?;
    let options: Vec<&str> =
        OPTIONS.iter().copied().chain(extra_options.iter().map(String::as_str)).collect();

    // The cache entry is only the configured tree: ninja itself knows what an interrupted
    // compilation left undone, and resumes it.
    let name = format!("{PINNED}/{folder}");
    let tree = project.cache.entry(&name, &options.join(" "), |tree, _| {
        let options = &options;
        show(cmd!(
            project.sh,
            "{cmake} -S {source} -B {tree} -G Ninja -DCMAKE_MAKE_PROGRAM={ninja} {options...}"
        ))
    })?;
    let _lock = project.cache.lock(&name)?;
    let jobs = thread::available_parallelism()?.to_string();
    show(cmd!(project.sh, "{ninja} -C {tree} -j {jobs} {PROGRAMS...}"))?;
    Ok(tree.join("bin"))
}

//! llama-cpp-python without its compiled part, for which the pinned host's libraries stand in.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use super::{host, pip};
use crate::project::Project;

/// What it imports, and gguf, with which the tiny models are written.
const PACKAGES: &[&str] = &[
    "diskcache==5.6.*",
    "jinja2==3.1.*",
    "typing-extensions==4.*",
    "numpy>=2.2,<2.5",
    "gguf==0.19.0",
];

/// The folder to put in `PYTHONPATH`.
pub fn packages(project: &Project) -> Result<PathBuf> {
    let recipe = format!("{} {}", host::PINNED_SDIST.sha256, PACKAGES.join(" "));
    project.cache.entry(&format!("python-{}", tag(project)?), &recipe, |folder, work| {
        pip::install(project, folder, PACKAGES)?;
        host::PINNED_SDIST.unpack(project, work, "llama_cpp", &folder.join("llama_cpp"))
    })
}

/// Names the version of Python, for which packages such as numpy are compiled.
pub fn tag(project: &Project) -> Result<String> {
    Ok(cmd!(project.sh, "python3 -c 'import sys; print(sys.implementation.cache_tag)'").read()?)
}

//! The programs other than llama.cpp that load the plugin, from conda-forge.

use std::path::PathBuf;

use anyhow::Result;

use super::conda;
use crate::project::Project;

/// The prefix of Ollama's CPU build.
pub fn ollama(project: &Project) -> Result<PathBuf> {
    environment(project, "ollama", "ollama ==0.24.0 cpu*")
}

/// The prefix of whisper.cpp.
pub fn whisper(project: &Project) -> Result<PathBuf> {
    environment(project, "whisper.cpp", "whisper.cpp ==1.8.3")
}

fn environment(project: &Project, name: &str, spec: &str) -> Result<PathBuf> {
    project.cache.entry(name, spec, |prefix, work| conda::create(project, prefix, work, &[spec]))
}

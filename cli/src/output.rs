//! Where results go: the terminal, and the files that the user names.

use std::fmt::Display;
use std::fs;
use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::builder::TypedValueParser;
use ggml_rs_core::text::printable;
use serde::Serialize;

use crate::arguments;

/// What stands for standard output in place of a file.
pub const STANDARD: &str = "-";

/// A file to write, or standard output.
#[derive(Clone)]
pub struct Output(PathBuf);

/// Refuses a bad place before a minute is spent on measuring.
pub fn parser() -> impl TypedValueParser<Value = Output> {
    arguments::path().try_map(|file| {
        let is_model = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf"));
        ensure!(!is_model, "that would overwrite a model; name the model with -m");
        ensure!(!file.is_dir(), "that is a folder; name a file");
        let folder = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "there is no folder {}; make it first", folder.display());
        Ok(Output(file))
    })
}

impl Output {
    pub fn is_standard(&self) -> bool {
        self.0 == Path::new(STANDARD)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        if self.is_standard() {
            return Ok(stdout().write_all(text.as_bytes())?);
        }
        let file = self.0.display();
        fs::write(&self.0, text)
            .map_err(|cause| anyhow!("cannot write {file}: {cause}; name another file"))
    }

    pub fn write_json(&self, value: &impl Serialize) -> Result<()> {
        self.write(&(serde_json::to_string_pretty(value)? + "\n"))
    }
}

/// Prints `text` for people: on standard output, unless one of `outputs` has taken that.
pub fn show(outputs: &[&Option<Output>], text: impl Display) -> Result<()> {
    let text = printable(&text.to_string());
    let is_taken = outputs.iter().copied().flatten().any(Output::is_standard);
    Ok(if is_taken {
        stderr().write_all(text.as_bytes())
    } else {
        stdout().write_all(text.as_bytes())
    }?)
}

/// A line on standard error. That nobody reads it is no reason to stop.
pub fn notify(line: impl Display) {
    _ = writeln!(stderr(), "{}", printable(&line.to_string()));
}

//! The lines that `doctor` prints.

use std::fmt::Display;

use anyhow::{Result, bail};

use crate::output;

/// Prints each finding as it is made, and counts the problems.
#[derive(Default)]
pub struct Report {
    problems: usize,
}

impl Report {
    pub fn fine(&mut self, finding: impl Display) {
        print(format_args!("ok       {finding}"));
    }

    /// Something that works, but could be better.
    pub fn warning(&mut self, finding: impl Display, mend: impl Display) {
        print(format_args!("warning  {finding}\n         mend: {mend}"));
    }

    /// Something that keeps a model from running on the GPU.
    pub fn problem(&mut self, finding: impl Display, mend: impl Display) {
        self.problems += 1;
        print(format_args!("PROBLEM  {finding}\n         mend: {mend}"));
    }

    pub fn verdict(self) -> Result<()> {
        match self.problems {
            0 => print(format_args!(
                "No problems. Start a server with `ggml-rs run -- llama-server -m MODEL`."
            )),
            1 => bail!("found 1 problem; its mend is above"),
            count => bail!("found {count} problems; their mends are above"),
        }
        Ok(())
    }
}

/// The exit status is the verdict, whether or not anyone reads on.
fn print(line: impl Display) {
    _ = output::show(&[], format_args!("{line}\n"));
}

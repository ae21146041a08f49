//! The lines that `doctor` prints.

use std::fmt::Display;

use anyhow::{Result, bail};

/// Prints each finding as it is made, and counts the problems.
#[derive(Default)]
pub struct Report {
    problems: usize,
}

impl Report {
    pub fn fine(&mut self, finding: impl Display) {
        println!("ok       {finding}");
    }

    /// Something that works, but could be better.
    pub fn warning(&mut self, finding: impl Display, mend: impl Display) {
        println!("warning  {finding}\n         mend: {mend}");
    }

    /// Something that keeps a model from running on the GPU.
    pub fn problem(&mut self, finding: impl Display, mend: impl Display) {
        self.problems += 1;
        println!("PROBLEM  {finding}\n         mend: {mend}");
    }

    pub fn verdict(self) -> Result<()> {
        match self.problems {
            0 => {
                println!("No problems. Start a server with `ggml-rs run -- llama-server -m MODEL`.")
            }
            1 => bail!("found 1 problem"),
            count => bail!("found {count} problems"),
        }
        Ok(())
    }
}

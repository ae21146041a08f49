//! What is to be tuned: the options, turned into matmuls and ranges of tokens.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ggml_rs_dispatch::{Key, Tokens};
use ggml_rs_tuning::case::{self, Case, MatmulCase};

use super::range::ranges;
use crate::model::{self, Layer};

/// The matmuls of Llama 3 8B in Q4_K_M and Q8_0, and the experts of Qwen3-30B-A3B in Q4_K_M. The
/// number of tokens is there only to make each a case.
const STANDARD: [&str; 5] = [
    "mul_mat:q4_K,q8_0:4096x4096,4096x1024,14336x4096:1",
    "mul_mat:q6_K:4096x1024,14336x4096:1",
    "swiglu:q4_K,q8_0:4096x14336:1",
    "swiglu_id:q4_K:2048x768:1",
    "mul_mat_id:q4_K,q6_K:768x2048:1",
];

/// Logits are wanted for a batch of llama.cpp's default size at most, and take gigabytes beyond.
const OUTPUT_TOKENS: usize = 512;

#[derive(clap::Args)]
pub struct Subject {
    /// Tune the matmuls of this model [default: those of some common models]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Tune the ranges that hold these cases, such as mul_mat:q4_K:4096x4096:1,512; may be repeated
    #[arg(long = "case", value_name = "SPEC", conflicts_with_all = ["model", "tokens"])]
    specs: Vec<String>,
    /// The numbers of tokens to tune for
    #[arg(long, value_name = "RANGE", default_value = "1-4096", value_parser = bounded)]
    tokens: Tokens,
}

fn bounded(text: &str) -> Result<Tokens> {
    let tokens: Tokens = text.parse()?;
    ensure!(tokens.last <= 1 << 16, "the range must end, at 65536 at the latest");
    Ok(tokens)
}

/// One range of one matmul.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Job {
    pub key: Key,
    pub tokens: Tokens,
    /// The number of tokens that was asked for, or else the last.
    pub focus: usize,
}

impl Subject {
    /// Those of one matmul are neighbours, and in rising order.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs: Vec<Job> = match &self.model {
            Some(path) => model::layers(path)?.iter().flat_map(|l| self.jobs_of(l)).collect(),
            None if self.specs.is_empty() => {
                let layer = |matmul: MatmulCase| Layer { key: matmul.key, is_output: false };
                let layers = matmuls(&STANDARD)?.into_iter().map(layer);
                layers.flat_map(|layer| self.jobs_of(&layer)).collect()
            }
            None => matmuls(&self.specs)?.into_iter().map(job_around).collect(),
        };
        ensure!(!jobs.is_empty(), "no matmul is used with {} tokens", self.tokens);
        jobs.sort_by_key(|job| (job.key, job.focus));
        Ok(jobs)
    }

    fn jobs_of(&self, &Layer { key, is_output }: &Layer) -> Vec<Job> {
        let wanted = ranges(self.tokens).filter(|range| !is_output || range.last <= OUTPUT_TOKENS);
        wanted.map(|tokens| Job { key, tokens, focus: tokens.last }).collect()
    }
}

fn job_around(MatmulCase { key, tokens }: MatmulCase) -> Job {
    let last = tokens.next_power_of_two().min(i32::MAX as usize);
    Job { key, tokens: Tokens { first: last / 2 + 1, last }, focus: tokens }
}

fn matmuls(specs: &[impl AsRef<str>]) -> Result<Vec<MatmulCase>> {
    let matmul = |case| match case {
        Case::Matmul(matmul) => Ok(matmul),
        Case::TopK(_) => bail!("{case} has nothing to tune: only matmuls have several kernels"),
    };
    case::parse_all(specs)?.into_iter().map(matmul).collect()
}

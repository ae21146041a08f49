//! What is to be tuned: the options, turned into matmuls and ranges of tokens.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ggml_rs_dispatch::{Key, Tokens};
use ggml_rs_tuning::case::{self, Case, MatmulCase};

use super::whole::STEPS;
use crate::arguments::TokenList;
use crate::model::{self, Layer, Source};

/// Logits are wanted for a batch of llama.cpp's default size at most, and take gigabytes beyond.
const OUTPUT_TOKENS: usize = 512;

#[derive(clap::Args)]
pub struct Subject {
    #[command(flatten)]
    source: Source,
    /// Tune the ranges that hold these cases, such as mul_mat:q4_K:4096x4096:1,512; may be repeated
    /// [default: the matmuls of the model, or else of some common models]
    #[arg(long = "case", value_name = "SPEC", conflicts_with_all = ["source", "tokens"])]
    specs: Vec<String>,
    /// The numbers of tokens to tune for, such as 1,4-16,512
    #[arg(long, value_name = "LIST", default_value = "1-4096", value_parser = TokenList::parse)]
    tokens: TokenList,
    /// Tune for 1, 4, 16, 20, 40 and 512 tokens only, and in fewer rounds
    #[arg(long, conflicts_with_all = ["specs", "tokens"])]
    pub quick: bool,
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
    /// The model, if one is named.
    pub fn file(&self) -> Result<Option<PathBuf>> {
        self.source.file()
    }

    /// The sizes of step at which it is to be timed as a whole.
    pub fn steps(&self) -> Vec<(usize, Tokens)> {
        let is_wanted =
            |step: &(usize, Tokens)| self.tokens.ranges().any(|it| it.overlaps(&step.1));
        STEPS.into_iter().filter(is_wanted).collect()
    }

    /// Those of one matmul are neighbours, and in rising order.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs: Vec<Job> = if self.specs.is_empty() {
            let layers = model::layers_or_common(self.file()?.as_deref())?;
            case::within_limit(layers.len() * self.tokens.ranges().count())?;
            layers.iter().flat_map(|layer| self.jobs_of(layer)).collect()
        } else {
            matmuls(&self.specs)?.into_iter().map(job_around).collect()
        };
        ensure!(!jobs.is_empty(), "no matmul is used with so many tokens; give --tokens fewer");
        jobs.sort_by_key(|job| (job.key, job.focus));
        Ok(jobs)
    }

    fn jobs_of(&self, &Layer { key, is_output }: &Layer) -> Vec<Job> {
        let wanted = self.tokens.ranges().filter(|range| !is_output || range.last <= OUTPUT_TOKENS);
        let is_a_step = |range: &Tokens| STEPS.iter().any(|step| range.contains(step.0));
        let wanted = wanted.filter(|range| !self.quick || is_a_step(range));
        wanted.map(|tokens| Job { key, tokens, focus: tokens.last }).collect()
    }
}

fn job_around(MatmulCase { key, tokens }: MatmulCase) -> Job {
    let last = tokens.next_power_of_two().min(i32::MAX as usize);
    Job { key, tokens: Tokens { first: last / 2 + 1, last }, focus: tokens }
}

fn matmuls(specs: &[String]) -> Result<Vec<MatmulCase>> {
    let matmul = |case| match case {
        Case::Matmul(matmul) => Ok(matmul),
        Case::TopK(_) => bail!(
            "{case} has nothing to tune: only matmuls have several kernels; `ggml-rs bench --case {case}` times it"
        ),
    };
    case::parse_all(specs)?.into_iter().map(matmul).collect()
}

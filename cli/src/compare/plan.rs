//! What a comparison is to measure.

use std::fmt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use ggml_rs_client::llama::Placement;
use serde::{Deserialize, Serialize};

use crate::model;

/// The most tokens in a step that is more like decoding, of several sequences or of a draft, than
/// like reading a prompt.
pub(super) const FEW_TOKENS: usize = 32;

/// A large model may take minutes to load, or over a prompt on the CPU.
pub const TIMEOUT_SECONDS: u32 = 600;

pub struct Plan {
    pub setup: Setup,
    /// Names with commas between them. `None` leaves the choice to us.
    pub stock_devices: Option<String>,
    /// At least one.
    pub tests: Vec<Test>,
    /// One more, whose depth is chosen by how fast the first round went.
    pub long: Option<Test>,
    /// How often each side has its turn.
    pub rounds: usize,
    /// After this long, only the rounds that a result needs are begun.
    pub patience: Option<Duration>,
    /// The longest that a side may take over one test.
    pub timeout: Duration,
    /// Whether our side obeys `GGML_RS_FORCE`.
    pub obeys_user_rules: bool,
}

/// How both sides hold the model.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The first part, if it is split.
    pub file: PathBuf,
    #[serde(flatten)]
    pub placement: Placement,
    pub threads: u16,
}

impl Setup {
    /// `file` may be any part of the model.
    pub fn new(file: &Path, mut placement: Placement, threads: Option<u16>) -> Result<Self> {
        let threads = threads.unwrap_or_else(cores);
        placement.cpu_moe_layers = placement.cpu_moe_layers.min(model::layer_count(file)?);
        Ok(Self { file: model::first_part(file)?, placement, threads })
    }
}

/// llama.cpp leaves the second thread of each core idle too.
fn cores() -> u16 {
    let allowed = thread::available_parallelism().map_or(1, usize::from);
    sysinfo::System::physical_core_count().unwrap_or(allowed).clamp(1, allowed.min(512)) as u16
}

/// One of llama-bench's tests. It prints as the name that it has there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Test {
    /// The tokens of one step, of which the last gets logits.
    pub step: usize,
    /// The steps of one run.
    pub steps: usize,
    /// The tokens that the context holds as a run starts.
    pub depth: usize,
}

impl Test {
    pub fn prompt(tokens: usize) -> Self {
        Self { step: tokens, steps: 1, depth: 0 }
    }

    pub fn decode(tokens: usize) -> Self {
        Self { step: 1, steps: tokens, depth: 0 }
    }

    /// Those of one run.
    pub fn tokens(self) -> usize {
        self.step * self.steps
    }

    /// Where it comes in a table: prompts, then steps from the smallest, then long contexts.
    pub fn rank(self) -> impl Ord {
        (self.depth, self.step <= FEW_TOKENS, self.step)
    }

    /// What it stands for, in plain words.
    pub fn work(self) -> String {
        match self {
            Self { depth: 1.., .. } => "long context".into(),
            Self { step: 1, .. } => "decode".into(),
            Self { step: ..=FEW_TOKENS, .. } => format!("{} tokens a step", self.step),
            _ => "prompt".into(),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.step == 1 { "tg" } else { "pp" }, self.tokens())?;
        if self.depth > 0 { write!(f, " @ d{}", self.depth) } else { Ok(()) }
    }
}

//! The ops that are timed and checked, and how much work each is.

mod spec;

use ggml_rs_core::{Format, Tensor};
use ggml_rs_dispatch::Key;
use ggml_rs_ops::Op;
pub use spec::{matmul_name, parse, parse_all, within_limit};

const STANDARD: &[&str] = &[
    "top_k:131072x1:2048",
    "top_k:8192x1:2048",
    "top_k:151936x1:40",
    "top_k:200000x16:32",
    "top_k:24576x65:2048",
    "top_k:65536x512:2048",
    "top_k:256x4096:8",
    "top_k:2x65536:1",
    "top_k:131072x1:2048:flat",
    "top_k:65536x512:2048:masked",
    "mul_mat:q4_K,q5_K,q6_K,q8_0,q4_0,iq4_xs,f16:4096x14336:1,8,32,128,512,4096",
    "mul_mat:q4_K:4096x4096:1,512",
    "mul_mat:iq4_xs:17408x5120:256,512,1024,4096",
    "swiglu:q4_K,q5_K,q8_0:5120x17408:1,512,4096",
    "mul_mat_id:q4_K:2048x768:1,32,512,4096",
];

/// The standard list: shapes from real models, from one token to a full batch.
pub fn standard() -> Vec<Case> {
    parse_all(STANDARD).expect("the standard specs are valid")
}

/// One op at one size. It prints as the spec that [`parse`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// TOP_K.
    TopK(TopK),
    /// A matmul.
    Matmul(MatmulCase),
}

/// The `k` largest values of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopK {
    /// Values in a row.
    pub columns: usize,
    /// Rows.
    pub rows: usize,
    /// Indices wanted from each row.
    pub k: usize,
    /// How the values are distributed.
    pub scores: Scores,
}

/// The distribution of TOP_K's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scores {
    /// Standard normal.
    Normal,
    /// All within 0.05%, so the leading bits tell none apart.
    Flat,
    /// Mostly minus infinity, as under an attention mask.
    Masked,
}

/// Weights times F32 activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatmulCase {
    /// The op and its weights.
    pub key: Key,
    /// Rows of activations.
    pub tokens: usize,
}

impl Case {
    /// The op that the planner is given, with no addresses.
    pub fn op(&self) -> Box<dyn Op> {
        match *self {
            Self::Matmul(MatmulCase { key, tokens }) => Box::new(key.at(tokens)),
            Self::TopK(TopK { columns, rows, k, .. }) => {
                let tensor = |format, width: usize| {
                    Tensor::packed(format, [width as u64, rows as u64, 1, 1], 0)
                };
                let (input, output) = (tensor(Format::F32, columns), tensor(Format::I32, k));
                Box::new(ggml_rs_ops::top_k::TopK { input, output })
            }
        }
    }

    /// The bytes that one run has to read.
    pub fn bytes_read(&self) -> f64 {
        match self {
            Self::TopK(case) => 4.0 * case.columns as f64 * case.rows as f64,
            Self::Matmul(case) => {
                case.matrices_read() * case.matrix_bytes() + case.activation_bytes()
            }
        }
    }

    /// The bytes of one run's result.
    pub fn bytes_written(&self) -> f64 {
        match self {
            Self::TopK(case) => 4.0 * case.k as f64 * case.rows as f64,
            Self::Matmul(case) => 4.0 * case.results(),
        }
    }

    /// The device memory that one copy takes.
    pub fn bytes_held(&self) -> f64 {
        let Self::Matmul(case) = self else { return self.bytes_read() + self.bytes_written() };
        let results = if case.key.gated { 3.0 } else { 1.0 };
        case.matrices() as f64 * case.matrix_bytes()
            + case.activation_bytes()
            + results * self.bytes_written()
    }

    /// Multiplications and additions in one run.
    pub fn flops(&self) -> f64 {
        let Self::Matmul(case) = self else { return 0.0 };
        2.0 * (case.key.matrix.depth * case.lanes()) as f64 * case.results()
    }
}

impl MatmulCase {
    /// Tensors of weights: two with a gate.
    pub fn lanes(&self) -> usize {
        1 + usize::from(self.key.gated)
    }

    /// Matrices in each of those.
    pub fn experts(&self) -> usize {
        self.key.routing.map_or(1, |routing| routing.experts)
    }

    /// Weight matrices in memory.
    pub fn matrices(&self) -> usize {
        self.lanes() * self.experts()
    }

    /// Result rows for each token.
    pub fn slots(&self) -> usize {
        self.key.routing.map_or(1, |routing| routing.used)
    }

    /// Bytes in a row of weights.
    pub fn row_bytes(&self) -> usize {
        self.key.format.row_bytes(self.key.matrix.depth as u64) as usize
    }

    fn results(&self) -> f64 {
        self.key.matrix.rows as f64 * (self.slots() * self.tokens) as f64
    }

    /// Random routing leaves some experts unread; this is the expected number of the others.
    fn matrices_read(&self) -> f64 {
        let skipped_by_one_token = 1.0 - self.slots() as f64 / self.experts() as f64;
        self.matrices() as f64 * (1.0 - skipped_by_one_token.powf(self.tokens as f64))
    }

    fn matrix_bytes(&self) -> f64 {
        self.row_bytes() as f64 * self.key.matrix.rows as f64
    }

    fn activation_bytes(&self) -> f64 {
        4.0 * self.key.matrix.depth as f64 * self.tokens as f64
    }
}

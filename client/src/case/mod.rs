//! The ops that are timed and checked, and how much work each is.

mod spec;

pub use spec::parse;

use crate::Format;

/// Experts in a MUL_MAT_ID case, as in Qwen3-30B-A3B.
pub const EXPERTS: usize = 128;
/// Experts that each token is routed to.
pub const EXPERTS_USED: usize = 8;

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
    STANDARD.iter().flat_map(|spec| parse(spec).expect("the standard specs are valid")).collect()
}

/// One op at one size. It prints as the spec that [`parse`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// TOP_K.
    TopK(TopK),
    /// A matrix product.
    Product(Product),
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
pub struct Product {
    /// Which op.
    pub op: ProductOp,
    /// The weights' format.
    pub format: Format,
    /// The shared dimension, K.
    pub depth: usize,
    /// Rows of one weight matrix, N.
    pub rows: usize,
    /// Rows of activations.
    pub tokens: usize,
}

/// The kinds of product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProductOp {
    /// One MUL_MAT.
    MulMat,
    /// The gate and up products and their SWIGLU.
    Swiglu,
    /// MUL_MAT_ID with [`EXPERTS_USED`] of [`EXPERTS`].
    MulMatId,
}

impl Case {
    /// The bytes that one run has to read.
    pub fn bytes_read(&self) -> f64 {
        match self {
            Self::TopK(case) => 4.0 * case.columns as f64 * case.rows as f64,
            Self::Product(case) => {
                case.matrices_read() * case.matrix_bytes() + case.activation_bytes()
            }
        }
    }

    /// The bytes of one run's result.
    pub fn bytes_written(&self) -> f64 {
        match self {
            Self::TopK(case) => 4.0 * case.k as f64 * case.rows as f64,
            Self::Product(case) => 4.0 * case.rows as f64 * (case.slots() * case.tokens) as f64,
        }
    }

    /// The device memory that one copy takes.
    pub fn bytes_held(&self) -> f64 {
        let Self::Product(case) = self else { return self.bytes_read() + self.bytes_written() };
        let results = if case.op == ProductOp::Swiglu { 3.0 } else { 1.0 };
        case.matrices() as f64 * case.matrix_bytes()
            + case.activation_bytes()
            + results * self.bytes_written()
    }

    /// Multiplications and additions in one run.
    pub fn flops(&self) -> f64 {
        let Self::Product(case) = self else { return 0.0 };
        let products = if case.op == ProductOp::Swiglu { 2 } else { case.slots() };
        2.0 * case.depth as f64 * case.rows as f64 * (case.tokens * products) as f64
    }
}

impl Product {
    /// Weight matrices in memory.
    pub(crate) fn matrices(&self) -> usize {
        match self.op {
            ProductOp::MulMat => 1,
            ProductOp::Swiglu => 2,
            ProductOp::MulMatId => EXPERTS,
        }
    }

    /// Result rows for each token.
    pub(crate) fn slots(&self) -> usize {
        if self.op == ProductOp::MulMatId { EXPERTS_USED } else { 1 }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.format.row_bytes(self.depth as u64) as usize
    }

    /// Random routing leaves some experts unread; this is the expected number of the others.
    fn matrices_read(&self) -> f64 {
        let skipped_by_one_token = 1.0 - EXPERTS_USED as f64 / EXPERTS as f64;
        let unread = match self.op {
            ProductOp::MulMatId => skipped_by_one_token.powf(self.tokens as f64),
            _ => 0.0,
        };
        self.matrices() as f64 * (1.0 - unread)
    }

    fn matrix_bytes(&self) -> f64 {
        self.row_bytes() as f64 * self.rows as f64
    }

    fn activation_bytes(&self) -> f64 {
        4.0 * self.depth as f64 * self.tokens as f64
    }
}

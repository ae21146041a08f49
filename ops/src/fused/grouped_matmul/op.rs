//! What a group of matmuls computes.

use crate::common::Weight;
use crate::fused::heads::HeadsPart;
use crate::matmul::Matmul;

/// Matmuls of one input, none of which reads or writes the output of another.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedMatmul {
    /// Applied to each row of the input first. Its result is not written.
    pub norm: Option<InputNorm>,
    /// Or else the size of the runs of one token that go through a Hadamard transform.
    pub hadamard: Option<u64>,
    /// The matmuls. No output overlaps the input or the norm's weights.
    pub matmuls: Vec<Matmul>,
    /// Each is applied to all the results of one matmul; see `heads.rs`.
    pub heads: Vec<HeadsPart>,
}

impl GroupedMatmul {
    /// With nothing before or after them.
    pub fn of(matmuls: Vec<Matmul>) -> Self {
        Self { norm: None, hadamard: None, matmuls, heads: Vec::new() }
    }
}

/// `x / sqrt(mean(x^2) + epsilon) * weight`
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct InputNorm {
    pub weight: Weight,
    pub epsilon: f32,
}

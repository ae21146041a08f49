//! What a group of matmuls computes.

use crate::common::Weight;
use crate::matmul::Matmul;

/// Matmuls of one input, none of which reads or writes the output of another.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupedMatmul {
    /// Applied to each row of the input first. Its result is not written.
    pub norm: Option<InputNorm>,
    /// The matmuls. No output overlaps the input or the norm's weights.
    pub matmuls: Vec<Matmul>,
}

/// `x / sqrt(mean(x^2) + epsilon) * weight`
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct InputNorm {
    pub weight: Weight,
    pub epsilon: f32,
}

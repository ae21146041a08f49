//! The operations that kernels compute, free of ggml's numbering and layout.

use crate::Tensor;

/// One unit of work: a ggml node, or several fused.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Op {
    TopK(TopK),
    MulMat(MulMat),
    Glu(Glu),
    Binary(Binary),
    Scale(Scale),
    Fill(Fill),
    Convert(Convert),
    GetRows(GetRows),
    SetRows(SetRows),
    Rope(Rope),
}

/// The indices of each row's largest values, in no particular order.
#[derive(Clone, Debug, PartialEq)]
pub struct TopK {
    /// The values.
    pub input: Tensor,
    /// I32 indices; its row length is k.
    pub output: Tensor,
}

/// `output[n, t] = sum over k of weights[k, n] * input[k, t]`, plane by plane. Each plane of the
/// weights serves a run of consecutive input planes.
#[derive(Clone, Debug, PartialEq)]
pub struct MulMat {
    /// `[K, N, ..]`. With a gate, these are the up weights.
    pub weights: Tensor,
    /// `[K, T, ..]`: the activations of T tokens.
    pub input: Tensor,
    /// `[N, T, ..]`, F32.
    pub output: Tensor,
    /// How far the activations may be narrowed.
    pub precision: Precision,
    /// A second product over the same input, combined with the first as a [`Glu`] would.
    pub gate: Option<Gate>,
    /// An F32 tensor added last. Each dimension matches the output's or is 1. It is the output
    /// itself or does not overlap it.
    pub addend: Option<Tensor>,
    /// No kernel writes the weights, so they may be read while earlier kernels still run.
    pub constant_weights: bool,
    /// The output overlaps the input, as the allocator allows once nodes are fused.
    pub overwrites_input: bool,
    /// The weights are a Hadamard matrix, for which a backend may have a faster transform.
    pub hadamard: bool,
}

impl MulMat {
    /// A plain product with no hints.
    pub fn new(weights: Tensor, input: Tensor, output: Tensor) -> Self {
        Self {
            weights,
            input,
            output,
            precision: Precision::Any,
            gate: None,
            addend: None,
            constant_weights: false,
            overwrites_input: false,
            hadamard: false,
        }
    }
}

/// The narrowest form that a product's activations may take. Sums are always F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Eight bits with a scale per block.
    Any,
    /// FP16 with a scale per token.
    F16,
    /// BF16's range for every element.
    BF16,
    /// No narrowing.
    F32,
}

/// The gate half of a fused gated product.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// Weights with the shape of the up weights.
    pub weights: Tensor,
    /// How gate and up combine.
    pub activation: Activation,
}

/// How a gated linear unit combines gate `g` and up `u`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `g * sigmoid(g) * u`
    SwiGlu,
    /// `G * sigmoid(G) * U`, where `G = min(g, limit)` and `U` is `u` clamped to the limit.
    SwiGluClamp {
        /// The clamp.
        limit: f32,
    },
    /// `G * sigmoid(alpha * G) * (U + 1)`, with `G` and `U` as above.
    SwiGluOai {
        /// The sigmoid's slope.
        alpha: f32,
        /// The clamp.
        limit: f32,
    },
    /// `gelu(g) * u`, with the tanh approximation.
    GeGlu,
}

/// A gated linear unit. All three tensors have one shape.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Glu {
    pub gate: Tensor,
    pub up: Tensor,
    pub output: Tensor,
    pub activation: Activation,
}

/// An element-wise operation whose right side repeats to fill the left side's shape.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Binary {
    pub operator: Operator,
    pub left: Tensor,
    pub right: Tensor,
    pub output: Tensor,
}

/// The arithmetic of a [`Binary`] op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Mul,
}

/// `output = input * factor + bias`
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Scale {
    pub input: Tensor,
    pub output: Tensor,
    pub factor: f32,
    pub bias: f32,
}

/// Sets every element to one value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Fill {
    pub output: Tensor,
    pub value: f32,
}

/// Copies elements in order between tensors of any shape, strides and format: ggml's CPY, CONT
/// and DUP.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Convert {
    pub input: Tensor,
    pub output: Tensor,
}

/// `output[.., i, p, q] = table[.., indices[i, p, q], p, q]`
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct GetRows {
    pub table: Tensor,
    pub indices: Tensor,
    pub output: Tensor,
}

/// `output[.., indices[i, p, q], p, q] = rows[.., i, p, q]`, with the indices repeating over `p`
/// and `q`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SetRows {
    pub rows: Tensor,
    pub indices: Tensor,
    pub output: Tensor,
}

/// Rotary position embedding, which shifting a KV cache applies in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// `[head size, heads, tokens, ..]`
    pub input: Tensor,
    /// One I32 position per token.
    pub positions: Tensor,
    /// An F32 divisor for each pair's frequency.
    pub frequency_factors: Option<Tensor>,
    /// The result, which may be the input.
    pub output: Tensor,
    /// ggml's `op_params` of the node, whose meaning is the same on every supported host.
    pub parameters: [i32; 16],
}

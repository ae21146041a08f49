//! What a matmul computes, and how it is read from a node.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::{ALIGNMENT, Fields, Node, raw};

use crate::NO_KERNEL;
use crate::common::{Activation, Precision};

/// `output[n, t] = sum over k of weights[k, n] * input[k, t]`, plane by plane. Each plane of the
/// weights serves a run of consecutive input planes.
///
/// With [`routes`](Self::routes) it is ggml's MUL_MAT_ID: the weights are `[K, N, experts]`, the
/// input `[K, 1 or slots, T]` and the output `[N, slots, T]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Matmul {
    /// `[K, N, ..]`. With a gate, these are the up weights.
    pub weights: Tensor,
    /// `[K, T, ..]`: the activations of T tokens.
    pub input: Tensor,
    /// `[N, T, ..]`, F32.
    pub output: Tensor,
    /// How far the activations may be converted.
    pub precision: Precision,
    /// Not even a short run of products may be summed in FP16.
    pub sums_in_f32: bool,
    /// I32 `[slots, T]`: the expert of each slot of each token. An id that names no expert, such as
    /// -1, gives a sum of zero with no scale or bias.
    pub routes: Option<Tensor>,
    /// Applied to the matmul before the gate.
    pub affine: Affine,
    /// The result is the square of the RELU of that. Not with a gate or an addend.
    pub squares_relu: bool,
    /// What the matmul is combined with, as a [`Glu`] would.
    pub gate: Option<Gate>,
    /// An F32 tensor added last. Each dimension matches the output's or is 1. It is the output
    /// itself or does not overlap it. Not with routes.
    pub addend: Option<Tensor>,
    /// No kernel writes the weights, so they may be read while earlier kernels still run.
    pub constant_weights: bool,
    /// The output overlaps the input, as the allocator allows once nodes are fused.
    pub overwrites_input: bool,
    /// The weights are a Hadamard matrix, for which a backend may have a faster transform.
    pub hadamard: bool,
}

impl Matmul {
    /// A plain matmul with no hints.
    pub fn new(weights: Tensor, input: Tensor, output: Tensor) -> Self {
        Self {
            weights,
            input,
            output,
            precision: Precision::Any,
            sums_in_f32: false,
            routes: None,
            affine: Affine::default(),
            squares_relu: false,
            gate: None,
            addend: None,
            constant_weights: false,
            overwrites_input: false,
            hadamard: false,
        }
    }

    /// The same matmul with nothing left of its addresses but their alignment, which is all that a
    /// plan may depend on.
    #[must_use]
    pub fn unplaced(&self) -> Self {
        let mut op = self.clone();
        let Self { weights, input, output, routes, affine, gate, addend, .. } = &mut op;
        let (of_gate, gate_affine) = match gate.as_mut().map(|gate| &mut gate.source) {
            Some(GateSource::Matmul(weights, affine)) => (Some(weights), Some(affine)),
            Some(GateSource::Values(values)) => (Some(values), None),
            None => (None, None),
        };
        let affines = [affine].into_iter().chain(gate_affine);
        let terms = affines.flat_map(|Affine { scale, bias }| scale.iter_mut().chain(bias));
        let others = terms.chain(of_gate).chain(routes).chain(addend);
        for tensor in [weights, input, output].into_iter().chain(others) {
            tensor.address %= ALIGNMENT;
        }
        op
    }

    /// The weights and the affine step of the gate, if it is a matmul.
    pub fn gate_matmul(&self) -> Option<(&Tensor, &Affine)> {
        match &self.gate.as_ref()?.source {
            GateSource::Matmul(weights, affine) => Some((weights, affine)),
            GateSource::Values(_) => None,
        }
    }

    /// The values of the gate, if they were computed earlier.
    pub fn gate_values(&self) -> Option<&Tensor> {
        match &self.gate.as_ref()?.source {
            GateSource::Values(values) => Some(values),
            GateSource::Matmul(..) => None,
        }
    }
}

/// `matmul * scale + bias`, the same for every token.
///
/// Both are F32 and do not overlap the output. Each dimension matches the output's or is 1, and
/// dimension 1 is 1. With routes, dimension 2 runs over the experts and dimension 3 is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Affine {
    pub scale: Option<Tensor>,
    pub bias: Option<Tensor>,
}

/// The gate half of a fused gated matmul.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// Where the gate's values come from.
    pub source: GateSource,
    /// How gate and up combine.
    pub activation: Activation,
}

/// The values of a [`Gate`].
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant)]
pub enum GateSource {
    /// A second matmul over the same input and routes, whose weights have the format, shape and
    /// strides of the up weights.
    Matmul(Tensor, Affine),
    /// F32 values of the output's shape that an earlier op wrote, such as a matmul with weights
    /// in another format. They are the output itself or do not overlap it. Not with an addend.
    Values(Tensor),
}

impl Matmul {
    /// `node`, if it is a MUL_MAT or a MUL_MAT_ID.
    pub fn of(node: Node<'_>) -> Option<Self> {
        Fields::read(node, read).ok()
    }
}

pub(crate) fn read(fields: &Fields<'_>) -> Result<Matmul, Refusal> {
    if !matches!(fields.node().op(), "MUL_MAT" | "MUL_MAT_ID") {
        return Err(NO_KERNEL);
    }
    let is_routed = fields.node().op() == "MUL_MAT_ID";
    Ok(Matmul {
        precision: Precision::read(fields, 3)?,
        // Runs in FP16 are scaled to F32's range, so they meet a hint of BF16.
        sums_in_f32: Precision::read(fields, 0)? == Precision::F32,
        routes: is_routed.then(|| fields.operand(2)).transpose()?,
        constant_weights: fields.source(0).is_some_and(Node::is_constant),
        hadamard: fields.choice(1, &[(0, false), (raw::HINT_SRC0_IS_HADAMARD, true)])?,
        ..Matmul::new(fields.operand(0)?, fields.operand(1)?, fields.output()?)
    })
}

/// The tokens of a matmul. Hosts also ask about stand-in nodes, which have no operands.
pub fn tokens_of(node: Node<'_>) -> Option<u64> {
    match node.op() {
        "MUL_MAT" => node.shape()[1].try_into().ok(),
        "MUL_MAT_ID" => node.shape()[2].try_into().ok(),
        _ => None,
    }
}

//! Hyper-connections (arXiv:2512.24880): a token's residual is several *streams*. A layer reads a
//! weighted sum of them, and its result is added to each as they are mixed. All tensors are F32.

pub mod args;
pub(crate) mod cases;
mod fusion;
mod plan;

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::{Family, NO_KERNEL, Op};

pub(crate) const FAMILY: Family = Family {
    read,
    kernels: |_| plan::kernels().collect(),
    keep: fusion::keep,
    defer: fusion::defer,
    ..Family::named("hyper_connections")
};

/// `sigmoid(x * scale + bias) * factor + offset`, for each stream of each token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Squashing {
    /// One element.
    pub scale: Tensor,
    /// One for each stream.
    pub bias: Tensor,
    pub factor: f32,
    pub offset: f32,
}

/// `output[i, t] = scale * sum over s of streams[i, s, t] * weight`: ggml's DSV4_HC_PRE.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct MergeStreams {
    pub streams: Tensor,
    /// `[streams, tokens]`; or if they are gates, of the streams' shape, and a weight is their sigmoid.
    pub weights: Tensor,
    pub are_gates: bool,
    /// What weights that are not gates go through first.
    pub squashing: Option<Squashing>,
    pub scale: f32,
    pub output: Tensor,
}

/// `output[i, d, t] = result[i, t] * shares[d, t] + sum over s of streams[i, s, t] * mixing[d, s, t]`:
/// ggml's DSV4_HC_POST. With no mixing, each stream keeps itself.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct MixStreams {
    pub result: Tensor,
    pub streams: Tensor,
    pub shares: Tensor,
    /// What the shares go through first.
    pub squashing: Option<Squashing>,
    pub mixing: Option<Tensor>,
    pub output: Tensor,
}

/// Each token's mixing of four streams: a softmax of `logits * scale + bias`, whose columns and rows
/// are then made to add up to one in turn. ggml's DSV4_HC_COMB.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Sinkhorn {
    /// `[16, tokens]`
    pub logits: Tensor,
    /// One element.
    pub scale: Tensor,
    pub bias: Tensor,
    /// Added to each weight at first, and to each sum.
    pub epsilon: f32,
    pub iterations: u64,
    pub output: Tensor,
}

fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let operand = |index| fields.operand(index);
    Ok(match fields.node().op() {
        "DSV4_HC_PRE" => Box::new(MergeStreams {
            streams: operand(0)?,
            weights: operand(1)?,
            scale: fields.float(0),
            are_gates: fields.boolean(1)?,
            squashing: None,
            output: fields.output()?,
        }),
        "DSV4_HC_POST" => Box::new(MixStreams {
            result: operand(0)?,
            streams: operand(1)?,
            shares: operand(2)?,
            squashing: None,
            mixing: fields.optional(3)?,
            output: fields.output()?,
        }),
        "DSV4_HC_COMB" => {
            // What comes first in each operand is for the other two ops.
            let from = |start: u64, most: u64, tensor: Tensor| {
                tensor.sliced(0, start..tensor.shape[0].clamp(start, most))
            };
            Box::new(Sinkhorn {
                logits: from(8, u64::MAX, operand(0)?),
                scale: from(2, 3, operand(1)?),
                bias: from(8, u64::MAX, operand(2)?),
                epsilon: fields.float(0),
                iterations: fields.count(1)?,
                output: fields.output()?,
            })
        }
        _ => return Err(NO_KERNEL),
    })
}

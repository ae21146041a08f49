//! Ops that need all of a row.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::common::Weight;
use crate::norm::GroupNorm;
use crate::{NO_KERNEL, Op};

/// `output = (normalized(input) * weight + addend) * factor`, row by row.
///
/// The weight and the addend have rows as long as the input's, and repeat along the other
/// dimensions. The output is one of the operands or overlaps none.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
    pub input: Tensor,
    pub weight: Option<Weight>,
    pub addend: Option<Tensor>,
    /// One F32 element.
    pub factor: Option<Tensor>,
    pub output: Tensor,
}

impl Norm {
    /// With nothing applied after it.
    pub fn bare(kind: NormKind, epsilon: f32, input: Tensor, output: Tensor) -> Self {
        Self { kind, epsilon, input, weight: None, addend: None, factor: None, output }
    }
}

/// How a [`Norm`] treats a row `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// `x / sqrt(mean(x^2) + epsilon)`
    Rms,
    /// The same for `x - mean(x)`.
    Layer,
    /// `x / max(sqrt(sum(x^2)), epsilon)`
    L2,
}

impl NormKind {
    /// `[share, epsilon, least]`, such that a row is divided by
    /// `max(sqrt(sum(x^2) * share + epsilon), least)`.
    pub(crate) fn terms(self, length: u64, epsilon: f32) -> [f32; 3] {
        match self {
            Self::Rms | Self::Layer => [1.0 / length as f32, epsilon, 0.0],
            Self::L2 => [1.0, 0.0, epsilon],
        }
    }
}

/// The softmax of each row of `input * scale + mask * slope`. Dimension 2 runs over heads.
#[derive(Clone, Debug, PartialEq)]
pub struct SoftMax {
    /// The scores.
    pub input: Tensor,
    /// It may have more rows than the input, and repeats over the planes.
    pub mask: Option<Tensor>,
    /// For each head, an F32 score that takes its share of every row and is not written.
    pub sinks: Option<Tensor>,
    /// The result, which may be the input.
    pub output: Tensor,
    /// What the scores are multiplied by.
    pub scale: f32,
    /// If positive, ALiBi's slopes fall with the head to `2^-max_bias`. Otherwise they are 1.
    pub max_bias: f32,
}

/// The sum, or the mean, of each row.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SumRows {
    pub input: Tensor,
    pub output: Tensor,
    pub averages: bool,
}

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let (input, output) = (|| fields.operand(0), || fields.output());
    let norm = |kind| -> Result<Box<dyn Op>, Refusal> {
        Ok(Box::new(Norm::bare(kind, fields.float(0), input()?, output()?)))
    };
    Ok(match fields.node().op() {
        "NORM" => norm(NormKind::Layer)?,
        "RMS_NORM" => norm(NormKind::Rms)?,
        "L2_NORM" => norm(NormKind::L2)?,
        "GROUP_NORM" => {
            let (groups, epsilon) = (fields.count(0)?, fields.float(1));
            Box::new(GroupNorm { input: input()?, groups, epsilon, output: output()? })
        }
        "SOFT_MAX" => Box::new(SoftMax {
            input: input()?,
            mask: fields.optional(1)?,
            sinks: fields.optional(2)?,
            output: output()?,
            scale: fields.float(0),
            max_bias: fields.float(1),
        }),
        op @ ("SUM_ROWS" | "MEAN") => {
            Box::new(SumRows { input: input()?, output: output()?, averages: op == "MEAN" })
        }
        _ => return Err(NO_KERNEL),
    })
}

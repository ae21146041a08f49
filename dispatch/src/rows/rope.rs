//! Rotary position embedding, in the two modes that shifting a KV cache uses.

use std::f32::consts::TAU;

use super::{RowsPlan, THREADS, require, require_aligned, require_float};
use crate::{Format, Kernel, Refusal, Rope, Tensor};

const MODE_NORMAL: i32 = 0;
const MODE_NEOX: i32 = 2;

/// What ggml's parameters come to. Pair `i` of a token at position `p` turns by
///
/// ```text
/// p * 2^(i * log2_ratio) / factor[i] * (scale + (1 - scale) * extrapolation * (1 - ramp(i)))
/// ```
///
/// where the ramp rises from 0 to 1 (YaRN, arXiv:2309.00071).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeParameters {
    /// The first rotated element of a row.
    pub offset: u32,
    /// How many elements are rotated.
    pub dimensions: u32,
    /// Whether an element pairs with the one half the dimensions on, rather than its neighbour.
    pub pairs_halves: bool,
    /// The logarithm of the ratio between successive pairs' frequencies.
    pub log2_ratio: f32,
    /// What interpolation multiplies frequencies by.
    pub scale: f32,
    /// How far the fastest pairs escape interpolation.
    pub extrapolation: f32,
    /// The pair at which the ramp starts.
    pub ramp_start: f32,
    /// The pairs over which it rises.
    pub ramp_length: f32,
    /// What rotated elements are multiplied by.
    pub magnitude: f32,
}

impl RopeParameters {
    /// Reads the parameters of `op`.
    ///
    /// # Errors
    /// If the mode has sections, or the rotated elements are not whole pairs within a row.
    pub fn of(op: &Rope) -> Result<Self, Refusal> {
        let [_, dimensions, mode, keeps_fractions, context, .., offset] = op.parameters;
        let [base, scale, extrapolation, attention, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|i| f32::from_bits(op.parameters[i].cast_unsigned()));
        require(matches!(mode, MODE_NORMAL | MODE_NEOX), "a mode with sections")?;
        let (offset, dimensions) = (offset.cast_unsigned(), dimensions.cast_unsigned());
        let row = op.input.shape[0];
        require(
            [offset.into(), dimensions.into(), row].iter().all(|count| count.is_multiple_of(2))
                && u64::from(offset) + u64::from(dimensions) <= row,
            "rotated elements that are not whole pairs within a row",
        )?;

        // The pair that makes this many turns over the original context.
        let pair_with = |turns: f32| {
            dimensions as f32 * (context as f32 / (turns * TAU)).ln() / (2.0 * base.ln())
        };
        let (mut start, mut end) = (pair_with(beta_fast), pair_with(beta_slow));
        if keeps_fractions == 0 {
            (start, end) = (start.floor(), end.ceil());
        }
        let (start, end) = (start.max(0.0), end.min(dimensions as f32 - 1.0));
        let yarn_gain = if extrapolation == 0.0 { 1.0 } else { 1.0 - 0.1 * scale.ln() };
        Ok(Self {
            offset,
            dimensions,
            pairs_halves: mode == MODE_NEOX,
            log2_ratio: -2.0 * base.log2() / dimensions as f32,
            scale,
            extrapolation,
            ramp_start: start,
            ramp_length: (end - start).max(0.001),
            magnitude: attention * yarn_gain,
        })
    }
}

pub(super) fn kernel() -> Kernel {
    Kernel::new("ops/rope.h", "rope", THREADS)
}

pub(super) fn plan(op: &Rope) -> Result<RowsPlan, Refusal> {
    let Rope { input, positions, frequency_factors, output, .. } = op;
    let parameters = RopeParameters::of(op)?;
    require_float("input", input)?;
    require_float("output", output)?;
    require(input.shape == output.shape, "operands of different shapes")?;
    require_list("positions", positions, Format::I32, input.shape[2])?;
    if let Some(factors) = frequency_factors {
        require_list(
            "frequency factors",
            factors,
            Format::F32,
            (parameters.dimensions / 2).into(),
        )?;
    }
    RowsPlan::new(kernel(), output.elements(), 2)
}

fn require_list(
    role: &'static str,
    list: &Tensor,
    format: Format,
    length: u64,
) -> Result<(), Refusal> {
    if list.format != format {
        return Err(Refusal::Format(role, list.format));
    }
    require_aligned(list)?;
    require(list.has_packed_rows() && list.shape[0] >= length, "a list that is short or has gaps")
}

//! What ggml's parameters come to, and the plan.

use std::f32::consts::TAU;

use ggml_rs_core::{Format, Kernel, Refusal, Tensor};

use crate::common::checks::{require, require_float, require_list};
use crate::common::items::{ItemPlan, MAX_ITEMS, THREADS};
use crate::rope::{Rope, Rotation};

const MODE_NORMAL: i32 = 0;

const MODE_NEOX: i32 = 2;

const MODE_MROPE: i32 = 8;

const MODE_VISION: i32 = 24;

const MODE_IMROPE: i32 = 40;

/// How pairs are dealt to the four axes along which a token of an image or a video has positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sections {
    /// Each axis has a run of pairs.
    Consecutive,
    /// The same, and each run starts again from the highest frequency.
    Restarting,
    /// The first three axes take turns while they have pairs left.
    Interleaved,
}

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
    /// If there are several axes, their layout and the pairs of each. The whole repeats.
    pub sections: Option<(Sections, [u32; 4])>,
}

impl RopeParameters {
    /// Reads the parameters of `op`, for the heads of `input`.
    ///
    /// # Errors
    /// If they or the lists of `op` do not fit the input.
    pub fn of(op: &Rotation, input: &Tensor) -> Result<Self, Refusal> {
        let [_, dimensions, mode, keeps_fractions, context, .., offset] = op.parameters;
        let [base, scale, extrapolation, attention, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|i| f32::from_bits(op.parameters[i].cast_unsigned()));
        let (offset, dimensions) = (offset.cast_unsigned(), dimensions.cast_unsigned());
        let [row, _, tokens, _] = input.shape;
        let sections = sections(op, row)?;
        // In this mode the parameter counts pairs.
        let rotated = dimensions.saturating_mul(if mode == MODE_VISION { 2 } else { 1 });
        require(
            [offset.into(), rotated.into(), row].iter().all(|count| count.is_multiple_of(2))
                && u64::from(offset) + u64::from(rotated) <= row.min(MAX_ITEMS),
            "rotated elements that are not whole pairs within a row",
        )?;
        let axes = if sections.is_some() { 4 } else { 1 };
        require_list("positions", &op.positions, Format::I32, tokens.saturating_mul(axes))?;
        if let Some(factors) = &op.frequency_factors {
            require_list("frequency factors", factors, Format::F32, (rotated / 2).into())?;
        }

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
            dimensions: rotated,
            pairs_halves: mode != MODE_NORMAL,
            log2_ratio: -2.0 * base.log2() / dimensions as f32,
            scale,
            extrapolation,
            ramp_start: start,
            ramp_length: (end - start).max(0.001),
            magnitude: attention * yarn_gain,
            sections,
        })
    }
}

fn sections(op: &Rotation, row: u64) -> Result<Option<(Sections, [u32; 4])>, Refusal> {
    let layout = match op.parameters[2] {
        MODE_NORMAL | MODE_NEOX => return Ok(None),
        MODE_MROPE => Sections::Consecutive,
        MODE_VISION => Sections::Restarting,
        MODE_IMROPE => Sections::Interleaved,
        _ => return Err(Refusal::Unsupported("an unknown mode")),
    };
    let pairs = [11, 12, 13, 14].map(|i| op.parameters[i].cast_unsigned());
    let period: u64 = pairs.into_iter().map(u64::from).sum();
    require((1..=row.min(MAX_ITEMS)).contains(&period), "sections that do not fit a row")?;
    // ggml's CPU backend does not restart the section after an empty one.
    let has_gap = pairs.windows(2).any(|pair| pair[0] == 0 && pair[1] > 0);
    require(layout != Sections::Restarting || !has_gap, "an empty section before another")?;
    Ok(Some((layout, pairs)))
}

pub(super) fn kernel() -> Kernel {
    Kernel::new("rope/rope.h", "rope", THREADS)
}

pub(super) fn rope(Rope { input, rotation, output }: &Rope) -> Result<ItemPlan, Refusal> {
    RopeParameters::of(rotation, input)?;
    require_float("input", input)?;
    require_float("output", output)?;
    require(input.shape == output.shape, "operands of different shapes")?;
    ItemPlan::new(kernel(), output.elements(), 2)
}

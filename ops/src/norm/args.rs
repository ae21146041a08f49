//! Launch arguments of norms, softmax and sums.

#![allow(missing_docs)]

use crate::common::args::{Elements, Repeated, TeamShape};

use bytemuck::NoUninit;

/// Arguments of `norm` and `norm_plain`, which divide by `max(sqrt(sum(x^2) * share + epsilon), least_size)`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct NormArgs {
    pub input: Elements,
    pub weight: Repeated,
    pub addend: Repeated,
    /// 0 if there is none.
    pub factor: u64,
    pub output: Elements,
    pub shape: TeamShape,
    pub share: f32,
    pub epsilon: f32,
    pub least_size: f32,
    /// Whether the mean is subtracted first.
    pub centres: u16,
    pub constant_weight: u16,
}

/// Arguments of `soft_max`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SoftMaxArgs {
    pub input: Elements,
    pub mask: Repeated,
    pub output: Elements,
    pub shape: TeamShape,
    /// 0 if there are none.
    pub sinks: u64,
    pub scale: f32,
    /// The logarithm of the ratio between the mask's slopes in successive heads.
    pub log2_slope_ratio: f32,
    /// The heads for which that holds.
    pub geometric_heads: u32,
    pub padding: u32,
}

/// Arguments of `sum_rows`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SumRowsArgs {
    pub input: Elements,
    pub output: Elements,
    pub shape: TeamShape,
    pub divisor: f32,
    pub padding: u32,
}

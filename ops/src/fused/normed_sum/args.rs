//! Launch arguments of a weighted sum and its norm.

#![allow(missing_docs)]

use crate::common::args::{Elements, TeamShape};
use crate::routing::args::WeightedSumArgs;

use bytemuck::NoUninit;

/// Arguments of `sum_weighted_normed`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct NormedSumArgs {
    pub sum: WeightedSumArgs,
    pub shape: TeamShape,
    pub weight: u64,
    pub normed: Elements,
    /// One over the length of a row.
    pub share: f32,
    pub epsilon: f32,
    pub constant_weight: u64,
}

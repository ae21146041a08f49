//! Launch arguments of position embedding.

#![allow(missing_docs)]

use bytemuck::NoUninit;

use crate::common::args::{Elements, Extent, ItemShape};

/// `ggml_rs_dispatch::rows::Sections`, or the lack of them.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(u32)]
pub enum SectionLayout {
    #[default]
    Absent,
    Consecutive,
    Restarting,
    Interleaved,
}

/// `ggml_rs_dispatch::rows::RopeParameters` explains the numbers. The default turns nothing.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct RotationArgs {
    pub positions: u64,
    /// 0 if there are none.
    pub frequency_factors: u64,
    /// Positions along each axis.
    pub tokens: u32,
    pub offset: u32,
    pub dimensions: u32,
    pub pairs_halves: u32,
    pub log2_ratio: f32,
    pub scale: f32,
    pub extrapolation: f32,
    pub ramp_start: f32,
    pub ramp_slope: f32,
    pub magnitude: f32,
    /// 1, or -1 to turn back.
    pub direction: f32,
    pub layout: SectionLayout,
    /// The pairs of all axes but the last.
    pub sections: [u32; 3],
    /// The pairs of all axes.
    pub period: Extent,
}

/// Arguments of `rope`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct RopeArgs {
    pub input: Elements,
    pub output: Elements,
    pub shape: ItemShape,
    pub rotation: RotationArgs,
}

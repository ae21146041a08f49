//! Launch arguments of the sliding windows.

#![allow(missing_docs)]

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::common::args::{Elements, Extent, ItemShape};

/// A window along one axis.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Axis {
    pub size: u32,
    pub stride: Extent,
    pub padding: u32,
    pub dilation: u32,
    /// The image's length.
    pub pixels: u32,
    /// How many the window has.
    pub places: u32,
}

/// Arguments of `im2col`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct Im2ColArgs {
    pub image: Elements,
    pub image_stride: u64,
    pub output: Elements,
    pub shape: ItemShape,
    /// A row: by x, y, z and channel.
    pub patch: ItemShape,
    /// All rows: by x, y, z and image.
    pub places: ItemShape,
    pub axes: [Axis; 3],
    pub first_place: u64,
}

/// Arguments of `col2im`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct Col2ImArgs {
    pub patches: Elements,
    pub output: Elements,
    pub shape: ItemShape,
    pub axes: [Axis; 2],
}

#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(u32)]
pub enum PoolKind {
    Max,
    Mean,
    PaddedMean,
    Weighted,
}

/// Arguments of `pool`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct PoolArgs {
    pub input: Elements,
    pub weights: Elements,
    pub output: Elements,
    /// The output's, with the channels first if they are so in memory.
    pub shape: ItemShape,
    pub axes: [Axis; 2],
    pub kind: PoolKind,
    pub has_channels_first: u32,
}

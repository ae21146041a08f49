//! Launch arguments of a compressor.

#![allow(missing_docs)]

use bytemuck::NoUninit;

use crate::common::args::Extent;

/// A `ggml_rs_ops::fused::compressor::Table`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct PooledTableArgs {
    /// Of its two parts.
    pub addresses: [u64; 2],
    pub strides: [u64; 2],
    /// The row after each.
    pub ends: [u32; 2],
    /// What the row after both is made of.
    pub filler: f32,
    pub padding: u32,
}

/// Arguments of `compress_rows`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct CompressArgs {
    pub values: PooledTableArgs,
    pub scores: PooledTableArgs,
    pub indices: u64,
    pub output: u64,
    /// Vectors in a key.
    pub items: Extent,
    pub keys: u32,
    /// The rows of each half of a window, or of a whole one.
    pub ratio: u32,
    /// All its rows.
    pub window: u32,
    /// The logarithm of the lanes that share a window.
    pub lane_bits: u32,
    pub padding: u32,
}

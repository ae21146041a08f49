//! One of several matmuls in a launch, which have one plane and no routes.

use bytemuck::{Pod, Zeroable};

use crate::common::glu_args::GluArgs;

/// Its weights, its result and its epilogue.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PartArgs {
    /// N, the rows of the weights.
    pub rows: u32,
    /// Bytes between rows of the weights.
    pub row_stride: u32,
    /// The address of the weights; with a gate, of the up weights.
    pub weights: u64,
    /// The address of gate weights, or 0.
    pub gate: u64,
    /// The address of the result.
    pub output: u64,
    /// The address of an addend or of a gate's values, or 0.
    pub extra: u64,
    /// Bytes between the result's tokens.
    pub output_stride: u32,
    /// Bytes between the rows of `extra`, and between its tokens.
    pub extra_strides: [u32; 2],
    /// Not 0 if `extra` is a gate's values.
    pub extra_is_gate: u8,
    /// Not 0 if there is any scale or bias.
    pub has_affine: u8,
    /// Not 0 if the result is the square of the matmul's RELU.
    pub squares_relu: u16,
    /// How gate and up combine.
    pub glu: GluArgs,
    /// The addresses of each side's factors, or 0.
    pub scales: [u64; 2],
    /// The addresses of each side's biases, or 0.
    pub biases: [u64; 2],
    /// Bytes between the rows of `scales`.
    pub scale_strides: [u32; 2],
    /// Bytes between the rows of `biases`.
    pub bias_strides: [u32; 2],
}

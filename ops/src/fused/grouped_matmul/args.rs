//! Launch arguments of matmuls that share their input.

use bytemuck::NoUninit;

use crate::matmul::args::TensorCoreArgs;

/// An RMS norm that is applied to activations as they are read.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct InputNormArgs {
    /// The address of its F32 weights, or 0 if there is no norm.
    pub weights: u64,
    /// Added to the mean square.
    pub epsilon: f32,
    /// One over the length of a row.
    pub share: f32,
}

/// Arguments of `convert_normed` and `quantize_normed`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct NormedTilesArgs {
    /// Those of the matmul.
    pub tiles: TensorCoreArgs,
    /// The norm.
    pub norm: InputNormArgs,
}

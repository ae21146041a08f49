//! Launch arguments of matmuls that share their input.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::common::glu_args::GluArgs;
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

/// One matmul of a [`GroupedMatVecArgs`]. Its fields are those of `MatmulArgs` and `MatVecArgs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GroupedPartArgs {
    pub weights: u64,
    pub gate: u64,
    pub row_stride: u64,
    pub output: u64,
    pub addend: u64,
    pub addend_stride: u64,
    pub glu: GluArgs,
    pub rows: u32,
    pub pairs: u32,
    /// The first of its blocks. An unused part's is past the end of the grid.
    pub first_block: u32,
    pub blocks: u32,
    pub team_shift: u32,
    pub stages: u32,
    pub slot_bytes: u32,
    /// The place of its format among the kernel's.
    pub format_index: u16,
    pub squares_relu: u16,
}

/// Arguments of `matvec_grouped`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct GroupedMatVecArgs {
    /// The address of the token's F32 activations.
    pub input: u64,
    /// What is applied to them.
    pub norm: InputNormArgs,
    /// Their number.
    pub depth: u32,
    /// Where the norm's partial sums start in shared memory.
    pub sums_offset: u32,
    /// Not 0 if all weights, the norm's too, may be read before `pdl_wait`.
    pub constant_weights: u64,
    /// The matmuls, in the order of their blocks.
    pub parts: [GroupedPartArgs; 4],
}

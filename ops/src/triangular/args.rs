//! Launch arguments for triangular matrices.

#![allow(missing_docs)]

use bytemuck::NoUninit;
use ggml_rs_kernels_common::args::View;

use crate::common::args::{Elements, ItemShape};

/// Arguments of `band`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct BandArgs {
    pub input: Elements,
    pub output: Elements,
    pub shape: ItemShape,
    /// The lowest and the highest that are kept.
    pub diagonals: [i32; 2],
}

/// Arguments of `solve_lower`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SolveArgs {
    pub matrix: View,
    pub right: View,
    pub output: View,
    /// With an item for each column.
    pub shape: ItemShape,
    pub rows: u64,
}

//! Launch arguments of `list_visible`.

use bytemuck::NoUninit;
use ggml_rs_kernels_common::args::View;

/// A block takes a row of the mask.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
#[allow(missing_docs)]
pub struct ListVisibleArgs {
    pub mask: View,
    /// For each block, `capacity` cells as I32, and as many of the mask's words.
    pub cells: u64,
    pub words: u64,
    pub capacity: u32,
    /// Vectors of eight words in a row of the mask.
    pub pieces: u32,
    pub tokens: u32,
    pub mask_sequences: u32,
}

//! Launch arguments of the matrix products.

use bytemuck::NoUninit;

use super::{FloatFormat, GluArgs, View};

/// The operands of a product, whichever kernel computes it.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ProductArgs {
    /// The weights; with a gate, the up weights.
    pub weights: View,
    /// The address of gate weights with the same strides, or 0.
    pub gate: u64,
    /// The activations.
    pub input: View,
    /// The F32 result.
    pub output: View,
    /// F32 values added last, with a stride of 0 where they repeat.
    pub addend: View,
    /// How gate and up combine.
    pub glu: GluArgs,
    /// The format of the activations.
    pub input_format: FloatFormat,
    /// K, the length of the sums.
    pub depth: u32,
    /// N, the rows of the weights.
    pub rows: u32,
    /// The pairs of weight rows; see `product.h`.
    pub pairs: u32,
    /// T, the rows of the input in each plane.
    pub tokens: u32,
    /// The output's planes along dimension 2.
    pub channels: u32,
    /// The consecutive output planes that share weights, along dimensions 2 and 3.
    pub repeats: [u32; 2],
    /// Whether the weights may be read before `await_inputs`.
    pub constant_weights: bool,
    /// Whether the input is F32 in packed rows aligned to 16 bytes.
    pub wide_input: bool,
    /// Whether each pair has two outputs that one aligned store can write.
    pub wide_output: bool,
    /// Whether the weights are in packed rows aligned to 16 bytes.
    pub wide_weights: bool,
    /// The format of the weights, for the kernel that takes any floating-point format.
    pub weight_format: FloatFormat,
}

/// Arguments of `matvec` and `matvec_float`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct MatVecArgs {
    /// The operands.
    pub product: ProductArgs,
    /// The blocks that share one group of tokens of one plane.
    pub blocks_per_group: u32,
    /// The base-2 logarithm of the threads that share a pair of rows.
    pub team_shift: u32,
    /// The depth of each warp's ring of weights.
    pub stages: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
    /// Steps beyond the ring to fetch into the cache while the activations are narrowed.
    pub lookahead: u32,
    /// Whether to admit the next kernel only when the weights have been requested.
    pub late: u32,
}

/// Arguments of `matmul_tiled`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TiledArgs {
    /// The operands.
    pub product: ProductArgs,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

/// Arguments of a tensor-core product and of the kernels before and after it. Token tiles are
/// numbered through all planes, and one launch covers a range of them.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TensorCoreArgs {
    /// The operands.
    pub product: ProductArgs,
    /// Scratch: the activations in 16 bits; see `narrow.h`.
    pub narrowed: u64,
    /// Scratch: for each token, the F32 factor that undoes its scaling.
    pub token_scales: u64,
    /// Scratch: two F32 sums for each split, token and pair.
    pub partial_sums: u64,
    /// Tokens in a tile.
    pub tile_tokens: u32,
    /// Token tiles in a plane.
    pub plane_tiles: u32,
    /// The first token tile of this launch.
    pub first_tile: u32,
    /// The token tiles of this launch.
    pub token_tiles: u32,
    /// Token tiles that sweep the weights together.
    pub band_tiles: u32,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Chunks in a row.
    pub chunks: u32,
    /// The parts into which rows are cut.
    pub splits: u32,
    /// Chunks in each part but the last.
    pub split_chunks: u32,
    /// The depth of each warp's ring of weights.
    pub weight_stages: u32,
    /// The depth of the block's ring of activations.
    pub activation_stages: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

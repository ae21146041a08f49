//! Launch arguments of the matmuls.

use bytemuck::NoUninit;
use ggml_rs_kernels_common::args::{ElementFormat, View};

use crate::common::glu_args::GluArgs;

/// The operands of a matmul, whichever kernel computes it.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct MatmulArgs {
    /// The weights; with a gate, the up weights.
    pub weights: View,
    /// The address of gate weights with the same strides, or 0.
    pub gate: u64,
    /// The activations.
    pub input: View,
    /// The F32 result.
    pub output: View,
    /// F32 values in the output's shape that the epilogue reads: an addend, or the gate's values.
    /// Here and below a stride is 0 where values repeat.
    pub extra: View,
    /// The I32 expert of each plane.
    pub routes: View,
    /// The F32 factors of each side of a pair.
    pub scales: [View; 2],
    /// The F32 biases of each side of a pair.
    pub biases: [View; 2],
    /// How gate and up combine.
    pub glu: GluArgs,
    /// The format of the activations.
    pub input_format: ElementFormat,
    /// K, the length of the sums.
    pub depth: u32,
    /// N, the rows of the weights.
    pub rows: u32,
    /// The pairs of weight rows; see `matmul.h`.
    pub pairs: u32,
    /// T, the rows of the input in each plane.
    pub tokens: u32,
    /// The output's planes along dimension 2.
    pub channels: u32,
    /// The consecutive output planes that share weights, along dimensions 2 and 3.
    pub repeats: [u32; 2],
    /// Whether the weights may be read before `pdl_wait`.
    pub constant_weights: bool,
    /// Whether the input is F32 in packed rows aligned to 16 bytes.
    pub wide_input: bool,
    /// Whether each pair has two outputs that one aligned store can write.
    pub wide_output: bool,
    /// Whether one aligned load can read a pair's two values of `extra`.
    pub wide_extra: bool,
    /// Whether the weights are in packed rows aligned to 16 bytes.
    pub wide_weights: bool,
    /// Whether there is any scale or bias.
    pub has_affine: bool,
    /// Whether `extra` is the gate's values.
    pub extra_is_gate: bool,
    /// Whether the launch has maps of the weights' rows.
    pub has_maps: bool,
    /// The matrices of the weights along dimension 2.
    pub experts: u32,
    /// The output's planes.
    pub planes: u32,
    /// Not 0 if the result is the square of the matmul's RELU.
    pub squares_relu: u64,
}

/// Arguments of `matmul_tiled`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TiledArgs {
    /// The operands.
    pub matmul: MatmulArgs,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

/// Arguments of a tensor-core matmul and of the kernels before and after it. Token tiles are
/// numbered through all planes, and one launch covers a range of them.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TensorCoreArgs {
    /// The operands.
    pub matmul: MatmulArgs,
    /// Scratch: the activations in 16 bits; see `convert.h`.
    pub converted: u64,
    /// Scratch: a `Line` for each token of each tile.
    pub lines: u64,
    /// Scratch, with routes: the number of tiles, then each one's `ExpertTile`.
    pub expert_tiles: u64,
    /// Scratch, with routes: each plane's line, counted through all tiles.
    pub plane_lines: u64,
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
    /// Warps of a block that take different rows. Any others share rows and take different chunks.
    pub row_warps: u32,
    /// The warps that share rows.
    pub parts: u32,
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

/// Arguments of `matvec` and `matvec_float`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct MatVecArgs {
    /// The operands.
    pub matmul: MatmulArgs,
    /// The blocks that share one group of tokens of one plane.
    pub blocks_per_group: u32,
    /// The base-2 logarithm of the threads that share a pair of rows.
    pub team_shift: u32,
    /// The depth of each warp's ring of weights. Floats have no ring, and with 1 are prefetched.
    pub stages: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

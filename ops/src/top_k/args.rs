//! Arguments of the TOP_K kernels.

use bytemuck::NoUninit;
use ggml_rs_kernels_common::args::View;

/// The rows that one launch works on.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TopKRows {
    /// The F32 values.
    pub input: View,
    /// The packed I32 result of the whole op.
    pub output: u64,
    /// Rows in a plane.
    pub height: u64,
    /// Planes along dimension 2.
    pub depth: u64,
    /// The launch's first row, counting through all planes.
    pub first: u64,
    /// The launch's rows.
    pub count: u32,
    /// In `top_k_short`, a row takes two to this power of lanes.
    pub lane_bits: u32,
    /// Values in a row.
    pub columns: u32,
    /// Columns to choose from each row.
    pub k: u32,
}

/// The scratch in which `top_k_sift` leaves a list of candidates for each slice of each row.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct TopKLists {
    /// The candidates' keys, in lists that are `capacity` apart.
    pub keys: u64,
    /// Their columns, laid out alike.
    pub columns: u64,
    /// How many values of each slice passed. A count above `capacity` marks an incomplete list.
    pub counts: u64,
    /// Slices in a row, at most the lanes of a warp.
    pub slices: u32,
    /// The candidates that a list holds, in whole chunks.
    pub capacity: u32,
}

/// How `top_k_sift` divides and samples a row.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct TopKSieve {
    /// The length of a slice, in whole tiles.
    pub slice_places: u32,
    /// The share of a row that yields one run of the sample, in units of 2^-32.
    pub sample_stretch: u32,
    /// How many of the sample's values must pass the bar.
    pub sample_rank: u32,
    /// How many more may.
    pub sample_slack: u32,
}

/// Arguments of every TOP_K kernel.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TopKArgs {
    /// The rows.
    pub rows: TopKRows,
    /// The candidates, if the rows are sifted.
    pub lists: TopKLists,
    /// How they are found.
    pub sieve: TopKSieve,
}

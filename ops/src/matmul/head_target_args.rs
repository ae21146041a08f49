//! The arguments of `head_target.h`.

use bytemuck::{Pod, Zeroable};

use crate::common::args::Extent;

/// Where a matmul's results go as the heads of queries, keys or values.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HeadTargetArgs {
    /// The first of the rows that could take them.
    pub address: u64,
    /// Bytes between those rows.
    pub cell_stride: u64,
    /// The address of each token's index among those rows, or 0 if that is the token's own.
    pub index: u64,
    /// 4 or 8.
    pub index_bytes: u32,
    /// The number of rows. An index outside them writes nothing.
    pub cells: u32,
    /// Their `ElementFormat`.
    pub format: u32,
    /// What the results are multiplied by.
    pub factor: f32,
    /// Not 0 if the launch's rotation applies.
    pub turns: u32,
    /// Half the size of a head.
    pub head_pairs: Extent,
}

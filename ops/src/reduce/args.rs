//! Launch arguments of the sums.

#![allow(missing_docs)]

use bytemuck::NoUninit;

use crate::common::args::{Elements, ItemShape, TeamShape};

/// Arguments of `sum_segments` and `running_sum`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SegmentArgs {
    pub input: Elements,
    /// For `sum_segments`, one row with an element for each block.
    pub output: Elements,
    pub shape: ItemShape,
    /// A team is a block.
    pub teams: TeamShape,
    /// For `running_sum`: the F32 total of each segment, if rows have several.
    pub totals: u64,
    /// Elements in a row, which may be several of the tensor's own.
    pub length: u32,
    pub segment_length: u32,
    /// In a row.
    pub segments: u32,
    pub padding: u32,
}

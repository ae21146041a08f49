//! DeepSeek-V4's compressor, which pools windows of tokens into the keys of sparse attention.
//!
//! llama.cpp builds it from 10 or 20 nodes, most of which only copy. Here it is one launch.

pub mod args;
pub(crate) mod cases;
mod fusion;

use ggml_rs_core::{Caps, Format, Kernel, Refusal, Tensor};

use crate::common::args::Extent;
use crate::common::checks::{counted, require, require_list, require_singles};
use crate::common::items::{ItemPlan, THREADS, float_width};
use crate::fused::compressor::args::{CompressArgs, PooledTableArgs};
use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub(crate) const FAMILY: Family = Family {
    kernels: |_| vec![kernel()],
    keep: fusion::keep,
    defer: fusion::defer,
    ..Family::named("compressor")
};

/// No more than the narrowest warp has.
const MOST_LANES: u64 = 16;

/// Each element of a key is a mean of its column of `values` over the key's window of rows, weighed
/// by the softmax of the same elements of `scores`.
#[derive(Clone, Debug, PartialEq)]
pub struct Compressor {
    /// Its rows are as long as a key, or if windows overlap, twice as long.
    pub values: Table,
    /// Likewise.
    pub scores: Table,
    /// I32 `[ratio, keys, 1 or 2]`: the rows of each window. With two planes windows overlap: those
    /// of the first give the first half of their columns, and the others the second.
    pub indices: Tensor,
    /// F32 `[size, keys]`
    pub output: Tensor,
}

/// The rows of two F32 matrices, then one of `filler`. Any other is zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Table {
    pub parts: [Tensor; 2],
    pub filler: f32,
}

fn kernel() -> Kernel {
    Kernel::new("fused/compressor/compress.h", "compress_rows", THREADS)
}

impl Table {
    fn arguments(&self, columns: u64) -> Result<PooledTableArgs, Refusal> {
        for part in &self.parts {
            require_singles("rows", part, [columns, part.shape[1], 1, 1])?;
            require(float_width(&[part]) > 1, "rows that are not vectors")?;
        }
        let [first, second] = self.parts.map(|part| part.shape[1]);
        Ok(PooledTableArgs {
            addresses: self.parts.map(|part| part.address),
            strides: self.parts.map(|part| part.strides[1]),
            ends: [counted(first)?, counted(first + second)?],
            filler: self.filler,
            padding: 0,
        })
    }
}

impl Op for Compressor {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { values, scores, indices, output } = self;
        let ([ratio, keys, halves, _], size) = (indices.shape, output.shape[0]);
        require_list("indices", indices, Format::I32, ratio)?;
        require_singles("output", output, [size, keys, 1, 1])?;
        let suits = indices.is_packed() && output.is_packed() && float_width(&[output]) > 1;
        require(suits && (1..=2).contains(&halves) && ratio > 0, "windows of an unknown layout")?;
        counted(indices.elements())?;
        let lanes = (halves * ratio).next_power_of_two().min(MOST_LANES);
        let arguments = CompressArgs {
            values: values.arguments(halves * size)?,
            scores: scores.arguments(halves * size)?,
            indices: indices.address,
            output: output.address,
            items: Extent::new(size / 4),
            keys: keys as u32,
            ratio: ratio as u32,
            window: (halves * ratio) as u32,
            lane_bits: lanes.ilog2(),
            padding: 0,
        };
        Ok(ItemPlan::new(kernel(), output.elements() * lanes, 4)?.launch(caps, |_| arguments))
    }

    fn footprint(&self) -> Option<Footprint> {
        let operands = self.values.parts.into_iter().chain(self.scores.parts).chain([self.indices]);
        Some(Footprint::default().writing(self.output).reading(Reading::Throughout, operands))
    }
}

//! LIGHTNING_INDEXER.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Tensor};

use crate::attention::{cache_args, require_cache};
use crate::common::args::ItemShape;
use crate::common::checks::{counted, repeats_in, require, require_format, require_singles};
use crate::sparse::args::IndexerArgs;
use crate::{Op, Plan};

const THREADS: u32 = 128;
/// What a thread takes at once: each query that it reads from shared memory serves two cells, and each
/// key that it decodes eight heads.
const CELLS: u32 = 2;
const HEADS: u32 = 8;

/// `output[c, t] = mask[c, t] + sum over h of weights[h, t] * max(0, queries[h, t] . keys[c])`, in each
/// sequence. A cell that the mask hides gives minus infinity, whatever it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Indexer {
    /// F32 `[size, heads, tokens, sequences]`.
    pub queries: Tensor,
    /// `[size, 1, cells, sequences]`, in any format of a KV cache.
    pub keys: Tensor,
    /// F32 `[heads, tokens, 1, sequences]`.
    pub weights: Tensor,
    /// F16, shaped as the output. It repeats over the sequences.
    pub mask: Tensor,
    /// F32 `[cells, tokens, 1, sequences]`.
    pub output: Tensor,
}

fn kernel(decoder: &str) -> Kernel {
    Kernel::new("sparse/indexer.h", "index_cells", THREADS).with(decoder).with(CELLS).with(HEADS)
}

pub(super) fn kernels() -> [Kernel; 2] {
    ["F16", "AnyFormat"].map(kernel)
}

impl Op for Indexer {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { queries, keys, weights, mask, output } = self;
        let ([size, heads, tokens, sequences], cells) = (queries.shape, keys.shape[2]);
        require_format("queries", queries, Format::F32)?;
        require_cache(keys)?;
        require_singles("weights", weights, [heads, tokens, 1, sequences])?;
        require_format("mask", mask, Format::F16)?;
        require_singles("output", output, [cells, tokens, 1, sequences])?;
        let fits = keys.shape == [size, 1, cells, sequences]
            && mask.shape[..3] == output.shape[..3]
            && repeats_in(&mask.shape, &output.shape);
        require(fits, "operands whose shapes disagree")?;
        let shared_bytes = 4 * u64::from(HEADS) * (size + 1);
        require(shared_bytes <= caps.shared_bytes.into(), "heads that are too long")?;

        // Neighbouring blocks read the same keys, which the first leaves in the cache.
        let grid = [tokens, cells.div_ceil((THREADS * CELLS).into()), sequences, 1];
        let blocks = counted(grid.iter().product())?;
        let arguments = IndexerArgs {
            queries: queries.into(),
            keys: cache_args(keys),
            weights: weights.into(),
            mask: mask.into(),
            output: output.into(),
            blocks: ItemShape::new(Format::F32, grid, 1),
            cells: counted(cells)?,
            heads: counted(heads)?,
            mask_sequences: mask.shape[3] as u32,
            padding: 0,
        };
        let kernel = kernel(if keys.format == Format::F16 { "F16" } else { "AnyFormat" });
        let geometry = Geometry { blocks, threads: THREADS, shared_bytes: shared_bytes as u32 };
        Ok(Plan::single(kernel, geometry, &arguments).unmeasured())
    }
}

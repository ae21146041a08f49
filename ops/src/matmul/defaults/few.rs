//! Default parameters of `matmul_few`, from counts of its instructions. None was timed.

use ggml_rs_core::Caps;

use crate::matmul::Shape;
use crate::matmul::few::{Few, MOST_TOKENS, MOST_WARPS};

/// A SIMD's cycles while its share of the memory bus brings a chunk of a Q4_K tile, on a 7900 XTX.
const TILE_CYCLES: u64 = 1150;

/// The vector instructions that quantize a chunk of one token, which every block does for itself.
const TOKEN_CYCLES: u64 = 83;

/// For matmuls of one input that share a launch, or for one alone.
pub(crate) fn choose(shapes: &[Shape], caps: &Caps) -> Few {
    let first = &shapes[0];
    let (tokens, groups) = match first.experts {
        // Room for an expert that gets more than its share.
        Some(experts) => {
            let tokens = first.batch().saturating_mul(2).clamp(4, MOST_TOKENS);
            (tokens, u64::from(first.planes.min(experts)))
        }
        None => {
            (MOST_TOKENS, u64::from(first.planes) * u64::from(first.tokens.div_ceil(MOST_TOKENS)))
        }
    };
    let sm_blocks = |choice: &Few| {
        let row_blocks: u64 = shapes.iter().map(|it| u64::from(choice.row_blocks(it))).sum();
        groups.saturating_mul(row_blocks).div_ceil(caps.sms.into())
    };
    let cycles = |choice: &Few| {
        let quantizing = u64::from(first.batch().min(tokens)) * TOKEN_CYCLES;
        sm_blocks(choice).saturating_mul(u64::from(choice.row_warps) * TILE_CYCLES + quantizing)
    };
    // Two blocks share an SM, so that one can quantize while the other reads weights.
    let sizes = (1..=MOST_WARPS / 2).map(|row_warps| Few { tokens, row_warps, parts: 1 });
    let best = sizes.min_by_key(cycles).expect("there are sizes");

    // The fewest parts that take as few turns as the most that fit.
    let resident = sm_blocks(&best).clamp(1, 2) as u32;
    let most_parts = (MOST_WARPS / resident / best.row_warps).min(8);
    let chunks = first.chunks().max(1);
    Few { parts: chunks.div_ceil(chunks.div_ceil(most_parts)), ..best }
}

/// Whether the counts favour it: it then spends no more instructions than the others, reads the
/// weights once, and takes the fewest launches.
pub(super) fn suits(shape: &Shape) -> bool {
    match shape.experts {
        // With fewer, most tokens have an expert to themselves.
        Some(experts) => shape.planes > experts && shape.batch() <= MOST_TOKENS / 2,
        None => (2..=MOST_TOKENS).contains(&shape.tokens),
    }
}

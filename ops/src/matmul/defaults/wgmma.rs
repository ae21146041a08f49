//! Default parameters of Hopper's tiles: those that a model of their time expects most of.
//!
//! docs/performance.md says what it was fitted to, and how well it does elsewhere.

use ggml_rs_core::{Caps, Format};

use crate::matmul::tensor_core::{Instruction, TensorCore};
use crate::matmul::{Choice, Shape};

/// Nanoseconds for a chunk of 256 weights, by the format's [`difficulty`].
struct Costs {
    /// However few warps an SM runs.
    latency: [f64; 3],
    /// For each four of them.
    decoding: [f64; 3],
    /// The same, if the weights come by `cp.async`.
    copying: f64,
    /// For an item's start and end, whatever its chunks.
    item: f64,
}

const WGMMA: Costs = Costs {
    latency: [346.0, 462.0, 616.0],
    decoding: [223.0, 316.0, 410.0],
    copying: 72.0,
    item: 1450.0,
};
const STREAM: Costs = Costs {
    latency: [732.0, 853.0, 1096.0],
    decoding: [136.0, 245.0, 379.0],
    copying: 0.0,
    item: 1130.0,
};

/// For each token: four warps multiply a chunk, a block fetches its activations, and four warps store
/// an item's results.
const MULTIPLYING: f64 = 2.5;
const FETCHING: f64 = 1.5;
const STORING: f64 = 5.1;
/// What a wide tile's chunk takes longer if no other warpgroup multiplies while this one decodes
/// a format that is more than masked.
const LONE_WARPGROUP: f64 = 1.15;
/// One more launch adds up the splits, at so many bytes a nanosecond.
const SUMMING: (f64, f64) = (840.0, 1170.0);
/// The bytes of weights that the card's memory gives these kernels in a nanosecond.
const BANDWIDTH: f64 = 2350.0;

pub(crate) fn choose(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let most_splits = if shape.experts.is_some() { 1 } else { shape.chunks().min(4) };
    let tiles = [Instruction::Wgmma, Instruction::Stream].into_iter().flat_map(|instruction| {
        instruction.widths(shape.format, caps.architecture).iter().flat_map(move |&tokens| {
            let warps = (4..=instruction.max_warps(tokens)).step_by(4);
            warps.map(move |warps| instruction.tile(tokens, warps))
        })
    });
    let can_stream = |it: &TensorCore| shape.row_classes.is_some() && it.has_equal_splits(shape);
    let choices = tiles
        .filter_map(|tile| with_stages(tile, shape, caps))
        .flat_map(|tile| (1..=most_splits).map(move |splits| TensorCore { splits, ..tile }))
        .filter(|it| it.instruction == Instruction::Wgmma || can_stream(it));
    choices.min_by_key(|choice| nanoseconds(choice, shape, caps)).map(Choice::TensorCore)
}

/// For up to 32 tokens, `stream` is up to a tenth faster if one matrix has rows for most SMs.
pub(crate) fn narrow_stream(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let tile = Instruction::Stream.tile(64, 8);
    let suits = Instruction::Stream.widths(shape.format, caps.architecture).contains(&tile.tokens)
        && shape.row_classes.is_some()
        && shape.planes == 1
        && shape.experts.is_none()
        && 4 * tile.row_tiles(shape, caps) >= 3 * caps.sms;
    suits.then(|| with_stages(tile, shape, caps).map(Choice::TensorCore)).flatten()
}

/// With room for as many blocks as an SM has the registers for, up to two.
pub(crate) fn with_stages(tile: TensorCore, shape: &Shape, caps: &Caps) -> Option<TensorCore> {
    // A wide tile's chunk takes so long that one stage of weights hides their latency, and what
    // remains of shared memory is better spent on activations.
    let is_wide = tile.tokens >= 128 || tile.row_warps > 8;
    let (stages, resident): (&[u32], _) = match tile.instruction {
        Instruction::Stream => (&[2, 1], tile.most_resident()),
        _ => (
            if is_wide { &[1] } else { &[2] },
            if tile.tokens > 128 { 1 } else { 8 / tile.row_warps },
        ),
    };
    (1..=resident.clamp(1, 2)).rev().find_map(|blocks| {
        let tiles = stages.iter().map(|&weight_stages| TensorCore { weight_stages, ..tile });
        tiles.into_iter().find_map(|tile| tile.fill_shared_memory(shape, caps, blocks))
    })
}

/// A matmul's time, less what is the same for every choice.
pub(crate) fn nanoseconds(choice: &TensorCore, shape: &Shape, caps: &Caps) -> u64 {
    let (tiles, tokens) = expected_tiles(shape, choice.tokens);
    let (costs, tokens) = match choice.instruction {
        // It multiplies by as many quarters of a tile as have tokens.
        Instruction::Stream => {
            (STREAM, (tokens + f64::from(choice.tokens / 8)).min(choice.tokens.into()))
        }
        _ => (WGMMA, choice.tokens.into()),
    };
    let split_chunks = shape.chunks().div_ceil(choice.splits).max(1);
    let splits = f64::from(shape.chunks().div_ceil(split_chunks));
    // A chunk of F32 takes as long as one of F16.
    let chunks = f64::from(split_chunks) * f64::from(shape.chunk_elements().max(128)) / 256.0;

    // The busiest SM's items, and how many of them follow one another.
    let items = tiles * f64::from(choice.row_tiles(shape, caps)) * splits;
    let items = (items / f64::from(caps.sms)).ceil();
    let turns = (items / f64::from(choice.resident(shape, caps).max(1))).ceil();
    let warpgroups = items * f64::from(choice.row_warps / 4);

    let copying = if shape.mappable_weights { 0.0 } else { costs.copying };
    let difficulty = difficulty(shape.format);
    let chunk = turns * costs.latency[difficulty]
        + warpgroups * (costs.decoding[difficulty] + copying + MULTIPLYING * tokens)
        + items * FETCHING * tokens;
    let is_lone = warpgroups < 2.0 && choice.tokens > 128 && difficulty > 0;
    let chunk = if is_lone { LONE_WARPGROUP * chunk } else { chunk };
    let computing = chunks * chunk + turns * costs.item + warpgroups * STORING * tokens;

    let rows = 2.0 * f64::from(shape.pairs);
    let matrices = tiles.min(shape.experts.unwrap_or(shape.planes).into());
    let reading = matrices * rows * shape.format.row_bytes(shape.depth.into()) as f64 / BANDWIDTH;
    let sum_bytes = 4.0 * rows * f64::from(shape.tokens) * f64::from(shape.planes) * splits;
    let summing = if splits > 1.0 { SUMMING.0 + sum_bytes / SUMMING.1 } else { 0.0 };
    // The greater of the two, and a little more where they are close.
    ((computing.powi(4) + reading.powi(4)).sqrt().sqrt() + summing) as u64
}

/// How many tiles of tokens there will be, and the tokens in each. An expert's count scatters as
/// Poisson's does, whose tails are close to logistic.
fn expected_tiles(shape: &Shape, width: u32) -> (f64, f64) {
    let Some(experts) = shape.experts.map(f64::from) else {
        let tiles = f64::from(shape.tokens.div_ceil(width));
        return (tiles * f64::from(shape.planes), f64::from(shape.tokens) / tiles);
    };
    let (mean, width) = (f64::from(shape.planes) / experts, f64::from(width));
    let exceeds = |count: f64| 1.0 / (1.0 + (1.7 * (count + 0.5 - mean) / mean.sqrt()).exp());
    let tiles = if mean > 2.0 * width {
        mean / width + 0.5
    } else {
        1.0 - (-mean).exp() + exceeds(width) + exceeds(2.0 * width)
    };
    (experts * tiles, mean / tiles)
}

/// Whether a format's weights are only masked, or are shifted about, or come from a codebook.
fn difficulty(format: Format) -> usize {
    use Format::{IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, Q4_K};
    match format {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => 2,
        _ => usize::from(format.is_quantized() && format != Q4_K),
    }
}

//! Default parameters of `matmul_thin`, from a model of its time. That was fitted to 470 timings on
//! an H100, and errs by 6% in the median.

use ggml_rs_core::Caps;

use crate::matmul::thin::{MOST_WARPS, SIDE, Thin, takes};
use crate::matmul::{Choice, Shape};

/// With more pairs of rows, converting the activations once costs less than reading them again.
const MOST_PAIRS: u32 = 256;

/// Nanoseconds for a wave of blocks to start and end, and for each step of their warps.
const WAVE: f64 = 3300.0;
const STEP: f64 = 1250.0;
/// With splits: for finding a tile's last block, and for each KiB of sums that it adds up.
const MEETING: (f64, f64) = (260.0, 250.0);
/// For each byte that a block reads.
const READING: f64 = 73e-6;

pub(super) fn choose(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let choices = choices(shape, caps).filter(|_| shape.pairs <= MOST_PAIRS);
    choices.min_by_key(|choice| nanoseconds(choice, shape, caps) as u64).map(Choice::Thin)
}

/// Whole blocks whose warps all have rows, tokens and a step.
pub(crate) fn choices<'a>(shape: &'a Shape, caps: &Caps) -> impl Iterator<Item = Thin> + use<'a> {
    let most_splits = if takes(shape, caps.architecture) { 16 } else { 0 };
    let tiles = [(1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (2, 4), (4, 2), (4, 4)];
    let choices = tiles.into_iter().flat_map(move |(token_warps, row_warps)| {
        let (tokens, parts) = (SIDE * token_warps, MOST_WARPS / token_warps / row_warps);
        let splits = [1, 2, 4, 8, 16].into_iter().filter(move |&it| it <= most_splits);
        splits.map(move |splits| Thin { tokens, row_warps, parts, splits })
    });
    choices.filter(|it| {
        it.tokens < shape.tokens + SIDE
            && SIDE / 2 * (it.row_warps - 1) < shape.pairs
            && (it.splits == 1 || it.splits * it.parts * SIDE <= shape.depth)
    })
}

/// Less what is the same for every choice.
fn nanoseconds(choice: &Thin, shape: &Shape, caps: &Caps) -> f64 {
    let blocks = choice.tiles(shape) as f64 * f64::from(choice.splits);
    let depth = choice.split_depth(shape);
    let steps = f64::from(depth.div_ceil(SIDE * choice.parts));
    let bytes = 4.0 * f64::from(depth) * f64::from(choice.tokens + SIDE * choice.row_warps);
    let tile = f64::from(choice.tile_bytes() / 1024);
    let meeting = if choice.splits > 1 { MEETING.0 + MEETING.1 * tile } else { 0.0 };
    let waves = (blocks / f64::from(caps.sms)).ceil();
    waves * (WAVE + steps * STEP) + blocks * bytes * READING + meeting
}

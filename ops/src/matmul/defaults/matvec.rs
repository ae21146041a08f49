//! Default parameters of the matrix-vector kernels.

use ggml_rs_core::{Architecture, Caps, Format};

use crate::matmul::candidates::covering;
use crate::matmul::matvec::{FLOAT_THREADS, FloatMatVec, MatVec, REGISTERS, usable_tokens};
use crate::matmul::{Choice, Shape};

pub(super) fn choose(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let tokens = covering(&usable_tokens(shape.format, caps), shape.tokens.min(4))?;
    if !shape.format.is_quantized() {
        // A thread has four loads of up to 16 bytes in flight for each row. Dequantizing F8 is slow
        // enough to make short reductions matter more.
        let share = if shape.format == Format::F8_E4M3 { 128 } else { 64 };
        let team = (shape.format.row_bytes(shape.depth.into()) / share) as u32;
        let team = team.next_power_of_two().clamp(4, FLOAT_THREADS);
        return Some(Choice::FloatMatVec(FloatMatVec { tokens, team }));
    }
    let team = team(shape, caps);
    let smaller = [(16, 3), (12, 3), (12, 2), (8, 2), (4, 2)];
    let best = warps_and_stages(shape, caps);
    let rings = smaller.into_iter().filter(|(warps, stages)| warps * stages < best.0 * best.1);
    [best]
        .into_iter()
        .chain(rings)
        .map(|(warps, stages)| MatVec { tokens, warps, team, stages, resident: 1 })
        .find(|choice| choice.shared_bytes(shape, caps) <= caps.shared_bytes.into())
        .map(Choice::MatVec)
}

/// For GPUs with no background copies, where a ring of weights gains nothing. Blocks of at most
/// `most_warps` fill each SM instead.
pub(super) fn unstaged(most_warps: u32, shape: &Shape, caps: &Caps) -> Option<Choice> {
    if !shape.format.is_quantized() {
        return choose(shape, caps);
    }
    let usable = usable_tokens(shape.format, caps);
    let (most_tokens, team) = (covering(&usable, shape.tokens)?, team(shape, caps));
    // Long rows leave room for fewer tokens, or warps.
    let sizes = usable.iter().rev().filter(|&&tokens| tokens <= most_tokens);
    let mut blocks = sizes.flat_map(|&tokens| {
        [most_warps, most_warps.div_ceil(2)].map(|warps| MatVec {
            tokens,
            warps,
            team,
            stages: 1,
            resident: 1,
        })
    });
    let sm_warps = caps.resident_warps(REGISTERS).min(16);
    blocks.find_map(|block| {
        let fits =
            |&blocks: &u32| block.shared_bytes(shape, caps) <= caps.shared_share(blocks).into();
        let resident = (1..=(sm_warps / block.warps).max(1)).rfind(fits)?;
        Some(Choice::MatVec(MatVec { resident, ..block }))
    })
}

/// Wide teams read long runs of memory; narrow ones finish more rows with each reduction, which
/// matters when arithmetic is the limit.
fn team(shape: &Shape, caps: &Caps) -> u32 {
    let has_codebook = matches!(shape.format, Format::IQ4_XS | Format::IQ4_NL | Format::MXFP4);
    let is_busy = has_codebook || shape.tokens > 1 || shape.experts.is_some();
    let spans = shape.depth.div_ceil(64);
    let suits = |team: u32| 2 * spans >= 3 * team && 3 * spans.next_multiple_of(team) <= 4 * spans;
    let widest = match shape.experts {
        // With one token's experts, narrow teams finish in a single round.
        Some(_) if has_few_planes(shape, caps) => 8,
        None if is_compact(shape, caps) => {
            if shape.chunk_bytes() <= 84 {
                8
            } else {
                16
            }
        }
        _ if is_busy => 16,
        _ => caps.warp_size,
    };
    (2..=widest.ilog2()).rev().map(|shift| 1 << shift).find(|&team| suits(team)).unwrap_or(4)
}

fn warps_and_stages(shape: &Shape, caps: &Caps) -> (u32, u32) {
    if shape.experts.is_some() {
        (12, if has_few_planes(shape, caps) { 3 } else { 2 })
    } else if shape.tokens > 1 || is_compact(shape, caps) {
        (16, 2)
    } else if shape.depth > 8192 {
        // Converting long activations needs every thread.
        (16, 4)
    } else if shape.pairs >= 32 * caps.sms && shape.format != Format::Q8_0 {
        // Small blocks leave room for the next matmul to start fetching beside them.
        (8, if shape.chunk_bytes() > 200 { 3 } else { 4 })
    } else {
        (12, 4)
    }
}

/// Whether decoding bounds the matmul, and there are rows for a narrow team in every warp. Only
/// NVIDIA's cards were timed.
fn is_compact(shape: &Shape, caps: &Caps) -> bool {
    matches!(caps.architecture, Architecture::Cuda(_))
        && shape.chunk_bytes() <= 110
        && shape.pairs >= 30 * caps.sms
}

fn has_few_planes(shape: &Shape, caps: &Caps) -> bool {
    shape.planes <= caps.sms / 8
}

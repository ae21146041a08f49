//! NVIDIA's defaults. Every number here was fitted to timings on an H100. On other cards the same
//! rules are a guess.

use ggml_rs_core::{Caps, Evidence, Feature, Format, Standing};

use super::{direct, matvec, skinny, stationary, tensor_core, thin, wgmma};
use crate::matmul::tensor_core::Instruction;
use crate::matmul::{Choice, Matmul, MatmulPlan, Shape};

type Rule = fn(&Shape, &Caps) -> Option<Choice>;

/// Choices from best to worst.
pub(super) fn choices<'a>(shape: &'a Shape, caps: &'a Caps) -> impl Iterator<Item = Choice> + 'a {
    use tensor_core::{narrow_mma, wide_mma};
    let rules: &[Rule] = match shape.batch() {
        1 if suits_matvec(shape) => &[one_token, matvec::choose, narrow_mma],
        _ if suits_matvec(shape) => &[few_tokens, few_routed_tokens, matvec::choose, narrow_mma],
        ..=8 => &[thin::choose, few_tokens, few_routed_tokens, narrow_mma, matvec::choose],
        9..=32 => &[thin::choose, few_tokens, narrow_wgmma, narrow_mma, matvec::choose],
        // The last resort would spend a whole tile on each routed token.
        _ if shape.experts.is_some() => &[wgmma::choose, wide_mma, narrow_mma, matvec::choose],
        _ => &[thin::choose, wgmma::choose, wide_mma, narrow_mma],
    };
    let first = if caps.has_matrix_unit { Vec::new() } else { without_tensor_cores(shape, caps) };
    first.into_iter().chain(rules.iter().filter_map(|rule| rule(shape, caps)))
}

/// Unless most of a team's lanes would have no span.
fn one_token(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let suits = caps.architecture.has(Feature::AsyncCopy) && shape.depth >= 512;
    suits.then(|| stationary::choose(&[*shape], 0, caps).map(Choice::Stationary)).flatten()
}

/// Tiles repay the launch that converts for them over a matmul as long as that of the logits, and over
/// any large one of more than 16 tokens.
fn few_tokens(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let is_large = shape.tokens > 16 && weight_bytes(shape) > 16 << 20;
    let suits = shape.format.is_quantized() && (is_long(shape) || is_large);
    // With over 5 bits for a weight, these kernels' arithmetic keeps up with the memory.
    let is_wide = shape.chunk_bytes() > 160;
    let other = match shape.tokens {
        _ if !suits || !caps.architecture.has(Feature::Wgmma) => None,
        ..=4 => matvec::choose(shape, caps).filter(|_| is_wide),
        5..=8 => wgmma::narrow_stream(shape, caps).filter(|_| is_wide),
        // `stream` is a little slower for it.
        _ if shape.format == Format::Q8_0 && !is_long(shape) => wgmma::choose(shape, caps),
        _ => wgmma::narrow_stream(shape, caps).or_else(|| wgmma::choose(shape, caps)),
    };
    other.or_else(|| skinny::choose(&[*shape], caps).map(Choice::Skinny))
}

fn is_long(shape: &Shape) -> bool {
    shape.experts.is_none() && weight_bytes(shape) > 128 << 20
}

/// What replaces the default of a large matmul where one launch can take its norm or its neighbours too.
pub(crate) fn in_company(plan: &MatmulPlan, caps: &Caps) -> Option<Choice> {
    let MatmulPlan { shape, choice, evidence, .. } = plan;
    let is_open = matches!(choice, Choice::TensorCore(tile) if tile.instruction.is_wgmma())
        && *evidence != Evidence::Forced
        && (17..=32).contains(&shape.tokens)
        && !is_long(shape);
    let is_default = is_open && few_tokens(shape, caps) == Some(*choice);
    is_default.then(|| skinny::choose(&[*shape], caps).map(Choice::Skinny)).flatten()
}

/// From about one and a half tokens for each expert. Where weights come by `cp.async`, the smaller
/// blocks of `mma` are faster while its least tile will do.
fn few_routed_tokens(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let suits = shape.row_classes.is_some() || tensor_core::wanted_tokens(shape) > 8;
    (shape.planes / 3 >= shape.experts?.div_ceil(2) && shape.format.is_quantized() && suits)
        .then(|| wgmma::choose(shape, caps))
        .flatten()
}

/// Unless floating-point weights would get a tile that is mostly padding.
fn narrow_wgmma(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let has_narrow_tile = Instruction::Wgmma.widths(shape.format, caps.architecture).contains(&32);
    let is_mostly_full = shape.experts.is_none() || tensor_core::wanted_tokens(shape) > 16;
    let suits = shape.format.is_quantized() || has_narrow_tile && is_mostly_full;
    suits.then(|| wgmma::choose(shape, caps)).flatten()
}

/// Dot products, and for the formats that have no tile of those, plain arithmetic.
fn without_tensor_cores(shape: &Shape, caps: &Caps) -> Vec<Choice> {
    let matvec = matvec::choose(shape, caps).filter(|_| suits_matvec(shape));
    let direct = direct::choices(Instruction::Dot4, 8, 4, shape, caps);
    matvec.into_iter().chain(direct).chain([Choice::Tiled]).collect()
}

/// Tensor cores need a launch before the matmul, which costs about 5 us in all.
fn suits_matvec(shape: &Shape) -> bool {
    match shape.experts {
        // Each routed token reads its expert's weights again, though partly from the cache.
        Some(experts) => shape.planes <= 2 * experts,
        None if shape.format.is_quantized() => shape.tokens <= 4,
        // Each four tokens read the weights again, which costs little while those are few.
        None => shape.tokens == 1 || reread_bytes(shape) <= 12 << 20,
    }
}

fn weight_bytes(shape: &Shape) -> u64 {
    2 * u64::from(shape.pairs) * shape.format.row_bytes(shape.depth.into())
}

fn reread_bytes(shape: &Shape) -> u64 {
    let passes = u64::from(shape.tokens.div_ceil(4)) * u64::from(shape.planes);
    weight_bytes(shape).saturating_mul(passes)
}

pub(super) fn rate(op: &Matmul, plan: &MatmulPlan, caps: &Caps) -> (Evidence, Standing) {
    let is_layer = (op.weights.planes() == 1 || op.routes.is_some()) && !op.hadamard;
    if !is_layer || !caps.is_measured() {
        (Evidence::Guessed, Standing::Fallback)
    } else if beats_stock(plan) {
        (Evidence::Measured, Standing::Preferred)
    } else {
        (Evidence::Measured, Standing::Fallback)
    }
}

/// By `ggml-rs bench`. Where this is false, docs/performance.md has the figures.
fn beats_stock(MatmulPlan { shape, choice, .. }: &MatmulPlan) -> bool {
    use Format::{IQ3_S, IQ4_NL, IQ4_XS, Q3_K, Q4_K, Q5_K, Q6_K, Q8_0};
    match (choice, shape.format) {
        (Choice::Tiled, _) => false,
        // Some lose alone, but in a model they take in the norm and share launches.
        (Choice::Skinny(_), _) => true,
        // Up to here it loses by under 4 us, and spares two changes of streams.
        (Choice::Thin(_), _) => shape.tokens <= 512,
        (Choice::MatVec(_) | Choice::FloatMatVec(_), _) if !suits_matvec(shape) => false,
        _ if shape.experts.is_some() || shape.tokens == 1 => true,
        (_, Q8_0 | Q6_K | IQ4_XS) if shape.tokens > 8 && shape.pairs > 2048 => true,
        // Stock has an integer tensor-core kernel for up to 24 tokens of these.
        (_, Q8_0 | Q3_K | Q4_K | Q5_K | Q6_K | IQ3_S | IQ4_NL | IQ4_XS) => {
            !(4..=if shape.pairs > 2048 { 16 } else { 24 }).contains(&shape.tokens)
        }
        // The others go to cuBLAS.
        (_, format) => format.is_quantized(),
    }
}

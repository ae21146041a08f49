//! NVIDIA's defaults. Every number here was fitted to timings on an H100. On other cards the same
//! rules are a guess.

use super::{matvec, tensor_core};
use crate::mul_mat::{Choice, MulMatPlan, Shape};
use crate::{Caps, Evidence, Format, MulMat, Standing};

type Rule = fn(&Shape, &Caps) -> Option<Choice>;

/// Choices from best to worst.
pub(super) fn choices<'a>(shape: &'a Shape, caps: &'a Caps) -> impl Iterator<Item = Choice> + 'a {
    use tensor_core::{narrow_mma, narrow_wgmma, wide_mma, wide_wgmma};
    let rules: &[Rule] = match shape.batch() {
        _ if suits_matvec(shape) => &[matvec::choose, narrow_mma],
        ..=8 => &[narrow_mma, matvec::choose],
        9..=32 => &[narrow_wgmma, narrow_mma, matvec::choose],
        // The last resort would spend a whole tile on each routed token.
        _ if shape.experts.is_some() => &[wide_wgmma, wide_mma, narrow_mma, matvec::choose],
        _ => &[wide_wgmma, wide_mma, narrow_mma],
    };
    rules.iter().filter_map(|rule| rule(shape, caps))
}

/// Tensor cores need a launch before the product, which costs about 5 us in all.
fn suits_matvec(shape: &Shape) -> bool {
    match shape.experts {
        // Each routed token reads its expert's weights again, though partly from the cache.
        Some(experts) => shape.planes <= 2 * experts,
        None if shape.format.is_quantized() => shape.tokens <= 4,
        // Widening F8 to F32 costs more than the launch.
        None => shape.tokens == 1 && shape.format != Format::F8_E4M3,
    }
}

pub(super) fn rate(op: &MulMat, plan: &MulMatPlan, caps: &Caps) -> (Evidence, Standing) {
    let is_layer = (op.weights.planes() == 1 || op.routes.is_some()) && !op.hadamard;
    if !is_layer || caps.architecture != Caps::H100.architecture {
        (Evidence::Guessed, Standing::Fallback)
    } else if beats_stock(plan) {
        (Evidence::Measured, Standing::Preferred)
    } else {
        (Evidence::Measured, Standing::Fallback)
    }
}

/// By `ggml-rs bench`. Where this is false, docs/performance.md has the figures.
fn beats_stock(MulMatPlan { shape, choice, .. }: &MulMatPlan) -> bool {
    use Format::{IQ3_S, IQ4_NL, IQ4_XS, Q3_K, Q4_K, Q5_K, Q6_K, Q8_0};
    match (choice, shape.format) {
        (Choice::Tiled, _) => false,
        (Choice::MatVec(_) | Choice::FloatMatVec(_), _) if !suits_matvec(shape) => false,
        _ if shape.experts.is_some() => true,
        (_, Format::F8_E4M3) => false,
        (_, format) if shape.tokens == 1 => format != Format::F16,
        // Stock has an integer tensor-core kernel for up to 24 tokens of these.
        (_, Q8_0 | Q3_K | Q4_K | Q5_K | Q6_K | IQ3_S | IQ4_NL | IQ4_XS) => {
            !(4..=if shape.pairs > 2048 { 16 } else { 24 }).contains(&shape.tokens)
        }
        // The others go to cuBLAS.
        (_, format) => format.is_quantized(),
    }
}

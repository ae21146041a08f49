//! Default parameters of `matmul_skinny`, from a model of its time that was fitted on an H100.

use ggml_rs_core::Caps;

use crate::matmul::Shape;
use crate::matmul::skinny::{Layout, Skinny, distinct_splits, most_warps, widths};

/// For matmuls of one input that share a launch, or for one alone.
pub(crate) fn choose(shapes: &[Shape], caps: &Caps) -> Option<Skinny> {
    let Shape { format, tokens, .. } = *shapes.first()?;
    let tokens = *widths(format, caps.architecture).iter().find(|&&width| width >= tokens)?;
    let bytes = shapes.iter().map(|it| u64::from(it.pairs) * u64::from(it.chunk_bytes()));
    let sm_bytes = 2 * bytes.sum::<u64>() * u64::from(shapes[0].chunks()) / u64::from(caps.sms);
    let deepest = |(splits, launches)| {
        // More warps take longer to start, and pay only where a long launch has splits to add up.
        let is_long = splits > 1 && launches == 1 && sm_bytes >= 160 << 10;
        let most = is_long.then(|| (most_warps(tokens), 2));
        most.into_iter().chain([(12, 2), (8, 2), (8, 1)]).find_map(|(warps, stages)| {
            let choice = Skinny { tokens, warps, splits, stages, resident: 1, launches };
            Some((choice, choice.lay_out(shapes, caps).ok()?))
        })
    };
    // A narrow tile's sums are too few to repay a second launch.
    let launches = 1..=if tokens > 8 { 2 } else { 1 };
    let ways = distinct_splits(shapes[0].chunks())
        .flat_map(|splits| launches.clone().map(move |launches| (splits, launches)));
    let plans = ways.filter_map(deepest);
    plans.min_by_key(|(choice, plan)| nanoseconds(choice, plan, caps)).map(|(choice, _)| choice)
}

/// Less what is the same for every choice.
fn nanoseconds(choice: &Skinny, plan: &Layout, caps: &Caps) -> u64 {
    let tokens = u64::from(plan.parts[0].shape.tokens);
    let (chunks, splits) = (u64::from(plan.chunks), u64::from(plan.splits));
    let tiles = plan.parts.iter().map(|part| u64::from(part.group_tiles()));
    let bytes = plan.parts.iter().map(|it| u64::from(it.group_tiles() * it.shape.chunk_bytes()));

    // A warp converts four chunks at a time.
    let converting = 18 * tokens * chunks.next_multiple_of(4);
    // With a second launch, a stage of a wider format than Q4_K counts as more than one.
    let chunk_bytes = if choice.launches == 2 { plan.parts[0].shape.chunk_bytes() } else { 144 };
    let stages = choice.warps * choice.stages * chunk_bytes.max(144) / 144;
    // For each byte of a row's chunk, which few stages hide less well.
    let pace = 450 + 2400 / u64::from(stages.min(24));
    let multiplying = bytes.fold(0, u64::max) * chunks * pace / 1000;
    let waves = u64::from(plan.geometry.blocks.div_ceil(caps.sms));
    let wave = 1500 + converting + multiplying;
    if choice.launches == 2 {
        return waves * wave + 700 + 80 * splits + plan.scratch_bytes() / 3000;
    }
    // The last block's threads finish four sums in each round, and wait for the cache in each.
    let quads = 4 * tiles.fold(0, u64::max) * tokens;
    let rounds = quads.div_ceil(plan.geometry.threads.into());
    let adding = 300 + splits.max(4) * quads / 2 + 1100 * (rounds - 1);
    waves * (wave + if splits > 1 { adding } else { 0 })
}

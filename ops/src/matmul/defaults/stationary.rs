//! Default parameters of `matvec_stationary`.

use ggml_rs_core::{Caps, Feature};

use crate::matmul::matvec::REGISTERS;
use crate::matmul::stationary::{MAX_THREADS, Stationary, TEAM, windows};
use crate::matmul::{Shape, is_common};

/// For matmuls of one input that share a launch, or for one alone. `matvec_warps` is the size of
/// block that `matvec` would have, which counts where there are no background copies.
pub(crate) fn choose(shapes: &[Shape], matvec_warps: u32, caps: &Caps) -> Option<Stationary> {
    let windows = windows(shapes.first()?.depth);
    let warps_of = |crews: u32| (crews * windows * TEAM).div_ceil(caps.warp_size);
    let fits = |choice: &Stationary| choice.lay_out(shapes, caps).is_ok();
    if !caps.architecture.has(Feature::AsyncCopy) {
        // Only other warps hide a warp's loads, so blocks fill the SM.
        let warps = warps_of((matvec_warps * caps.warp_size / TEAM).div_ceil(windows.max(1)));
        let most_blocks = (caps.resident_warps(REGISTERS).min(16) / warps.max(1)).max(1);
        let choices =
            (1..=most_blocks).rev().map(|resident| Stationary { warps, stages: 1, resident });
        return choices.into_iter().find(fits);
    }
    // Fitted to whole models on an H100. A short launch leaves half of the registers to its
    // neighbours, so that they can start beside it. Deep rings pay only in a long one that decodes
    // quickly, and otherwise take the room of the SM's cache, which codebooks need.
    let most_crews = MAX_THREADS / TEAM / windows.max(1);
    let pairs: u64 = shapes.iter().map(|shape| u64::from(shape.pairs)).sum();
    let steps = pairs / u64::from(caps.sms * most_crews.max(1));
    let is_quick = shapes.iter().all(|shape| shape.format.alignment() == 16);
    let (crews, most_stages) = match steps {
        ..=3 if caps.uses_pdl() => (most_crews.div_ceil(2), 3),
        6.. if is_quick => (most_crews, 4),
        6.. if shapes.iter().all(|shape| is_common(shape.format)) => (most_crews, 3),
        _ => (most_crews, 2),
    };
    let rings =
        (1..=crews).rev().flat_map(|it| (2..=most_stages).rev().map(move |stages| (it, stages)));
    rings
        .map(|(crews, stages)| Stationary { warps: warps_of(crews), stages, resident: 1 })
        .find(fits)
}

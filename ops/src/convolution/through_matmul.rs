//! Convolutions as matmuls of patches, which pass through scratch memory in rounds.

use std::ops::Range;

use ggml_rs_core::{Caps, Format, Refusal, Tensor};

use super::{Convolution, Patches, SumPatches, TransposedConvolution};
use crate::common::Precision;
use crate::common::checks::require;
use crate::common::steps::{Steps, plan_steps};
use crate::matmul::Matmul;
use crate::{Op, Plan};

/// The patches of one round. They are F32, which has the range of any image.
const ROUND_ELEMENTS: u64 = 16 << 20;
/// A round starts on whole tiles of the matmul.
const PLACE_STEP: u64 = 256;
/// Bounds the time that planning takes.
const MOST_ROUNDS: u64 = 4096;

/// Cuts `0..count` into runs of at most `step`.
fn runs(count: u64, step: u64) -> impl Iterator<Item = Range<u64>> + Clone {
    (0..count).step_by(step as usize).map(move |start| start..count.min(start + step))
}

impl Op for Convolution {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { images, window, filters, output } = self;
        let ([x, y, z, channels], patch) = (output.first.shape, filters.shape[0]);
        let fits = filters.shape[1] == channels && images.count == output.count;
        require(
            fits && output.first.is_packed(),
            "filters or an output that do not match the image",
        )?;
        // A round has several whole images, or a part of one.
        let places = x * y * z;
        let round_places = places.min((ROUND_ELEMENTS / patch / PLACE_STEP).max(1) * PLACE_STEP);
        let round_images = (ROUND_ELEMENTS / (patch * places)).clamp(1, images.count);
        let rounds = images.count.div_ceil(round_images) * places.div_ceil(round_places);
        require(rounds <= MOST_ROUNDS, "too many patches")?;

        let round = move |scratch, batch: &Range<u64>, part: Range<u64>| -> Steps {
            let (rows, planes) = (part.end - part.start, batch.end - batch.start);
            let patches = Tensor::packed(Format::F32, [patch, rows, planes, 1], scratch);
            let gather = Patches {
                images,
                window,
                places: [x, y, z],
                first_place: batch.start * places + part.start,
                output: patches.reshaped([patch, rows * planes, 1, 1]),
            };
            // The output runs along the places, so the patches take the part of the weights.
            let mut shared = filters;
            (shared.shape[2], shared.strides[2]) = (planes, 0);
            let mut all = output.first.reshaped([places, channels, output.count, 1]);
            all.strides[2] = output.stride;
            let results = all.sliced(0, part).sliced(2, batch.clone());
            vec![Box::new(gather), Box::new(Matmul::new(patches, shared, results))]
        };
        let plan = plan_steps(caps, 4 * patch * round_places * round_images, move |scratch| {
            let parts = |batch| {
                runs(places, round_places).flat_map(move |part| round(scratch, &batch, part))
            };
            runs(images.count, round_images).flat_map(parts).collect()
        });
        Ok(plan?.unmeasured())
    }
}

impl Op for TransposedConvolution {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { input, window, filters, output } = self;
        let ([x, y, sources, images], channels) = (input.shape, output.shape[2]);
        let fits =
            filters.shape == [window.taps() * channels, sources, 1, 1] && output.shape[3] == images;
        let is_flat = y == 1 || input.strides[1] == x * input.strides[0];
        require(fits && is_flat && x * y > 0, "filters or an output that do not match the image")?;
        // A round has some of one image's channels.
        let channel_elements = window.taps() * x * y;
        let round_channels = (ROUND_ELEMENTS / channel_elements).clamp(1, channels);
        require(images * channels.div_ceil(round_channels) <= MOST_ROUNDS, "too many patches")?;

        let round = move |scratch, image: u64, part: Range<u64>| -> Steps {
            let taps = window.taps() * part.start..window.taps() * part.end;
            let patches =
                Tensor::packed(Format::F32, [taps.end - taps.start, x * y, 1, 1], scratch);
            let weights = filters.sliced(0, taps).permuted([1, 0, 2, 3]);
            let mut pixels = input.sliced(3, image..image + 1).permuted([2, 0, 1, 3]);
            pixels.shape = [sources, x * y, 1, 1];
            let output = output.sliced(2, part).sliced(3, image..image + 1);
            let sum = SumPatches { patches, window, places: [x, y], output };
            // ggml's backends compute these in F32, and its tests hold them to that.
            let matmul =
                Matmul { precision: Precision::F32, ..Matmul::new(weights, pixels, patches) };
            vec![Box::new(matmul), Box::new(sum)]
        };
        let plan = plan_steps(caps, 4 * channel_elements * round_channels, move |scratch| {
            let parts = |image| {
                runs(channels, round_channels).flat_map(move |part| round(scratch, image, part))
            };
            (0..images).flat_map(parts).collect()
        });
        Ok(plan?.unmeasured())
    }
}

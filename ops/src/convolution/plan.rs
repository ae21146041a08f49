//! Plans for the ops that are one kernel, and their arguments.

use ggml_rs_core::{Caps, Format, Kernel, Refusal};

use super::args::{Axis, Col2ImArgs, Im2ColArgs, PoolArgs, PoolKind};
use super::{Patches, Pool, Pooling, SumPatches, Window};
use crate::common::args::{Elements, Extent, ItemShape};
use crate::common::checks::{counted, require, require_float};
use crate::common::items::{ItemPlan, THREADS};
use crate::{Op, Plan};

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("convolution/windows.h", function, THREADS)
}

pub(super) fn kernels() -> [Kernel; 3] {
    ["im2col", "col2im", "pool"].map(kernel)
}

/// The window along each of the first axes, over an image of that shape.
fn axes<const N: usize>(
    window: &Window,
    pixels: [u64; 4],
    places: &[u64],
) -> Result<[Axis; N], Refusal> {
    let axis = |d: usize| {
        let (size, padding, dilation) = (window.size[d], window.padding[d], window.dilation[d]);
        // ggml leaves the stride 0 along an axis that it does not use.
        let stride = window.stride[d].max(u64::from(places[d] == 1));
        require(size > 0 && stride > 0, "an empty window, or one that does not move")?;
        counted(places[d] * stride + size * dilation + padding + pixels[d])?;
        let [size, padding, dilation, pixels, places] =
            [size, padding, dilation, pixels[d], places[d]].map(|it| it as u32);
        Ok(Axis { size, stride: Extent::new(stride), padding, dilation, pixels, places })
    };
    let all = (0..N).map(axis).collect::<Result<Vec<_>, Refusal>>()?;
    Ok(std::array::from_fn(|d| all[d]))
}

impl Op for Patches {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref images, ref window, places: [x, y, z], first_place, ref output } = self;
        require_float("image", &images.first)?;
        require_float("output", output)?;
        let ([kx, ky, kz], channels) = (window.size, images.first.shape[3]);
        let fits = output.shape[0] == window.taps() * channels
            && first_place + output.rows() <= counted(x * y * z * images.count)?.into()
            && images.stride.is_multiple_of(images.first.format.alignment());
        require(fits, "patches that do not match the image")?;
        let axes = axes(window, images.first.shape, &[x, y, z])?;
        Ok(ItemPlan::new(kernel("im2col"), output.elements(), 1)?.launch(caps, |_| Im2ColArgs {
            image: (&images.first).into(),
            image_stride: images.stride,
            output: output.into(),
            shape: ItemShape::of(output, 1),
            patch: ItemShape::new(Format::F32, [kx, ky, kz, channels], 1),
            places: ItemShape::new(Format::F32, [x, y, z, images.count], 1),
            axes,
            first_place,
        }))
    }
}

impl Op for SumPatches {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { patches, window, places, output } = self;
        require_float("patches", patches)?;
        require_float("output", output)?;
        let shape = [window.taps() * output.shape[2], places[0] * places[1], 1, 1];
        require(
            patches.shape == shape && output.shape[3] == 1,
            "patches that do not match the image",
        )?;
        let axes = axes(window, output.shape, places)?;
        Ok(ItemPlan::new(kernel("col2im"), output.elements(), 1)?.launch(caps, |_| Col2ImArgs {
            patches: patches.into(),
            output: output.into(),
            shape: ItemShape::of(output, 1),
            axes,
        }))
    }
}

impl Op for Pool {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { input, window, pooling, output } = self;
        require_float("input", input)?;
        require_float("output", output)?;
        require(input.shape[2..] == output.shape[2..], "operands whose shapes disagree")?;
        let (kind, weights) = match pooling {
            Pooling::Max => (PoolKind::Max, None),
            Pooling::Mean => (PoolKind::Mean, None),
            Pooling::PaddedMean => (PoolKind::PaddedMean, None),
            Pooling::Weighted(weights) => {
                require_float("filters", weights)?;
                let shape = [window.size[0], window.size[1], 1, input.shape[2]];
                require(weights.shape == shape, "filters that do not match the image")?;
                (PoolKind::Weighted, Some(weights))
            }
        };
        let axes = axes(window, input.shape, &output.shape)?;
        let has_channels_first = output.strides[2] < output.strides[0];
        let in_order = if has_channels_first { output.permuted([2, 0, 1, 3]) } else { *output };
        Ok(ItemPlan::new(kernel("pool"), output.elements(), 1)?.launch(caps, |_| PoolArgs {
            input: input.into(),
            weights: Elements::optional(weights),
            output: output.into(),
            shape: ItemShape::of(&in_order, 1),
            axes,
            kind,
            has_channels_first: has_channels_first.into(),
        }))
    }
}

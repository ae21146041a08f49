//! Arguments for position embedding.

use ggml_rs_core::Tensor;

use crate::common::args::{Extent, ItemShape};
use crate::common::items::address;
use crate::rope::args::{RopeArgs, RotationArgs, SectionLayout};
use crate::rope::{Rope, RopeParameters, Rotation, Sections};

pub(super) fn rope(Rope { input, rotation, output }: &Rope, width: u64) -> RopeArgs {
    RopeArgs {
        input: input.into(),
        output: output.into(),
        shape: ItemShape::of(output, width),
        rotation: rotation_of(rotation, input),
    }
}

pub(crate) fn rotation_of(rotation: &Rotation, input: &Tensor) -> RotationArgs {
    let parameters = RopeParameters::of(rotation, input).expect("the plan has checked them");
    let (layout, [first, second, third, last]) = match parameters.sections {
        None => (SectionLayout::Absent, [1, 0, 0, 0]),
        Some((Sections::Consecutive, pairs)) => (SectionLayout::Consecutive, pairs),
        Some((Sections::Restarting, pairs)) => (SectionLayout::Restarting, pairs),
        Some((Sections::Interleaved, pairs)) => (SectionLayout::Interleaved, pairs),
    };
    RotationArgs {
        positions: rotation.positions.address,
        frequency_factors: address(rotation.frequency_factors),
        tokens: input.shape[2] as u32,
        offset: parameters.offset,
        dimensions: parameters.dimensions,
        pairs_halves: parameters.pairs_halves.into(),
        log2_ratio: parameters.log2_ratio,
        scale: parameters.scale,
        extrapolation: parameters.extrapolation,
        ramp_start: parameters.ramp_start,
        ramp_slope: parameters.ramp_length.recip(),
        magnitude: parameters.magnitude,
        direction: if rotation.is_inverse { -1.0 } else { 1.0 },
        layout,
        sections: [first, second, third],
        period: Extent::new((first + second + third + last).into()),
    }
}

//! The heads that a launch of several matmuls finishes in its epilogue.

use ggml_rs_kernels_common::args::ElementFormat;

use super::Matmul;
use super::head_target_args::HeadTargetArgs;
use crate::common::args::Extent;
use crate::common::items::address;
use crate::fused::heads::HeadsPart;
use crate::rope::args::RotationArgs;
use crate::rope::rotation_of;

/// All of `heads` that turn do so alike.
pub(super) fn rotation(heads: &[HeadsPart]) -> RotationArgs {
    let of = |it: &HeadsPart| Some(rotation_of(it.rotation.as_ref()?, &it.input));
    heads.iter().find_map(of).unwrap_or_default()
}

/// The one of `heads` that takes the results of `op`.
pub(super) fn of(op: &Matmul, heads: &[HeadsPart]) -> Option<HeadTargetArgs> {
    heads.iter().find(|head| head.input.address == op.output.address).map(target)
}

fn target(
    HeadsPart { input, output, rotation, factor, indices, .. }: &HeadsPart,
) -> HeadTargetArgs {
    HeadTargetArgs {
        address: output.address,
        cell_stride: output.strides[2],
        index: address(*indices),
        index_bytes: indices.map_or(0, |indices| indices.format.block_bytes() as u32),
        cells: output.shape[2] as u32,
        format: ElementFormat::from(output.format) as u32,
        factor: *factor,
        turns: rotation.is_some().into(),
        head_pairs: Extent::new(input.shape[0] / 2),
    }
}

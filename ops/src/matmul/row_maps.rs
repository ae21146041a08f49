//! The maps by which Hopper's TMA fetches weights.

use ggml_rs_core::Tensor;
use ggml_rs_kernels_common::RowMap;

use super::{Matmul, Shape};

/// What the addresses and strides of a map are multiples of.
const ALIGNMENT: u64 = 16;

/// The most classes of pairs; see `stream/rings.h`.
pub(super) const MOST_CLASSES: u32 = 8;

/// The fewest classes in which every pair's rows are equally far past a multiple of 16 bytes, if
/// such maps can describe the weights. The last pair has both its rows.
pub(super) fn classes(op: &Matmul) -> Option<u32> {
    let Tensor { format, shape: [depth, rows, matrices, samples], strides, .. } = op.weights;
    let (sides, pair_stride) = sides(op);
    let (row_bytes, row, matrix) = (format.row_bytes(depth), strides[1], strides[2]);
    let is_even = sides.iter().chain([&row_bytes, &pair_stride]).all(|it| it.is_multiple_of(2));
    // Rows and then matrices must follow one another, less than 2^39 bytes apart.
    let is_stacked = row >= row_bytes
        && row.saturating_mul(rows) < 1 << 39
        && samples == 1
        && (matrices == 1
            || matrix.is_multiple_of(ALIGNMENT) && (row * rows..1 << 39).contains(&matrix));
    let classes = ALIGNMENT >> pair_stride.trailing_zeros().min(ALIGNMENT.ilog2());
    let pairs = if op.gate_matmul().is_some() { rows } else { rows / 2 };
    // Otherwise the last warps would have pairs of only some classes.
    let is_whole = classes == 1 || pairs.is_multiple_of(8 * classes);
    (op.weights.has_packed_rows() && is_even && is_stacked && is_whole).then_some(classes as u32)
}

/// The rows of each side of the pairs, if the weights are `mappable_weights`.
pub(super) fn plain(op: &Matmul, shape: &Shape) -> Vec<Option<RowMap>> {
    [0, 1].map(|side| shape.mappable_weights.then(|| map(op, shape, 1, 0, side).0)).into()
}

/// The same for each class, and the `leads` of `StreamArgs`.
pub(super) fn by_class(op: &Matmul, shape: &Shape) -> (Vec<Option<RowMap>>, [u32; 2]) {
    let (mut maps, mut leads) = (vec![None; 2 * MOST_CLASSES as usize], [0; 2]);
    let classes = shape.row_classes.unwrap_or(0);
    for (class, side) in (0..classes).flat_map(|class| [(class, 0), (class, 1)]) {
        let (map, lead) = map(op, shape, classes, class, side);
        maps[2 * class as usize + side] = Some(map);
        leads[side] |= lead << (4 * class);
    }
    (maps, leads)
}

/// The two rows of the first pair, and the bytes to the next pair; see `operands.h`.
fn sides(op: &Matmul) -> ([u64; 2], u64) {
    let Tensor { address, strides, .. } = op.weights;
    match op.gate_matmul() {
        Some((gate, _)) => ([gate.address, address], strides[1]),
        None => ([address, address.wrapping_add(strides[1])], strides[1].wrapping_mul(2)),
    }
}

/// Its rows start a few bytes early if they must, which it gives too, and end where the weights' do.
fn map(op: &Matmul, shape: &Shape, classes: u32, class: u32, side: usize) -> (RowMap, u32) {
    let Tensor { format, shape: [depth, rows, matrices, _], strides, .. } = op.weights;
    let (sides, pair_stride) = sides(op);
    let start = sides[side] + u64::from(class) * pair_stride;
    let lead = start % ALIGNMENT;
    let matrix_stride = if matrices == 1 { rows * strides[1] } else { strides[2] };
    let map = RowMap {
        address: start - lead,
        shape: [lead + format.row_bytes(depth), (shape.pairs / classes).into(), matrices],
        strides: [u64::from(classes) * pair_stride, matrix_stride],
        part_bytes: shape.row_slot_bytes(),
        // For experts on an H100, those took up to 4% longer.
        has_wide_fetches: shape.experts.is_none(),
    };
    (map, lead as u32)
}

//! The parts of launch arguments that say where items are.

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_core::{Format, Tensor};
use ggml_rs_kernels_common::args::{ElementFormat, View};

/// The length of a dimension, prepared for dividing numbers below 2^31 by multiplication
/// (Granlund and Montgomery, 1994).
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// The divisor.
    pub length: u32,
    /// Its reciprocal, without the leading bit.
    pub multiplier: u32,
    /// Its logarithm, rounded up.
    pub shift: u32,
}

impl Extent {
    pub(crate) fn new(length: u64) -> Self {
        let power = length.next_power_of_two();
        let multiplier = ((power - length) << 32) / length + 1;
        Self { length: length as u32, multiplier: multiplier as u32, shift: power.ilog2() }
    }
}

/// A shape, counted in items.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ItemShape {
    /// Along each dimension.
    pub extents: [Extent; 4],
    /// In all.
    pub count: u32,
    /// Blocks in an item; the same as elements, unless the format is quantized.
    pub blocks: u32,
}

impl ItemShape {
    pub(crate) fn new(format: Format, [columns, i1, i2, i3]: [u64; 4], width: u64) -> Self {
        let shape = [columns / width, i1, i2, i3];
        Self {
            extents: shape.map(Extent::new),
            count: shape.iter().product::<u64>() as u32,
            blocks: width.div_ceil(format.block_elements()) as u32,
        }
    }

    pub(crate) fn of(tensor: &Tensor, width: u64) -> Self {
        Self::new(tensor.format, tensor.shape, width)
    }
}

/// A tensor and its format.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct Elements {
    /// Where they are.
    pub view: View,
    /// How they are stored.
    pub format: ElementFormat,
    /// The size of a block, which is one element unless the format is quantized.
    pub block_bytes: u32,
}

impl From<&Tensor> for Elements {
    fn from(tensor: &Tensor) -> Self {
        let block_bytes = tensor.format.block_bytes() as u32;
        Self { view: tensor.into(), format: tensor.format.into(), block_bytes }
    }
}

impl Elements {
    /// An absent tensor has the address 0.
    pub(crate) fn optional(tensor: Option<&Tensor>) -> Self {
        tensor.map_or(
            Self { view: View::default(), format: ElementFormat::Other, block_bytes: 0 },
            Self::from,
        )
    }
}

/// A tensor that repeats to fill another.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Repeated {
    pub elements: Elements,
    pub shape: ItemShape,
}

impl Repeated {
    pub(crate) fn of(tensor: Option<&Tensor>, width: u64) -> Self {
        let shape = tensor.map_or([width, 1, 1, 1], |tensor| tensor.shape);
        Self {
            elements: Elements::optional(tensor),
            shape: ItemShape::new(Format::F32, shape, width),
        }
    }
}

/// How an item is copied.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ItemSize {
    /// Its size.
    pub bytes: u32,
    /// The largest power of two, up to 16, that divides it.
    pub piece_bytes: u32,
}

impl ItemSize {
    pub(crate) fn new(format: Format, width: u64) -> Self {
        let bytes = format.row_bytes(width) as u32;
        Self { bytes, piece_bytes: 1 << (bytes | 16).trailing_zeros() }
    }
}

/// How a tensor's rows are dealt to teams.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TeamShape {
    /// Its shape, with an item for each team.
    pub rows: ItemShape,
    /// What a team's members share out.
    pub items: u32,
    /// The logarithm of the size of a team.
    pub lane_bits: u32,
}

impl TeamShape {
    pub(crate) fn of(tensor: &Tensor, width: u64, lanes: u32) -> Self {
        let [columns, i1, i2, i3] = tensor.shape;
        let rows = ItemShape::new(Format::F32, [1, i1, i2, i3], 1);
        Self { rows, items: (columns / width) as u32, lane_bits: lanes.ilog2() }
    }
}

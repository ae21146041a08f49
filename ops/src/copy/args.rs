//! Launch arguments of the ops that move elements.

#![allow(missing_docs)]

use ggml_rs_kernels_common::args::View;

use crate::common::args::{Elements, ItemShape, ItemSize};

/// One end of a transfer.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TransferEnd {
    /// The tensor.
    pub elements: Elements,
    /// The shape in whose order it is visited.
    pub shape: ItemShape,
    /// If present, picks the tensor's row for each row of `shape`.
    pub indices: View,
    /// The shape of the indices, which repeat over the planes.
    pub index_shape: ItemShape,
    /// 4 or 8.
    pub index_bytes: u64,
    /// The rows in a plane of the tensor. Outside them a source is zero, and nothing is stored.
    pub rows: u64,
}

/// Arguments of the kernels that move items.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct TransferArgs {
    /// What is read.
    pub source: TransferEnd,
    /// What is written.
    pub destination: TransferEnd,
    /// For `copy_items` and `repeat_items`.
    pub size: ItemSize,
}

/// Arguments of `add_rows`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct AddRowsArgs {
    /// What the rows are added to.
    pub left: Elements,
    /// From the table to the output.
    pub rows: TransferArgs,
}

use bytemuck::NoUninit;

/// Arguments of `concat_items`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ConcatArgs {
    pub first: View,
    pub second: View,
    pub output: View,
    pub shape: ItemShape,
    pub size: ItemSize,
    /// How far `first` reaches along the dimension. Along a row, that is in blocks.
    pub first_length: u64,
    /// The bytes that as many of the second's strides come to.
    pub second_start: u64,
    pub dimension: u64,
}

/// What lies around a padded tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u64)]
pub enum Border {
    Zeros,
    /// The tensor again, from its other side.
    Wrapped,
    /// Its reflection in its outermost elements.
    Mirrored,
}

/// Arguments of `pad`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct PadArgs {
    pub input: Elements,
    pub output: Elements,
    pub input_shape: ItemShape,
    pub shape: ItemShape,
    pub before: [u32; 4],
    pub border: Border,
}

//! Arguments for the ops that move elements.

use ggml_rs_core::Format;
use ggml_rs_kernels_common::args::View;

use super::plan::{Operand, Transfer};
use crate::common::args::{ItemShape, ItemSize};
use crate::copy::args::{AddRowsArgs, ConcatArgs, PadArgs, TransferArgs, TransferEnd};
use crate::copy::{AddRows, Concat, Pad};

pub(super) fn transfer(Transfer { source, destination }: &Transfer, width: u64) -> TransferArgs {
    TransferArgs {
        source: transfer_end(source, width),
        destination: transfer_end(destination, width),
        size: ItemSize::new(source.tensor.format, width),
    }
}

fn transfer_end(Operand { tensor, indices, shape }: &Operand, width: u64) -> TransferEnd {
    let (index_format, index_shape) =
        indices.map_or((Format::I32, [1; 4]), |indices| (indices.format, indices.shape));
    TransferEnd {
        elements: tensor.into(),
        shape: ItemShape::new(tensor.format, *shape, width),
        indices: indices.as_ref().map(View::from).unwrap_or_default(),
        index_shape: ItemShape::new(index_format, index_shape, 1),
        index_bytes: index_format.block_bytes(),
        rows: tensor.shape[1],
    }
}

pub(super) fn add_rows(op: &AddRows, width: u64) -> AddRowsArgs {
    AddRowsArgs { left: (&op.left).into(), rows: transfer(&op.into(), width) }
}

pub(super) fn concat(op: &Concat, width: u64) -> ConcatArgs {
    let &Concat { ref first, ref second, ref output, dimension } = op;
    let step = if dimension == 0 { output.format.block_elements() } else { 1 };
    let first_length = first.shape[dimension] / step;
    ConcatArgs {
        first: first.into(),
        second: second.into(),
        output: output.into(),
        shape: ItemShape::of(output, width),
        size: ItemSize::new(output.format, width),
        first_length,
        second_start: first_length.wrapping_mul(second.strides[dimension]),
        dimension: dimension as u64,
    }
}

pub(super) fn pad(Pad { input, output, before, border }: &Pad) -> PadArgs {
    PadArgs {
        input: input.into(),
        output: output.into(),
        input_shape: ItemShape::of(input, 1),
        shape: ItemShape::of(output, 1),
        before: *before,
        border: *border,
    }
}

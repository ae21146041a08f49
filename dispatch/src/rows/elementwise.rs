//! Ops whose output elements each depend on the elements at the same position.

use super::{RowsPlan, THREADS, VECTOR_BYTES, repeats_in, require, require_float, widest_item};
use crate::{Binary, Fill, Format, Glu, Kernel, Refusal, Scale, Standing};

fn glu_kernel(format: Format, width: u64) -> Kernel {
    Kernel::new("ops/glu.h", "glu", THREADS).with(format.decoder()).with(width)
}

fn arithmetic_kernel(function: &'static str) -> Kernel {
    Kernel::new("ops/arithmetic.h", function, THREADS)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    [Format::F32, Format::F16, Format::BF16]
        .into_iter()
        .flat_map(|format| [1, VECTOR_BYTES / format.block_bytes()].map(|w| glu_kernel(format, w)))
        .chain(["binary", "binary_vectors", "scale", "fill"].map(arithmetic_kernel))
}

pub(super) fn plan_glu(Glu { gate, up, output, .. }: &Glu) -> Result<RowsPlan, Refusal> {
    for (role, tensor) in [("gate", gate), ("up", up), ("output", output)] {
        require_float(role, tensor)?;
        require(tensor.format == output.format, "operands in different formats")?;
        require(tensor.shape == output.shape, "operands of different shapes")?;
    }
    let width = widest_item(&[gate, up, output]);
    let plan = RowsPlan::new(glu_kernel(output.format, width), output.elements(), width)?;
    Ok(RowsPlan { standing: Standing::Preferred, ..plan })
}

pub(super) fn plan_binary(op: &Binary) -> Result<RowsPlan, Refusal> {
    let Binary { left, right, output, .. } = op;
    require_float("left side", left)?;
    require_float("right side", right)?;
    require_float("output", output)?;
    require(left.shape == output.shape, "operands of different shapes")?;
    require(repeats_in(&right.shape, &output.shape), "a right side that does not repeat evenly")?;

    let operands = [left, right, output];
    let all_single = operands.iter().all(|tensor| tensor.format == Format::F32);
    let width = if all_single { widest_item(&operands) } else { 1 };
    let function = if width == 1 { "binary" } else { "binary_vectors" };
    RowsPlan::new(arithmetic_kernel(function), output.elements(), width)
}

pub(super) fn plan_scale(Scale { input, output, .. }: &Scale) -> Result<RowsPlan, Refusal> {
    require_float("input", input)?;
    require_float("output", output)?;
    require(input.shape == output.shape, "operands of different shapes")?;
    RowsPlan::new(arithmetic_kernel("scale"), output.elements(), 1)
}

pub(super) fn plan_fill(Fill { output, .. }: &Fill) -> Result<RowsPlan, Refusal> {
    require_float("output", output)?;
    RowsPlan::new(arithmetic_kernel("fill"), output.elements(), 1)
}

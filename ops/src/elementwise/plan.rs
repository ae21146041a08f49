//! Plans for the element-wise ops.

use ggml_rs_core::{Format, Kernel, Refusal, Standing};

use crate::common::checks::{repeats_in, require, require_float};
use crate::common::items::{
    ItemPlan, THREADS, VECTOR_BYTES, float_instances, float_width, widest_item,
};
use crate::elementwise::{Arange, Binary, Fill, Glu, Sinusoids, Unary};

fn glu_kernel(format: Format, width: u64) -> Kernel {
    Kernel::new("elementwise/glu.h", "glu", THREADS).with(format.decoder()).with(width)
}

fn arithmetic_kernel(function: &'static str) -> Kernel {
    Kernel::new("elementwise/arithmetic.h", function, THREADS)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    [Format::F32, Format::F16, Format::BF16]
        .into_iter()
        .flat_map(|format| [1, VECTOR_BYTES / format.block_bytes()].map(|w| glu_kernel(format, w)))
        .chain(["binary", "unary"].map(arithmetic_kernel).into_iter().flat_map(float_instances))
        .chain(["fill", "arange", "sinusoids"].map(arithmetic_kernel))
}

pub(super) fn glu(Glu { gate, up, output, .. }: &Glu) -> Result<ItemPlan, Refusal> {
    for (role, tensor) in [("gate", gate), ("up", up), ("output", output)] {
        require_float(role, tensor)?;
        require(tensor.format == output.format, "operands in different formats")?;
        require(tensor.shape == output.shape, "operands of different shapes")?;
    }
    let width = widest_item(&[gate, up, output]);
    let plan = ItemPlan::new(glu_kernel(output.format, width), output.elements(), width)?;
    Ok(ItemPlan { standing: Standing::Preferred, ..plan })
}

pub(super) fn binary(op: &Binary) -> Result<ItemPlan, Refusal> {
    let Binary { left, right, output, .. } = op;
    require_float("left side", left)?;
    require_float("right side", right)?;
    require_float("output", output)?;
    require(left.shape == output.shape, "operands of different shapes")?;
    require(repeats_in(&right.shape, &output.shape), "a right side that does not repeat evenly")?;
    let width = float_width(&[left, right, output]);
    ItemPlan::new(arithmetic_kernel("binary").with(width), output.elements(), width)
}

pub(super) fn unary(Unary { input, factor, output, .. }: &Unary) -> Result<ItemPlan, Refusal> {
    let factor = factor.as_ref().unwrap_or(input);
    for (role, tensor) in [("input", input), ("factor", factor), ("output", output)] {
        require_float(role, tensor)?;
        require(tensor.shape == output.shape, "operands of different shapes")?;
    }
    let width = float_width(&[input, factor, output]);
    ItemPlan::new(arithmetic_kernel("unary").with(width), output.elements(), width)
}

pub(super) fn fill(Fill { output, .. }: &Fill) -> Result<ItemPlan, Refusal> {
    require_float("output", output)?;
    ItemPlan::new(arithmetic_kernel("fill"), output.elements(), 1)
}

pub(super) fn arange(Arange { output, .. }: &Arange) -> Result<ItemPlan, Refusal> {
    require_float("output", output)?;
    require(
        output.rows() == 1 && output.has_packed_rows(),
        "an output that is not one packed row",
    )?;
    ItemPlan::new(arithmetic_kernel("arange"), output.elements(), 1)
}

pub(super) fn sinusoids(Sinusoids { times, output, .. }: &Sinusoids) -> Result<ItemPlan, Refusal> {
    require_float("times", times)?;
    require_float("output", output)?;
    require(output.shape[1..] == [times.shape[0], 1, 1], "operands whose shapes disagree")?;
    ItemPlan::new(arithmetic_kernel("sinusoids"), output.elements(), 1)
}

//! Plans for norms, softmax and sums.

use ggml_rs_core::{Caps, Format, Kernel, Refusal, Standing, Tensor};

use crate::common::Teams;
use crate::common::checks::{repeats_in, require, require_float, require_list, require_singles};
use crate::common::items::{ItemPlan, MAX_ITEMS, float_instances, float_width, standing};
use crate::common::teams::{HELD_ITEMS, MOST_LANES, most_lanes};
use crate::norm::{Norm, NormKind, SoftMax, SumRows};

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("norm/reductions.h", function, MOST_LANES)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    ["norm", "soft_max"]
        .map(kernel)
        .into_iter()
        .flat_map(float_instances)
        .chain([false, true].map(|has_residual| kernel("norm_plain").with(has_residual)))
        .chain([kernel("sum_rows")])
}

/// The smallest teams that hold the rows of `input` in registers, so that each thread has several
/// loads in flight and reductions are short.
fn plan_rows(kernel: Kernel, input: &Tensor, width: u64, caps: &Caps) -> Result<ItemPlan, Refusal> {
    let items = input.shape[0] / width;
    require(items <= MAX_ITEMS, "more than 2^31 items")?;
    let wanted = items.div_ceil(HELD_ITEMS).next_power_of_two();
    let teams = Teams { count: input.rows(), lanes: wanted.min(most_lanes(caps).into()) as u32 };
    // One block is slow to read a very long row three times. Stock spreads it over the card.
    let is_long = wanted > 2 * u64::from(teams.lanes);
    let standing = if is_long { Standing::Fallback } else { standing(input.elements(), width) };
    Ok(ItemPlan { standing, kernel, geometry: teams.geometry(0, caps)?, width, lanes: teams.lanes })
}

pub(super) fn norm(op: &Norm, caps: &Caps) -> Result<ItemPlan, Refusal> {
    let Norm { input, output, .. } = op;
    require_float("input", input)?;
    require_float("output", output)?;
    require(input.shape == output.shape, "operands of different shapes")?;
    let mut operands = vec![input, output];
    for term in op.weight.iter().map(|weight| &weight.tensor).chain(&op.addend) {
        require_float("weight or addend", term)?;
        require(
            term.shape[0] == input.shape[0] && repeats_in(&term.shape, &input.shape),
            "a weight or addend that is not made of whole rows",
        )?;
        operands.push(term);
    }
    if let Some(factor) = &op.factor {
        require_singles("factor", factor, [1; 4])?;
    }
    let width = float_width(&operands);
    let is_held = input.shape[0] / width <= HELD_ITEMS * u64::from(most_lanes(caps));
    let has_residual = width > 1
        && op.addend.is_some_and(|addend| addend.shape == input.shape)
        && has_plain_rows(&Norm { addend: None, factor: None, ..op.clone() });
    let kernel = match is_held && (has_residual || has_plain_rows(op)) {
        true => kernel("norm_plain").with(has_residual),
        false => kernel("norm").with(width),
    };
    plan_rows(kernel, input, width, caps)
}

/// Whether `op` is an RMS norm of F32 vectors with one row of weights, and no more.
pub(crate) fn has_plain_rows(op: &Norm) -> bool {
    let Norm { kind, input, weight: Some(weight), addend: None, factor: None, output, .. } = op
    else {
        return false;
    };
    (*kind, output.shape) == (NormKind::Rms, input.shape)
        && weight.tensor.shape == [input.shape[0], 1, 1, 1]
        && float_width(&[input, &weight.tensor, output]) > 1
}

pub(super) fn soft_max(op: &SoftMax, caps: &Caps) -> Result<ItemPlan, Refusal> {
    let SoftMax { input, output, .. } = op;
    require_float("input", input)?;
    require_float("output", output)?;
    require(input.shape == output.shape, "operands of different shapes")?;
    let mut width = float_width(&[input, output]);
    if let Some(mask) = &op.mask {
        require_float("mask", mask)?;
        let covers = mask.shape[0] == input.shape[0]
            && (input.shape[1]..=MAX_ITEMS).contains(&mask.shape[1])
            && repeats_in(&mask.shape[2..], &input.shape[2..]);
        require(covers, "a mask that does not cover the input")?;
        let has_vectors = mask.format != Format::BF16
            && mask.has_packed_rows()
            && mask.rows_aligned_to(mask.format.row_bytes(width));
        width = if has_vectors { width } else { 1 };
    }
    if let Some(sinks) = &op.sinks {
        require_list("sinks", sinks, Format::F32, input.shape[2])?;
    }
    plan_rows(kernel("soft_max").with(width), input, width, caps)
}

pub(super) fn sum_rows(op: &SumRows, caps: &Caps) -> Result<ItemPlan, Refusal> {
    let SumRows { input, output, .. } = op;
    require_float("input", input)?;
    require_float("output", output)?;
    let fits = output.shape[0] == 1 && output.shape[1..] == input.shape[1..];
    require(fits, "an output that is not one element for each row")?;
    plan_rows(kernel("sum_rows"), input, 1, caps)
}

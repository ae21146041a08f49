//! Triangular and diagonal matrices. llama.cpp builds the delta rule from these where a backend lacks
//! GATED_DELTA_NET.

pub mod args;
pub(crate) mod cases;

use ggml_rs_core::{Caps, Kernel, Refusal, Tensor};
use ggml_rs_ffi::Fields;

use self::args::{BandArgs, SolveArgs};
use crate::common::args::ItemShape;
use crate::common::checks::{counted, require, require_float, require_singles};
use crate::common::items::{ItemPlan, THREADS};
use crate::{Family, NO_KERNEL, Op, Plan};

pub(crate) const FAMILY: Family = Family {
    read,
    kernels: |_| ["band", "solve_lower"].map(kernel).into(),
    ..Family::named("triangular")
};

/// The input where `column - row` lies within `diagonals`, and zero elsewhere.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Band {
    pub input: Tensor,
    pub output: Tensor,
    pub diagonals: [i32; 2],
}

/// Solves `matrix * output = right` in each plane, reading only the matrix's lower triangle.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SolveLower {
    pub matrix: Tensor,
    pub right: Tensor,
    pub output: Tensor,
}

fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    let (input, output) = (|| fields.operand(0), || fields.output());
    Ok(match fields.node().op() {
        "TRI" => {
            let kinds =
                [(0, [0, i32::MAX]), (1, [1, i32::MAX]), (2, [i32::MIN, 0]), (3, [i32::MIN, -1])];
            Box::new(Band {
                input: input()?,
                output: output()?,
                diagonals: fields.choice(0, &kinds)?,
            })
        }
        "DIAG" => {
            // Its one row stands for all.
            let mut input = input()?;
            (input.shape[1], input.strides[1]) = (input.shape[0] * input.shape[1], 0);
            Box::new(Band { input, output: output()?, diagonals: [0, 0] })
        }
        "SOLVE_TRI" => {
            Box::new(SolveLower { matrix: input()?, right: fields.operand(1)?, output: output()? })
        }
        _ => return Err(NO_KERNEL),
    })
}

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("triangular/triangular.h", function, THREADS)
}

impl Op for Band {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref input, ref output, diagonals } = self;
        require_float("input", input)?;
        require_float("output", output)?;
        require(input.shape == output.shape, "operands of different shapes")?;
        Ok(ItemPlan::new(kernel("band"), output.elements(), 1)?.launch(caps, |_| BandArgs {
            input: input.into(),
            output: output.into(),
            shape: ItemShape::of(output, 1),
            diagonals,
        }))
    }
}

impl Op for SolveLower {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { matrix, right, output } = self;
        let [columns, rows, i2, i3] = output.shape;
        require_singles("matrix", matrix, [rows, rows, i2, i3])?;
        require_singles("right side", right, output.shape)?;
        require_singles("output", output, output.shape)?;
        let rows = counted(rows)?.into();
        let plan = ItemPlan::new(kernel("solve_lower"), columns * i2 * i3, 1)?.launch(caps, |_| {
            SolveArgs {
                matrix: matrix.into(),
                right: right.into(),
                output: output.into(),
                shape: ItemShape::new(output.format, [columns, 1, i2, i3], 1),
                rows,
            }
        });
        Ok(plan.unmeasured())
    }
}

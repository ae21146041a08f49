//! SUM and CUMSUM, whose rows may be too long for one block.
//!
//! A block takes a *segment* of a row. If a row has several, `sum_segments` first leaves their totals
//! in scratch memory.

pub mod args;
pub(crate) mod cases;
mod plan;

use ggml_rs_core::{Caps, Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::{Family, NO_KERNEL, Op, Plan};

pub(crate) const FAMILY: Family =
    Family { read, kernels: |_| plan::kernels().into(), ..Family::named("reduce") };

/// The sum of all elements.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Sum {
    pub input: Tensor,
    pub output: Tensor,
}

/// The sum of each element and all before it in its row.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct RunningSum {
    pub input: Tensor,
    pub output: Tensor,
}

fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    Ok(match fields.node().op() {
        "SUM" => Box::new(Sum { input: fields.operand(0)?, output: fields.output()? }),
        "CUMSUM" => Box::new(RunningSum { input: fields.operand(0)?, output: fields.output()? }),
        _ => return Err(NO_KERNEL),
    })
}

impl Op for Sum {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan::sum(self, caps)
    }
}

impl Op for RunningSum {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan::running_sum(self, caps)
    }
}

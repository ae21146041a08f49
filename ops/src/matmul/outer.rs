//! OUT_PROD.

use ggml_rs_core::{Caps, Refusal};
use ggml_rs_ffi::Fields;

use crate::common::checks::require_float;
use crate::matmul::Matmul;
use crate::{Op, Plan};

/// The matmul of two transposed operands. No profile or rule speaks of it.
#[derive(Clone, Debug, PartialEq)]
pub struct OuterProduct(pub Matmul);

impl OuterProduct {
    pub(super) fn read(fields: &Fields<'_>) -> Result<Self, Refusal> {
        let transposed = |index| {
            let operand = fields.operand(index)?;
            require_float("an operand", &operand).map(|()| operand.permuted([1, 0, 2, 3]))
        };
        Ok(Self(Matmul::new(transposed(0)?, transposed(1)?, fields.output()?)))
    }
}

impl Op for OuterProduct {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(Plan { choice: None, ..self.0.plan(caps)?.unmeasured() })
    }
}

//! SET and ACC.

use ggml_rs_core::{Caps, Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::common::checks::require;
use crate::common::steps::{Steps, plan_steps};
use crate::copy::Convert;
use crate::elementwise::{Binary, Operator};
use crate::{Op, Plan};

/// A copy of one tensor, in a part of which another is put or added.
#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    /// What is copied, unless the output holds it already.
    pub base: Option<Tensor>,
    /// What goes into the copy.
    pub piece: Tensor,
    /// Where, as a view of the output.
    pub place: Tensor,
    /// Whether it is added to what is there.
    pub adds: bool,
    /// The result.
    pub output: Tensor,
}

impl Insert {
    pub(super) fn read(fields: &Fields<'_>, adds: bool) -> Result<Self, Refusal> {
        let (base, piece, output) = (fields.operand(0)?, fields.operand(1)?, fields.output()?);
        let strides = [output.strides[0], fields.count(0)?, fields.count(1)?, fields.count(2)?];
        let address = output.address + fields.count(3)?;
        let place = Tensor { shape: piece.shape, strides, address, ..output };
        let is_inside = place.elements() == 0 || place.extent().end <= output.extent().end;
        require(is_inside && piece.format == output.format, "a piece that does not fit")?;
        Ok(Self { base: (!fields.boolean(4)?).then_some(base), piece, place, adds, output })
    }
}

impl Op for Insert {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { base, piece, place, adds, output } = *self;
        plan_steps(caps, 0, move |_| {
            let mut steps = Steps::new();
            if let Some(input) = base {
                steps.push(Box::new(Convert { input, output }));
            }
            if piece.elements() > 0 && adds {
                steps.push(Box::new(Binary {
                    operator: Operator::Add,
                    left: place,
                    right: piece,
                    output: place,
                }));
            } else if piece.elements() > 0 {
                steps.push(Box::new(Convert { input: piece, output: place }));
            }
            steps
        })
    }
}

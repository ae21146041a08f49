//! GROUP_NORM.

use std::ops::Range;

use ggml_rs_core::{Caps, Refusal, Tensor};

use crate::common::checks::require;
use crate::common::steps::plan_steps;
use crate::norm::{Norm, NormKind};
use crate::{Op, Plan};

/// A layer norm over each run of channels, which are dimension 2. The last run may be shorter.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct GroupNorm {
    pub input: Tensor,
    pub groups: u64,
    pub epsilon: f32,
    pub output: Tensor,
}

impl Op for GroupNorm {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { input, groups, epsilon, output } = *self;
        let [x, y, channels, images] = input.shape;
        require(
            groups > 0 && input.shape == output.shape,
            "no groups, or operands of different shapes",
        )?;
        require(
            [input, output].iter().all(|it| it.sliced(3, 0..1).is_packed()),
            "an image with gaps",
        )?;
        let norm = move |(part, run): (Range<u64>, u64)| -> Box<dyn Op> {
            let [input, output] = [input, output].map(|tensor| {
                let shape = [x * y * run, (part.end - part.start) / run, 1, images];
                let mut rows = tensor.sliced(2, part.clone()).reshaped(shape);
                rows.strides[3] = tensor.strides[3];
                rows
            });
            Box::new(Norm::bare(NormKind::Layer, epsilon, input, output))
        };
        let run = channels.div_ceil(groups);
        let whole = channels - channels % run;
        plan_steps(caps, 0, move |_| {
            let parts = [(0..whole, run), (whole..channels, channels - whole)];
            parts.into_iter().filter(|(part, _)| !part.is_empty()).map(norm).collect()
        })
    }
}

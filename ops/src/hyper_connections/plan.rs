//! Plans for hyper-connections, and their arguments.

use ggml_rs_core::{Caps, Kernel, Refusal, Tensor};
use ggml_rs_kernels_common::args::View;

use super::args::{MergeStreamsArgs, MixStreamsArgs, SinkhornArgs, SquashingArgs};
use super::{MergeStreams, MixStreams, Sinkhorn, Squashing};
use crate::common::args::ItemShape;
use crate::common::checks::{counted, require, require_singles};
use crate::common::items::{ItemPlan, THREADS, float_instances, float_width};
use crate::fusion::hazard::{Footprint, Reading};
use crate::{Op, Plan};

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("hyper_connections/streams.h", function, THREADS)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let wide = ["merge_streams", "mix_streams"].map(kernel).into_iter().flat_map(float_instances);
    wide.chain([kernel("sinkhorn")])
}

fn squashing_args(squashing: Option<Squashing>, streams: u64) -> Result<SquashingArgs, Refusal> {
    let Some(Squashing { scale, bias, factor, offset }) = squashing else {
        return Ok(SquashingArgs::default());
    };
    require_singles("scale", &scale, [1; 4])?;
    require_singles("bias", &bias, [streams, 1, 1, 1])?;
    require(bias.has_packed_rows(), "a bias with gaps")?;
    Ok(SquashingArgs { scale: scale.address, bias: bias.address, factor, offset })
}

fn footprint(operands: &[Tensor], squashing: Option<Squashing>, output: Tensor) -> Footprint {
    let terms = squashing.into_iter().flat_map(|it| [it.scale, it.bias]);
    Footprint::default()
        .writing(output)
        .reading(Reading::Throughout, terms.chain(operands.to_vec()))
}

impl Op for MergeStreams {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref streams, ref weights, are_gates, squashing, scale, ref output } = self;
        let [columns, count, tokens, _] = streams.shape;
        require_singles("streams", streams, [columns, count, tokens, 1])?;
        require_singles(
            "weights",
            weights,
            if are_gates { streams.shape } else { [count, tokens, 1, 1] },
        )?;
        require_singles("output", output, [columns, tokens, 1, 1])?;
        let width = float_width(&[streams, output, if are_gates { weights } else { output }]);
        require(!are_gates || squashing.is_none(), "gates that are squashed")?;
        let (squashing, count) = (squashing_args(squashing, count)?, counted(count)?);
        let plan = ItemPlan::new(kernel("merge_streams").with(width), output.elements(), width)?;
        Ok(plan.launch(caps, |_| MergeStreamsArgs {
            streams: streams.into(),
            weights: weights.into(),
            squashing,
            output: output.into(),
            shape: ItemShape::of(output, width),
            count,
            scale,
            are_gates: are_gates.into(),
        }))
    }

    fn footprint(&self) -> Option<Footprint> {
        Some(footprint(&[self.streams, self.weights], self.squashing, self.output))
    }
}

impl Op for MixStreams {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { result, streams, shares, squashing, mixing, output } = self;
        let [columns, count, tokens, _] = streams.shape;
        require_singles("streams", streams, [columns, count, tokens, 1])?;
        require_singles("result", result, [columns, tokens, 1, 1])?;
        require_singles("shares", shares, [count, tokens, 1, 1])?;
        mixing
            .iter()
            .try_for_each(|it| require_singles("mixing", it, [count, count, tokens, 1]))?;
        require_singles("output", output, streams.shape)?;
        let squashing = squashing_args(*squashing, count)?;
        let width = float_width(&[result, streams, output]);
        let plan = ItemPlan::new(kernel("mix_streams").with(width), output.elements(), width)?;
        Ok(plan.launch(caps, |_| MixStreamsArgs {
            result: result.into(),
            streams: streams.into(),
            shares: shares.into(),
            squashing,
            mixing: mixing.as_ref().map(View::from).unwrap_or_default(),
            output: output.into(),
            shape: ItemShape::of(output, width),
        }))
    }

    fn footprint(&self) -> Option<Footprint> {
        let operands = [self.result, self.streams, self.shares, self.mixing.unwrap_or(self.shares)];
        Some(footprint(&operands, self.squashing, self.output))
    }
}

impl Op for Sinkhorn {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref logits, ref scale, ref bias, epsilon, iterations, ref output } = self;
        let tokens = logits.shape[1];
        require_singles("logits", logits, [16, tokens, 1, 1])?;
        require_singles("scale", scale, [1; 4])?;
        require_singles("bias", bias, [16, 1, 1, 1])?;
        require_singles("output", output, [4, 4, tokens, 1])?;
        require(iterations > 0, "no iterations")?;
        let by_token = Tensor { shape: [1, tokens, 1, 1], ..*logits };
        Ok(ItemPlan::new(kernel("sinkhorn"), tokens, 1)?.launch(caps, |_| SinkhornArgs {
            logits: logits.into(),
            bias: bias.into(),
            output: output.into(),
            scale: scale.address,
            shape: ItemShape::of(&by_token, 1),
            epsilon,
            iterations: iterations as u32,
        }))
    }
}

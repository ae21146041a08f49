//! Plans for hyper-connections, and their arguments.

use ggml_rs_core::{Caps, Kernel, Refusal, Tensor};
use ggml_rs_kernels_common::args::View;

use super::args::{MergeStreamsArgs, MixStreamsArgs, SinkhornArgs};
use super::{MergeStreams, MixStreams, Sinkhorn};
use crate::common::args::ItemShape;
use crate::common::checks::{counted, require, require_singles};
use crate::common::items::{ItemPlan, THREADS, float_instances, float_width};
use crate::{Op, Plan};

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("hyper_connections/streams.h", function, THREADS)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let wide = ["merge_streams", "mix_streams"].map(kernel).into_iter().flat_map(float_instances);
    wide.chain([kernel("sinkhorn")])
}

impl Op for MergeStreams {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref streams, ref weights, are_gates, scale, ref output } = self;
        let [columns, count, tokens, _] = streams.shape;
        require_singles("streams", streams, [columns, count, tokens, 1])?;
        require_singles(
            "weights",
            weights,
            if are_gates { streams.shape } else { [count, tokens, 1, 1] },
        )?;
        require_singles("output", output, [columns, tokens, 1, 1])?;
        let width = float_width(&[streams, output, if are_gates { weights } else { output }]);
        let count = counted(count)?;
        let plan = ItemPlan::new(kernel("merge_streams").with(width), output.elements(), width)?;
        Ok(plan.launch(caps, |_| MergeStreamsArgs {
            streams: streams.into(),
            weights: weights.into(),
            output: output.into(),
            shape: ItemShape::of(output, width),
            count,
            scale,
            are_gates: are_gates.into(),
        }))
    }
}

impl Op for MixStreams {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { result, streams, shares, mixing, output } = self;
        let [columns, count, tokens, _] = streams.shape;
        require_singles("streams", streams, [columns, count, tokens, 1])?;
        require_singles("result", result, [columns, tokens, 1, 1])?;
        require_singles("shares", shares, [count, tokens, 1, 1])?;
        mixing
            .iter()
            .try_for_each(|it| require_singles("mixing", it, [count, count, tokens, 1]))?;
        require_singles("output", output, streams.shape)?;
        let width = float_width(&[result, streams, output]);
        let plan = ItemPlan::new(kernel("mix_streams").with(width), output.elements(), width)?;
        Ok(plan.launch(caps, |_| MixStreamsArgs {
            result: result.into(),
            streams: streams.into(),
            shares: shares.into(),
            mixing: mixing.as_ref().map(View::from).unwrap_or_default(),
            output: output.into(),
            shape: ItemShape::of(output, width),
        }))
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

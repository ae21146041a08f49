//! Plans for the sums.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Tensor};

use crate::common::args::{ItemShape, TeamShape};
use crate::common::checks::{counted, require, require_float};
use crate::common::items::{THREADS, on_card, standing};
use crate::common::steps::{Steps, plan_steps};
use crate::common::teams::EXCHANGE_BYTES;
use crate::reduce::args::SegmentArgs;
use crate::reduce::{RunningSum, Sum};
use crate::{Op, Plan};

/// `RUN` in `segments.h`: the neighbouring elements that a thread takes at once.
const RUN: u64 = 4;
/// Up to here a second launch would cost more than it saves.
const LONGEST_WHOLE_ROW: u64 = 8192;
/// Enough to fill any card, and few enough for each block to add up the totals before its own.
const MOST_SEGMENTS: u64 = 1024;

pub(super) fn kernels() -> [Kernel; 2] {
    ["sum_segments", "running_sum"].map(|name| Kernel::new("reduce/segments.h", name, THREADS))
}

/// One launch over the segments of rows of `length`.
#[derive(Clone, Copy, Debug)]
struct Pass {
    input: Tensor,
    output: Tensor,
    length: u64,
    /// For a running sum: the address of the segments' totals.
    totals: Option<u64>,
}

impl Pass {
    fn segment_length(&self) -> u64 {
        let shortest = if self.length <= LONGEST_WHOLE_ROW { self.length } else { 1 };
        shortest.max(self.length.div_ceil(MOST_SEGMENTS)).next_multiple_of(RUN * u64::from(THREADS))
    }

    fn segments(&self) -> u64 {
        self.length.div_ceil(self.segment_length())
    }

    fn blocks(&self) -> u64 {
        self.input.elements() / self.length * self.segments()
    }

    /// Runs it. If its rows have several segments, `second` makes it a pass over their totals.
    fn plan_with(self, caps: &Caps, second: fn(Self, Tensor) -> Self) -> Result<Plan, Refusal> {
        require(self.length > 0, "an empty input")?;
        if self.segments() == 1 {
            return self.plan(caps);
        }
        plan_steps(caps, 4 * self.blocks(), move |scratch| -> Steps {
            let totals = Tensor::packed(Format::F32, [self.blocks(), 1, 1, 1], scratch);
            vec![
                Box::new(Self { output: totals, totals: None, ..self }),
                Box::new(second(self, totals)),
            ]
        })
    }
}

impl Op for Pass {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { input, output, length, totals } = self;
        require_float("input", input)?;
        require_float("output", output)?;
        counted(input.elements())?;
        let wanted = length.div_ceil(RUN).next_power_of_two();
        let threads = wanted.clamp(caps.warp_size.into(), THREADS.into()) as u32;
        let blocks = counted(self.blocks())?;
        let arguments = SegmentArgs {
            input: input.into(),
            output: output.into(),
            shape: ItemShape::of(input, 1),
            teams: TeamShape::of(&input.reshaped([1, blocks.into(), 1, 1]), 1, threads),
            totals: totals.unwrap_or(0),
            length: *length as u32,
            segment_length: self.segment_length() as u32,
            segments: self.segments() as u32,
            padding: 0,
        };
        let geometry = Geometry { blocks, threads, shared_bytes: EXCHANGE_BYTES + 4 * threads };
        let [sums, running] = kernels();
        let plan =
            Plan::single(if totals.is_some() { running } else { sums }, geometry, &arguments);
        Ok(Plan { standing: on_card(standing(input.elements(), 1), caps), ..plan })
    }
}

pub(super) fn sum(&Sum { input, output }: &Sum, caps: &Caps) -> Result<Plan, Refusal> {
    require(output.elements() == 1, "an output that is not one element")?;
    let pass = Pass { input, output, length: input.elements(), totals: None };
    pass.plan_with(caps, |pass, totals| Pass { input: totals, length: totals.elements(), ..pass })
}

pub(super) fn running_sum(op: &RunningSum, caps: &Caps) -> Result<Plan, Refusal> {
    let &RunningSum { input, output } = op;
    require(input.shape == output.shape, "operands of different shapes")?;
    let pass = Pass { input, output, length: input.shape[0], totals: Some(0) };
    pass.plan_with(caps, |pass, totals| Pass { totals: Some(totals.address), ..pass })
}

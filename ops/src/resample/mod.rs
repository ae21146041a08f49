//! UPSCALE: an image at another size, larger or smaller.

pub mod args;
pub(crate) mod cases;

use ggml_rs_core::{Caps, Kernel, Refusal, Tensor};
use ggml_rs_ffi::Fields;

use self::args::{Filter, ResampleArgs};
use crate::common::args::ItemShape;
use crate::common::checks::{counted, require, require_float};
use crate::common::items::{ItemPlan, THREADS};
use crate::{Family, NO_KERNEL, Op, Plan};

pub(crate) const FAMILY: Family =
    Family { read, kernels: |_| vec![kernel()], ..Family::named("resample") };

/// The flags beside the mode in ggml's parameter.
const ALIGN_CORNERS: i32 = 1 << 8;
const ANTIALIAS: i32 = 1 << 9;

/// Filters along the first two dimensions, and takes the nearest plane along the others.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Resample {
    pub input: Tensor,
    pub filter: Filter,
    /// Whether the centres of the outermost pixels stay in place, rather than their outer edges.
    pub aligns_corners: bool,
    pub output: Tensor,
}

fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    if fields.node().op() != "UPSCALE" {
        return Err(NO_KERNEL);
    }
    let filters = [
        (0, Filter::Nearest),
        (1, Filter::Linear),
        (1 | ANTIALIAS, Filter::Tent),
        (2, Filter::Cubic),
    ];
    let modes = filters
        .map(|(mode, filter)| [(mode, (filter, false)), (mode | ALIGN_CORNERS, (filter, true))]);
    let (filter, aligns_corners) = fields.choice(0, modes.as_flattened())?;
    Ok(Box::new(Resample {
        input: fields.operand(0)?,
        filter,
        aligns_corners,
        output: fields.output()?,
    }))
}

fn kernel() -> Kernel {
    Kernel::new("resample/resample.h", "resample", THREADS)
}

impl Op for Resample {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let &Self { ref input, filter, aligns_corners, ref output } = self;
        require_float("input", input)?;
        require_float("output", output)?;
        require(counted(input.elements())? > 0, "an empty input")?;
        let scale = |d: usize| {
            let (from, to) = (input.shape[d], output.shape[d]);
            let ends = u64::from(aligns_corners && d < 2 && from > 1 && to > 1);
            (to - ends) as f32 / (from - ends) as f32
        };
        Ok(ItemPlan::new(kernel(), output.elements(), 1)?.launch(caps, |_| ResampleArgs {
            input: input.into(),
            output: output.into(),
            shape: ItemShape::of(output, 1),
            pixels: input.shape.map(|length| length as u32),
            scales: [0, 1, 2, 3].map(scale),
            centre: if aligns_corners { 0.0 } else { 0.5 },
            filter,
        }))
    }
}

//! The weighted sum of experts' results and the norm after it, in one launch.

pub mod args;
pub(crate) mod cases;

use ggml_rs_core::{Caps, Kernel, Refusal};
use ggml_rs_ffi::Graph;

use crate::common::Teams;
use crate::common::args::TeamShape;
use crate::common::checks::require;
use crate::common::items::ItemPlan;
use crate::common::teams::{MOST_LANES, most_lanes};
use crate::fused::normed_sum::args::NormedSumArgs;
use crate::fusion::hazard::{Footprint, Reading};
use crate::fusion::{Joined, Work};
use crate::norm::{Norm, has_plain_rows};
use crate::routing::{WeightedSum, weighted_sum, weighted_sum_args};
use crate::{Family, Op, Plan};

pub(crate) const FAMILY: Family =
    Family { kernels: |_| vec![kernel()], join, ..Family::named("normed_sum") };

/// With a norm, one block reads all of a token. Past this many bytes, a second launch is quicker.
const MOST_BYTES_WITH_NORM: u64 = 96 << 10;

/// Both results are written.
#[derive(Clone, Debug, PartialEq)]
pub struct NormedSum {
    /// The sum.
    pub sum: WeightedSum,
    /// The norm of its output.
    pub norm: Norm,
}

fn join(_: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let (sum, norm) = (run[0].op.downcast().cloned()?, run.get(1)?.op.downcast().cloned()?);
    Some(Joined {
        taken: vec![0, 1],
        leading: 1,
        readers: None,
        op: Box::new(NormedSum { sum, norm }),
    })
}

fn kernel() -> Kernel {
    Kernel::new("fused/normed_sum/normed_sum.h", "sum_weighted_normed", MOST_LANES)
}

impl Op for NormedSum {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { sum, norm } = self;
        let (plan, [columns, slots, tokens, _]) = (weighted_sum(sum)?, sum.rows.shape);
        let suits = norm.input == sum.output && has_plain_rows(norm) && plan.width > 1;
        require(
            suits && 4 * columns * slots <= MOST_BYTES_WITH_NORM,
            "a norm that is better apart",
        )?;
        let lanes = ((columns / plan.width) as u32).next_power_of_two().min(most_lanes(caps));
        let geometry = Teams { count: tokens, lanes }.geometry(0, caps)?;
        let weight = norm.weight.expect("plain rows have weights");
        Ok(ItemPlan { kernel: kernel(), geometry, lanes, ..plan }.launch(caps, |plan| {
            NormedSumArgs {
                sum: weighted_sum_args(sum, plan),
                shape: TeamShape::of(&sum.output, plan.width, lanes),
                weight: weight.tensor.address,
                normed: (&norm.output).into(),
                share: 1.0 / columns as f32,
                epsilon: norm.epsilon,
                constant_weight: weight.is_constant.into(),
            }
        }))
    }

    fn footprint(&self) -> Option<Footprint> {
        let Self { sum, norm } = self;
        // One block reads all of a token before it writes any of the norm.
        let or_upfront = |how| if sum.output.rows() == 1 { Reading::Upfront } else { how };
        let footprint = Footprint::default()
            .writing(sum.output)
            .writing(norm.output)
            .reading(or_upfront(Reading::Throughout), [sum.rows, sum.weights])
            .reading(or_upfront(Reading::InPlace), sum.addend);
        Some(footprint.reading(Reading::Throughout, norm.weight.map(|weight| weight.tensor)))
    }
}

//! The norm before a layer of experts and the matmul of its router, for a few tokens, in one launch.
//!
//! Every expert's matmul waits for these, and their time is nearly all delay.

pub mod args;
pub(crate) mod cases;

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Tensor};
use ggml_rs_ffi::Graph;

use crate::common::Weight;
use crate::common::args::Extent;
use crate::common::checks::{counted, require, require_list, require_singles};
use crate::common::items::{address, float_width};
use crate::common::teams::{MOST_LANES, most_lanes};
use crate::fused::router_logits::args::RouterLogitsArgs;
use crate::fusion::hazard::{Footprint, Reading};
use crate::fusion::{Joined, Work};
use crate::matmul::Matmul;
use crate::norm::{Norm, has_plain_rows};
use crate::routing::Route;
use crate::{Family, Op, Plan};

pub(crate) const FAMILY: Family = Family {
    kernels: |_| [ONE_TOKEN, SOME_TOKENS].map(Tile::kernel).into(),
    join,
    ..Family::named("router_logits")
};

/// `THREAD_ITEMS` in `logits.h`.
const THREAD_ITEMS: u32 = 2;
/// What a warp leaves in shared memory for a token.
const PART_BYTES: u32 = 32;
/// Blocks read the weights again for each tile of tokens. Beyond this many for each SM, tensor
/// cores are worth their further launches.
const MOST_BLOCKS_PER_SM: u32 = 4;

/// What a block computes.
#[derive(Clone, Copy)]
struct Tile {
    rows: u64,
    tokens: u64,
}

const ONE_TOKEN: Tile = Tile { rows: 2, tokens: 1 };
const SOME_TOKENS: Tile = Tile { rows: 4, tokens: 4 };

impl Tile {
    fn kernel(self) -> Kernel {
        let kernel = Kernel::new("fused/router_logits/logits.h", "router_logits", MOST_LANES);
        kernel.with(self.rows).with(self.tokens)
    }
}

/// Both results are written.
#[derive(Clone, Debug, PartialEq)]
pub struct RouterLogits {
    /// The norm.
    pub norm: Norm,
    /// `[length of a token, experts]`
    pub weights: Weight,
    /// An element for each expert.
    pub bias: Option<Weight>,
    /// `[experts, tokens]`
    pub logits: Tensor,
}

fn join(graph: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let (norm, matmul): (&Norm, &Matmul) = (run[0].op.downcast()?, run.get(1)?.op.downcast()?);
    let &Matmul {
        weights, input, output, precision, sums_in_f32, addend, constant_weights, ..
    } = matmul;
    let plain = Matmul {
        precision,
        sums_in_f32,
        addend,
        constant_weights,
        ..Matmul::new(weights, input, output)
    };
    let route: &Route = run.get(2)?.op.downcast()?;
    if *matmul != plain || input != norm.output || route.logits != output {
        return None;
    }
    let sum = graph.node(*run[1].members.last()?);
    let bias = match addend {
        Some(addend) => Some(sum.sources().filter_map(Weight::of).find(|it| it.tensor == addend)?),
        None => None,
    };
    let weights = Weight { tensor: weights, is_constant: constant_weights };
    let op = Box::new(RouterLogits { norm: norm.clone(), weights, bias, logits: output });
    Some(Joined { taken: vec![0, 1], leading: 1, readers: None, op })
}

impl Op for RouterLogits {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { norm, weights, bias, logits } = self;
        let ([columns, tokens, ..], rows) = (norm.input.shape, logits.shape[0]);
        require_singles("input", &norm.input, [columns, tokens, 1, 1])?;
        require_singles("weights", &weights.tensor, [columns, rows, 1, 1])?;
        require_singles("logits", logits, [rows, tokens, 1, 1])?;
        if let Some(bias) = bias {
            require_singles("bias", &bias.tensor, [rows, 1, 1, 1])?;
            require_list("bias", &bias.tensor, Format::F32, rows)?;
        }
        require(has_plain_rows(norm) && float_width(&[&weights.tensor]) > 1, "rows with gaps")?;

        let tile = if tokens == 1 { ONE_TOKEN } else { SOME_TOKENS };
        let (items, row_groups) = (counted(columns / 4)?, rows / tile.rows);
        let threads = items.div_ceil(THREAD_ITEMS).next_multiple_of(caps.warp_size);
        let blocks = counted(row_groups * tokens.div_ceil(tile.tokens))?;
        let suits = rows.is_multiple_of(tile.rows)
            && row_groups >= tile.tokens
            && threads <= most_lanes(caps)
            && blocks <= MOST_BLOCKS_PER_SM * caps.sms
            && !caps.spills(&tile.kernel());
        require(suits, "a matmul that is better apart")?;
        let shared_bytes = PART_BYTES * tile.tokens as u32 * threads / caps.warp_size;
        let gains = norm.weight.expect("plain rows have weights");
        let is_constant = [gains, *weights].iter().chain(bias).all(|it| it.is_constant);
        let arguments = RouterLogitsArgs {
            input: (&norm.input).into(),
            normed: (&norm.output).into(),
            weights: (&weights.tensor).into(),
            logits: logits.into(),
            norm_weights: gains.tensor.address,
            bias: address(bias.map(|bias| bias.tensor)),
            row_groups: Extent::new(row_groups),
            items,
            tokens: tokens as u32,
            constant_weights: is_constant.into(),
            share: 1.0 / columns as f32,
            epsilon: norm.epsilon,
        };
        Ok(Plan::single(tile.kernel(), Geometry { blocks, threads, shared_bytes }, &arguments))
    }

    fn footprint(&self) -> Option<Footprint> {
        let Self { norm, weights, bias, logits } = self;
        let constants = norm.weight.iter().chain([weights]).chain(bias).map(|it| it.tensor);
        let footprint = Footprint::default().writing(norm.output).writing(*logits);
        Some(footprint.reading(Reading::Throughout, constants.chain([norm.input])))
    }
}

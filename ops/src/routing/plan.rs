//! Plans for sorting, for the routing that is built on it, and for weighted sums.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, SCRATCH_LIMIT, Standing, Tensor};

use crate::common::Teams;
use crate::common::checks::{counted, require, require_float, require_format, require_list};
use crate::common::items::{
    FEW_ELEMENTS, ItemPlan, THREADS, float_instances, float_width, on_card, standing,
};
use crate::common::teams::{MOST_LANES, most_lanes};
use crate::routing::{Route, Sort, WeightedSum};

/// Keys are read from shared memory in fours.
const LEAST_LANES: u64 = 4;

/// The shared arrays of `route`: keys of experts, merits, and keys of groups.
const ROUTE_ARRAYS: u32 = 3;

/// How rows will be sorted: in runs that one team can take, which are then merged in pairs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SortPlan {
    /// The first launch. Its width is the length of a run.
    pub runs: ItemPlan,
    /// Each later one.
    pub merge: ItemPlan,
    /// How many of those there are.
    pub merges: u32,
    /// Room for the indices between launches.
    pub scratch_bytes: u64,
}

impl SortPlan {
    pub(crate) fn launches(&self) -> Vec<(Kernel, Geometry)> {
        let merges = (0..self.merges).map(|_| &self.merge);
        [&self.runs].into_iter().chain(merges).map(|p| (p.kernel.clone(), p.geometry)).collect()
    }
}

fn kernel(function: &'static str) -> Kernel {
    Kernel::new("routing/sort.h", function, MOST_LANES.max(THREADS))
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    ["sort_runs", "merge_runs", "route"]
        .map(kernel)
        .into_iter()
        .chain(LANE_EXPERTS.map(pick_kernel))
        .chain(float_instances(sum_kernel()))
}

fn lanes_for(columns: u64) -> u32 {
    columns.clamp(LEAST_LANES, 1 << 31).next_power_of_two() as u32
}

fn require_order(order: &Tensor, of: &Tensor) -> Result<(), Refusal> {
    require_format("output", order, Format::I32)?;
    require(order.shape == of.shape && order.is_packed(), "an output with gaps or of another shape")
}

pub(super) fn sort(Sort { input, output, .. }: &Sort, caps: &Caps) -> Result<SortPlan, Refusal> {
    require_float("input", input)?;
    require_order(output, input)?;
    let merge = ItemPlan::new(kernel("merge_runs"), input.elements(), 1)?;
    let lanes = lanes_for(input.shape[0]).min(most_lanes(caps));
    let runs = input.shape[0].div_ceil(lanes.into());
    let merges = runs.next_power_of_two().ilog2();
    let scratch_bytes = if merges > 0 { 4 * output.elements() } else { 0 };
    require(scratch_bytes <= SCRATCH_LIMIT, "too many long rows")?;

    // Stock sorts long rows by radix, in fewer passes.
    let standing = if merges > 0 { Standing::Fallback } else { standing(input.elements(), 1) };
    let runs = ItemPlan {
        standing: on_card(standing, caps),
        kernel: kernel("sort_runs"),
        geometry: Teams { count: input.rows() * runs, lanes }.geometry(1, caps)?,
        width: lanes.into(),
        lanes,
    };
    Ok(SortPlan { runs, merge, merges, scratch_bytes })
}

pub(super) fn route(op: &Route, caps: &Caps) -> Result<ItemPlan, Refusal> {
    let Route { logits, order, weights, .. } = op;
    let [experts, tokens, ..] = logits.shape;
    require_list("logits", logits, Format::F32, experts)?;
    require_order(order, logits)?;
    require_list("weights", weights, Format::F32, 1)?;
    let fits = logits.planes() == 1 && weights.shape[1..] == logits.shape[1..];
    require(fits && weights.shape[0] <= experts, "operands of different shapes")?;
    if let Some(bias) = &op.bias {
        require_list("bias", bias, Format::F32, experts)?;
        require(bias.rows() == 1, "a bias that differs between tokens")?;
    }
    let is_even = |count| experts.is_multiple_of(count) && experts / count >= 2;
    require(op.groups.is_none_or(|groups| is_even(groups.count)), "uneven groups of experts")?;

    if let Some(plan) = pick(op, caps) {
        return Ok(plan);
    }
    let lanes = lanes_for(experts);
    let geometry = Teams { count: tokens, lanes }.geometry(ROUTE_ARRAYS, caps)?;
    Ok(ItemPlan {
        standing: Standing::Preferred,
        kernel: kernel("route"),
        geometry,
        width: 1,
        lanes,
    })
}

/// The experts that a lane of `pick_experts` can have.
const LANE_EXPERTS: [u32; 2] = [4, 8];

fn pick_kernel(lane_experts: u32) -> Kernel {
    Kernel::new("routing/pick.h", "pick_experts", FEW_THREADS).with(lane_experts)
}

pub(super) fn pick(op: &Route, caps: &Caps) -> Option<ItemPlan> {
    let ([experts, tokens, ..], lanes) = (op.logits.shape, caps.warp_size);
    let count = LANE_EXPERTS.into_iter().find(|count| experts <= u64::from(count * lanes))?;
    let suits = !op.orders_all
        && op.groups.is_none()
        && op.weights.shape[0] <= lanes.into()
        && float_width(&[&op.logits, op.bias.as_ref().unwrap_or(&op.logits)]) > 1;
    let (blocks, shared_bytes) = (counted(tokens).ok()?, 4 * lanes * (1 + count));
    let geometry = Geometry { blocks, threads: lanes, shared_bytes };
    let (standing, kernel) = (Standing::Preferred, pick_kernel(count));
    suits.then_some(ItemPlan { standing, kernel, geometry, width: 1, lanes })
}

/// A sum reads several rows for each that it writes. With few tokens, small blocks spread that over
/// more SMs.
const FEW_THREADS: u32 = 64;

fn sum_kernel() -> Kernel {
    Kernel::new("routing/weighted_sum.h", "sum_weighted", THREADS)
}

pub(crate) fn weighted_sum(op: &WeightedSum) -> Result<ItemPlan, Refusal> {
    let WeightedSum { rows, weights, output, .. } = op;
    let addend = op.addend.as_ref().unwrap_or(output);
    let [columns, slots, tokens, _] = rows.shape;
    require(slots <= u32::MAX.into(), "more than 2^32 rows in a sum")?;
    for (role, tensor, shape) in [
        ("rows", rows, [columns, slots, tokens, 1]),
        ("weights", weights, [1, slots, tokens, 1]),
        ("addend", addend, [columns, tokens, 1, 1]),
        ("output", output, [columns, tokens, 1, 1]),
    ] {
        require_format(role, tensor, Format::F32)?;
        require(tensor.shape == shape, "operands of different shapes")?;
    }
    let (elements, width) = (output.elements(), float_width(&[rows, addend, output]));
    let plan = ItemPlan::new(sum_kernel().with(width), elements, width)?;
    let threads = if elements <= FEW_ELEMENTS { FEW_THREADS } else { THREADS };
    let blocks = ((elements / width) as u32).div_ceil(threads);
    Ok(ItemPlan { geometry: Geometry { blocks, threads, ..plan.geometry }, ..plan })
}

//! How the slots' rows are dealt to warps.

use ggml_rs_core::{
    Architecture, Caps, Feature, Format, Geometry, Kernel, QUANTIZED, Refusal, Tensor,
};
use ggml_rs_kernels_common::Command;

use crate::common::Activation;
use crate::common::args::Extent;
use crate::common::checks::{counted, require, require_aligned, require_singles};
use crate::common::items::{address, float_width};
use crate::fused::experts::args::{
    ExpertsDownArgs, ExpertsUpArgs, SlotMatmulArgs, SlotWeightsArgs,
};
use crate::fused::experts::{Experts, Network};
use crate::routing::args::RouteArgs;
use crate::routing::pick_args;
use crate::{Plan, matmul};

/// An SM has the registers for a block of each launch.
const MOST_WARPS: u32 = 12;
/// Fewer would be slow to convert the activations.
const LEAST_WARPS: u32 = 8;

/// `SlotTable` in `slots.h`.
const TABLE_BYTES: u32 = 32 * 32 + 4 * 32 * 9;
/// `DownTerms` in `experts.h`: the gate's parts, and the rows of terms that are no slot's.
const GATE_BYTES: u32 = 128;
const TERM_ROWS: u32 = 2;
/// `ActivationSpan`, which holds 64 activations in four groups.
const SPAN_BYTES: u32 = 80;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Up,
    Down,
}

/// Most of the gain is the early start of the second launch. The fusion passes over its matmuls'
/// tuned parameters, so it is only for cards that need none.
fn is_built(architecture: Architecture) -> bool {
    architecture.has(Feature::Pdl) && architecture.spec().is_measured
}

fn has_kernels(format: Format) -> bool {
    format.is_quantized() && matmul::is_common(format)
}

pub(super) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let formats = QUANTIZED.iter().copied().filter(|&it| has_kernels(it) && is_built(architecture));
    formats.flat_map(|format| [Pass::Up, Pass::Down].map(|pass| kernel(pass, format))).collect()
}

fn kernel(pass: Pass, format: Format) -> Kernel {
    let function = if pass == Pass::Up { "experts_up" } else { "experts_down" };
    let kernel = Kernel::new("fused/experts/experts.h", function, 32 * MOST_WARPS);
    Kernel { resident_blocks: 2, ..kernel }.with(format.decoder())
}

pub(super) fn plan(op: &Experts, caps: &Caps) -> Result<Plan, Refusal> {
    require(is_built(caps.architecture), "a card that it is not built for")?;
    // A rule that only says whose the matmuls are leaves their kernels to us.
    let is_default =
        |(op, choice): &(_, _)| matmul::plan(op, caps).is_ok_and(|it| it.choice == *choice);
    require(op.ruled.iter().all(is_default), "a matmul whose kernel is forced")?;
    let route = pick_args(&op.route, caps).ok_or(Refusal::Unsupported("a routing that sorts"))?;
    let slots = check(op, &route)?;
    require(slots <= caps.warp_size, "too many experts for a token")?;
    let [up, down] = [Pass::Up, Pass::Down].map(|pass| launch(op, pass, route, slots, caps));
    let ((up_kernel, up_geometry, up), (down_kernel, down_geometry, down)) = (up?, down?);

    let up = ExpertsUpArgs {
        matmul: SlotMatmulArgs { input: op.input.address, ..up },
        glu: op.routed.gate.map_or(Activation::SwiGlu, |gate| gate.1).into(),
        is_gated: op.routed.gate.is_some().into(),
    };
    let down = ExpertsDownArgs {
        matmul: SlotMatmulArgs { output: op.output.address, ..down },
        addend: address(op.addend),
        shared_result: address(op.shared_result()),
        gate: [address(op.shared_gate), op.input.address],
    };
    let launches = vec![(up_kernel.clone(), up_geometry), (down_kernel.clone(), down_geometry)];
    let lower = move |hidden, commands: &mut Vec<Command>| {
        let up = ExpertsUpArgs { matmul: SlotMatmulArgs { output: hidden, ..up.matmul }, ..up };
        let matmul = SlotMatmulArgs { input: hidden, ..down.matmul };
        let down = ExpertsDownArgs { matmul, ..down };
        commands.push(Command::launch(&up_kernel, up_geometry, &up));
        commands.push(Command::launch(&down_kernel, down_geometry, &down));
    };
    let scratch_bytes = 4 * u64::from(slots) * op.routed.up.shape[1];
    Ok(Plan { scratch_bytes, ..Plan::new(launches, lower) })
}

/// Gives the number of slots.
fn check(op: &Experts, route: &RouteArgs) -> Result<u32, Refusal> {
    let ([width, hidden, ..], experts) = (op.routed.up.shape, op.route.logits.shape[0]);
    require(op.route.logits.rows() == 1 && width > 0 && hidden > 0, "more than one token")?;
    let optional = [op.addend, op.shared_result(), op.shared_gate].into_iter().flatten();
    for row in optional.chain([op.input, op.output]) {
        require_singles("row", &row, [width, 1, 1, 1])?;
        require(float_width(&[&row]) > 1, "rows that are not vectors")?;
    }
    check_network(&op.routed, experts)?;
    let Some(shared) = op.shared_network() else { return Ok(route.used) };
    check_network(shared, 1)?;
    let slots = shared.slots_beside(&op.routed);
    counted(u64::from(route.used) + slots.ok_or(Refusal::Unsupported("experts that differ"))?)
}

fn check_network(Network { gate, up, down, biases }: &Network, planes: u64) -> Result<(), Refusal> {
    let [width, hidden, ..] = up.shape;
    let fits = [up.shape, down.shape] == [[width, hidden, planes, 1], [hidden, width, planes, 1]]
        && gate.is_none_or(|(gate, _)| Tensor { address: up.address, ..gate } == *up);
    require(fits, "operands whose shapes disagree")?;
    for weights in [*up, *down].into_iter().chain(gate.map(|gate| gate.0)) {
        require(has_kernels(weights.format), "a rare format")?;
        require_aligned(&weights)?;
        let is_near = weights.strides[1].max(weights.shape[0]) < 1 << 20;
        let is_regular = weights.rows_aligned_to(weights.format.alignment());
        require(weights.has_packed_rows() && is_near && is_regular, "rows with gaps")?;
    }
    let is_even =
        gate.is_none() || biases[0].map(|it| it.strides) == biases[1].map(|it| it.strides);
    require(is_even, "a gate whose bias is not like that of up")?;
    let mut biases = biases.iter().zip([hidden, hidden, width]);
    biases.try_for_each(|(bias, rows)| {
        bias.iter().try_for_each(|bias| require_singles("bias", bias, [rows, 1, planes, 1]))
    })
}

/// For a matrix, or a bias, whose rows lie along dimension `d`. With no gate, neighbours pair up.
fn paired(gate: Option<Tensor>, rows: Tensor, d: usize) -> SlotWeightsArgs {
    let (first, step) = (rows.address, rows.strides[d]);
    let (sides, pair_stride) =
        gate.map_or(([first, first + step], 2 * step), |gate| ([gate.address, first], step));
    SlotWeightsArgs { sides, stride: rows.strides[2], pair_stride }
}

/// Its arguments lack the input and the output.
fn launch(
    op: &Experts,
    pass: Pass,
    route: RouteArgs,
    slots: u32,
    caps: &Caps,
) -> Result<(Kernel, Geometry, SlotMatmulArgs), Refusal> {
    let matrices = |network: &Network| match pass {
        Pass::Up => (network.gate.map(|gate| gate.0), network.up),
        Pass::Down => (None, network.down),
    };
    let (gate, weights) = matrices(&op.routed);
    let [gate_bias, up_bias, down_bias] = op.routed.biases;
    let biases = match pass {
        Pass::Up => up_bias.map(|bias| paired(gate_bias.filter(|_| gate.is_some()), bias, 0)),
        Pass::Down => down_bias.map(|bias| paired(None, bias, 0)),
    };
    let ([depth, rows, ..], format) = (weights.shape, weights.format);
    // A part of the shared expert is some rows of its up, and some columns of its down.
    let shared = op.shared_network().map(matrices).map(|(gate, whole)| SlotWeightsArgs {
        stride: if pass == Pass::Up { rows * whole.strides[1] } else { format.row_bytes(depth) },
        ..paired(gate, whole, 1)
    });

    let pairs = if gate.is_some() { rows } else { rows / 2 } as u32;
    let spans = depth.div_ceil(64) as u32;
    let deal = Deal::best(pass, slots, pairs, spans, caps);
    let slot_bytes = (format.row_bytes(256) + 16 - format.alignment()).next_multiple_of(16) as u32;
    let (own_bytes, input_rows) = match pass {
        Pass::Up => (0, 1),
        Pass::Down => {
            let block_rows = 2 * deal.runs * caps.warp_size / deal.team;
            (GATE_BYTES + 4 * (TERM_ROWS + slots) * block_rows, slots)
        }
    };
    let spans_offset = (TABLE_BYTES + own_bytes).next_multiple_of(16);
    let rings_offset = (spans_offset + input_rows * spans * SPAN_BYTES).next_multiple_of(128);
    let stage_bytes = deal.warps * 2 * caps.warp_size / 4 * slot_bytes;
    // With half of an SM's shared memory, each launch can start beside the one before.
    let fitting = caps.shared_share(2).saturating_sub(rings_offset) / stage_bytes;
    let stages = fitting.clamp(2, 4).min(deal.steps);
    let (kernel, shared_bytes) = (kernel(pass, format), rings_offset + stages * stage_bytes);
    require(shared_bytes <= caps.shared_bytes, "rows too long for shared memory")?;
    require(!caps.spills(&kernel), "a kernel that spills")?;

    let arguments = SlotMatmulArgs {
        route,
        routed: paired(gate, weights, 1),
        biases: biases.unwrap_or_default(),
        shared: shared.unwrap_or_default(),
        input: 0,
        output: 0,
        depth: depth as u32,
        row_groups: Extent::new(4 * u64::from(spans)),
        slots,
        pairs,
        runs: Extent::new(deal.runs.into()),
        team_shift: deal.team.ilog2(),
        stages,
        slot_bytes,
        spans_offset,
        rings_offset,
    };
    let threads = deal.warps * caps.warp_size;
    Ok((kernel, Geometry { blocks: deal.blocks, threads, shared_bytes }, arguments))
}

/// How a launch's units are dealt out.
struct Deal {
    /// The lanes that share a pair of rows.
    team: u32,
    /// As in [`SlotMatmulArgs`].
    runs: u32,
    blocks: u32,
    warps: u32,
    /// The stages that the busiest warp goes through.
    steps: u32,
}

impl Deal {
    /// The one whose busiest SM ends first. Wide teams read longer runs of memory, and win ties.
    fn best(pass: Pass, slots: u32, pairs: u32, spans: u32, caps: &Caps) -> Self {
        let with_team = |team: u32| {
            let all_runs = pairs.div_ceil(caps.warp_size / team);
            let (runs, blocks, units) = match pass {
                Pass::Up => {
                    let blocks = caps.sms.min(slots * all_runs);
                    (all_runs, blocks, (slots * all_runs).div_ceil(blocks))
                }
                Pass::Down => {
                    let runs = all_runs.div_ceil(caps.sms);
                    (runs, all_runs.div_ceil(runs), slots * runs)
                }
            };
            let rounds = units.div_ceil(MOST_WARPS);
            let warps = units.div_ceil(rounds).max(LEAST_WARPS);
            let steps = rounds * spans.div_ceil(team);
            // A unit's start and end take about half as long as a step.
            (2 * steps + rounds, Self { team, runs, blocks, warps, steps })
        };
        let deals = [32, 16, 8, 4].map(with_team);
        deals.into_iter().min_by_key(|(cost, _)| *cost).expect("there are teams").1
    }
}

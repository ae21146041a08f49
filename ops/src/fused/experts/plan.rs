//! How the slots' rows are dealt to crews.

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
use crate::matmul::stationary::{MAX_THREADS, SPAN_BYTES, TEAM, slot_bytes, windows};
use crate::routing::args::RouteArgs;
use crate::routing::pick_args;
use crate::{Plan, matmul};

/// More are no faster on an H100, and would keep the other launch from starting beside this one.
const USUAL_TEAMS: u32 = 24;
/// Fewer would be slow to convert the activations.
const LEAST_TEAMS: u32 = 16;
/// Deeper rings are slower on an H100.
const STAGES: u32 = 2;

/// `SlotTable` in `slots.h`.
const TABLE_BYTES: u32 = 32 * 32 + 4 * 32 + 4 * 32 * 9;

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
    Kernel::new("fused/experts/experts.h", function, MAX_THREADS).with(format.decoder())
}

pub(super) fn plan(op: &Experts, caps: &Caps) -> Result<Plan, Refusal> {
    require(is_built(caps.architecture), "a card that it is not built for")?;
    // A rule that only says whose the matmuls are leaves their kernels to us.
    let is_default =
        |(op, choice): &(_, _)| matmul::plan(op, caps).is_ok_and(|it| it.choice == *choice);
    require(op.ruled.iter().all(is_default), "a matmul whose kernel is forced")?;
    let route = pick_args(&op.route, caps).ok_or(Refusal::Unsupported("a routing that sorts"))?;
    let slots = check(op, &route)?;
    require(slots <= TEAM, "too many experts for a token")?;
    let (up_deal, slot_crews) = Deal::up(&op.routed, slots, caps)?;
    let down_deal = Deal::down(&op.routed, slots, caps)?;
    let (up_kernel, up_geometry, up) = launch(op, Pass::Up, route, slots, &up_deal, caps)?;
    let (down_kernel, down_geometry, down) =
        launch(op, Pass::Down, route, slots, &down_deal, caps)?;

    let up = ExpertsUpArgs {
        matmul: SlotMatmulArgs { input: op.input.address, ..up },
        glu: op.routed.gate.map_or(Activation::SwiGlu, |gate| gate.1).into(),
        is_gated: op.routed.gate.is_some().into(),
        slot_crews: Extent::new(slot_crews.into()),
    };
    let down = ExpertsDownArgs {
        matmul: SlotMatmulArgs { output: op.output.address, ..down },
        addend: address(op.addend),
        shared_result: address(op.shared_result()),
        gate: [address(op.shared_gate), op.input.address],
        crew_teams: Extent::new(down_deal.crew_teams.into()),
        block_pairs: down_deal.block_pairs,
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
    require(width.is_multiple_of(64) && hidden.is_multiple_of(64), "rows that end in half a span")?;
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
    deal: &Deal,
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

    let spans = depth as u32 / 64;
    let input_rows = if pass == Pass::Up { 1 } else { slots };
    let sums_offset = TABLE_BYTES + input_rows * spans * SPAN_BYTES;
    let rings_offset = (sums_offset + 8 * deal.block_pairs * deal.crew_teams).next_multiple_of(128);
    let shared_bytes = rings_offset + deal.teams * STAGES * 2 * slot_bytes(format);
    let kernel = kernel(pass, format);
    require(shared_bytes <= caps.shared_bytes, "rows too long for shared memory")?;
    require(!caps.spills(&kernel), "a kernel that spills")?;

    let arguments = SlotMatmulArgs {
        route,
        routed: paired(gate, weights, 1),
        biases: biases.unwrap_or_default(),
        shared: shared.unwrap_or_default(),
        input: 0,
        output: 0,
        spans,
        windows: Extent::new(windows(depth as u32).into()),
        slots,
        pairs: if gate.is_some() { rows } else { rows / 2 } as u32,
        crews: Extent::new((deal.teams / deal.crew_teams).into()),
        stages: STAGES,
        sums_offset,
        rings_offset,
    };
    let threads = deal.teams * TEAM;
    Ok((kernel, Geometry { blocks: deal.blocks, threads, shared_bytes }, arguments))
}

/// How a launch's pairs are dealt out.
struct Deal {
    blocks: u32,
    /// In a block.
    teams: u32,
    /// In a crew.
    crew_teams: u32,
    /// The most whose sums a block holds.
    block_pairs: u32,
}

impl Deal {
    /// Gives the crews of each slot too.
    fn up(network: &Network, slots: u32, caps: &Caps) -> Result<(Self, u32), Refusal> {
        let [depth, rows, ..] = network.up.shape.map(|length| length as u32);
        let pairs = if network.gate.is_some() { rows } else { rows / 2 };
        let crew_teams = windows(depth);
        let teams = teams(crew_teams, 0, caps)?;
        let crews = teams / crew_teams;
        // A thread finishes one pair.
        let least_blocks = (slots * pairs.div_ceil(teams * TEAM / crews)).div_ceil(crews);
        let blocks = least_blocks.next_multiple_of(caps.sms).min((slots * pairs).div_ceil(crews));
        let slot_crews = (blocks * crews / slots).min(pairs);
        counted(2 * network.up.strides[1] * u64::from(slot_crews))?;
        let block_pairs = crews * pairs.div_ceil(slot_crews);
        Ok((Self { blocks, teams, crew_teams, block_pairs }, slot_crews))
    }

    fn down(network: &Network, slots: u32, caps: &Caps) -> Result<Self, Refusal> {
        let [depth, rows, ..] = network.down.shape.map(|length| length as u32);
        let (pairs, crew_teams) = (rows / 2, slots * windows(depth));
        // A team finishes one pair.
        let waves = pairs.div_ceil(MAX_THREADS / TEAM * caps.sms);
        let block_pairs = pairs.div_ceil(waves * caps.sms);
        let teams = teams(crew_teams, block_pairs, caps)?;
        Ok(Self { blocks: pairs.div_ceil(block_pairs), teams, crew_teams, block_pairs })
    }
}

/// Those of a block: whole crews, or `least` if that is more, in whole warps.
fn teams(crew_teams: u32, least: u32, caps: &Caps) -> Result<u32, Refusal> {
    require(crew_teams <= MAX_THREADS / TEAM, "rows too long for a block")?;
    let crews = (USUAL_TEAMS / crew_teams).max(1);
    Ok((crews * crew_teams).max(least).max(LEAST_TEAMS).next_multiple_of(caps.warp_size / TEAM))
}

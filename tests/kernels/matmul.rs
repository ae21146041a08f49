//! Every matmul kernel, forced with random parameters on seeded, ragged matmuls.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ggml_rs_client::random::WEIGHT_RMS;
use ggml_rs_core::{Caps, FLOATS, Feature, Format, QUANTIZED};
use ggml_rs_ops::catalogue;
use ggml_rs_ops::matmul::skinny::{self, Skinny};
use ggml_rs_ops::matmul::thin::Thin;
use ggml_rs_ops::matmul::{Choice, Matmul, MatmulPlan, candidates, plan_choice};

use crate::gpu::Gpu;
use crate::grouped_matmul::is_grouped;
use crate::matmul_cases::{
    Case, case_with_weights_of, floats, grouped_case, plain_case, random_case,
};

/// Runs a plan over a poisoned output.
fn compute(gpu: &mut Gpu, op: &Matmul, plan: &MatmulPlan) -> Vec<f32> {
    gpu.write(op.output.address, &vec![f32::NAN; op.output.elements() as usize]);
    gpu.run_plan(&plan.clone().bind(op));
    gpu.read(&op.output)
}

pub fn check(gpu: &mut Gpu, case: &Case, plan: &MatmulPlan) {
    case.verify(&compute(gpu, &case.op, plan), plan);
}

/// The plans for `op`, by the kernels that they launch.
fn plans_by_kernels(op: &Matmul, caps: &Caps) -> BTreeMap<Vec<String>, Vec<MatmulPlan>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for plan in candidates(op, caps) {
        groups.entry(plan.kernels().iter().map(|k| k.symbol()).collect()).or_default().push(plan);
    }
    groups
}

/// Runs a case with one split, and with several in one launch and in two. Gives the kernel, unless it spills.
fn check_skinny(gpu: &mut Gpu, rng: &mut Rng, case: &Case, tokens: u32) -> Option<String> {
    let ways = [(1, 1), (rng.u32(2..=12), 2), (rng.u32(2..=5), 1)];
    let [_, _, plan] = ways.map(|(splits, launches)| {
        let (warps, stages) = (rng.u32(1..=4), rng.u32(1..=4));
        let choice = Skinny { tokens, warps, splits, stages, resident: 1, launches };
        let plan = plan_choice(&case.op, &gpu.caps, Choice::Skinny(choice));
        plan.inspect(|plan| check(gpu, case, plan)).ok()
    });
    Some(plan?.kernels()[0].symbol())
}

fn every_kernel_is_right(format: Format) {
    let mut rng = Rng::with_seed(format as u64);
    let mut reached = BTreeSet::new();
    let dense = [1..=1, 2..=2, 3..=8, 9..=16, 17..=32, 33..=64, 65..=70, 193..=270];
    let dense = dense.map(|tokens| (tokens, false));
    for (tokens, is_routed) in dense.into_iter().chain([(1..=3, true), (33..=50, true)]) {
        let mut gpu = Gpu::new();
        let tokens = rng.u64(tokens);
        let case = random_case(&mut gpu, &mut rng, format, tokens, is_routed);
        for (symbols, plans) in plans_by_kernels(&case.op, &gpu.caps) {
            let plan = rng.choice(&plans).unwrap();
            // This kernel would take most of the time, and only its decoder differs by format.
            let is_repeat = matches!(plan.choice, Choice::Tiled)
                && QUANTIZED.contains(&format)
                && format != Format::Q4_K
                && symbols.iter().all(|symbol| reached.contains(symbol));
            if !is_repeat {
                check(&mut gpu, &case, plan);
            }
            reached.extend(symbols);
        }
    }
    // Half of those cases have several planes, which this kernel does not take.
    let widths = skinny::widths(format, Gpu::new().caps.architecture);
    for &width in widths {
        let mut gpu = Gpu::new();
        let tokens = rng.u64(u64::from(width) / 4..=width.into());
        let case = plain_case(&mut gpu, &mut rng, (format, WEIGHT_RMS), tokens);
        reached.extend(check_skinny(&mut gpu, &mut rng, &case, width));
    }
    let caps = Gpu::new().caps;
    let own = catalogue(caps.architecture)
        .into_iter()
        .filter(|kernel| !caps.spills(kernel) && !is_grouped(kernel))
        .filter(|k| {
            k.function.starts_with("mat") && k.template.iter().any(|it| *it == format.decoder())
        });
    let own: Vec<_> = own.map(|kernel| kernel.symbol()).collect();
    assert!(!own.is_empty());
    assert_eq!(own.iter().find(|&symbol| !reached.contains(symbol)), None, "never ran");
}

fn every_kernel_of_the_floating_point_formats_is_right() {
    FLOATS.iter().copied().for_each(every_kernel_is_right);
}

fn every_kernel_of_the_formats_with_short_blocks_is_right() {
    QUANTIZED.iter().copied().filter(|f| f.block_elements() < 256).for_each(every_kernel_is_right);
}

fn every_kernel_of_the_formats_with_long_blocks_is_right() {
    QUANTIZED.iter().copied().filter(|f| f.block_elements() == 256).for_each(every_kernel_is_right);
}

fn a_batch_keeps_weights_at_both_ends_of_the_range_of_fp16() {
    use Format::*;
    let small = [F16, Q8_0, Q4_K, IQ1_S, IQ2_XXS, IQ3_XXS, MXFP4].map(|format| (format, 3e-5));
    let large = [Q8_0, Q4_0, Q4_K, Q6_K, IQ2_XS, MXFP4].map(|format| (format, 1e5));
    let mut rng = Rng::with_seed(2);
    for weights in small.into_iter().chain(large).chain([(MXFP4, 1e-12), (F16, 1e3)]) {
        let mut gpu = Gpu::new();
        let case = plain_case(&mut gpu, &mut rng, weights, 5);
        check_skinny(&mut gpu, &mut rng, &case, 16);
        for (tokens, is_routed) in [(5, false), (rng.u64(9..=40), rng.bool())] {
            let mut gpu = Gpu::new();
            let case = case_with_weights_of(&mut gpu, &mut rng, weights, tokens, is_routed);
            for plans in plans_by_kernels(&case.op, &gpu.caps).into_values() {
                let plan = rng.choice(&plans).unwrap();
                if plan.choice != Choice::Tiled {
                    check(&mut gpu, &case, plan);
                }
            }
        }
    }
}

fn streamed_rows_that_are_not_aligned_come_in_classes() {
    let (mut rng, mut reached) = (Rng::with_seed(4), BTreeSet::new());
    let rows =
        [(Format::MXFP4, 320), (Format::Q5_0, 448), (Format::Q8_0, 384), (Format::Q6_K, 256)];
    for (format, depth) in rows.repeat(8) {
        let mut gpu = Gpu::new();
        let input = floats(&mut gpu, &mut rng, [depth, 5, 1, 1]);
        let case = grouped_case(&mut gpu, &mut rng, format, input, 128);
        let mut plans = candidates(&case.op, &gpu.caps);
        plans.retain(|plan| plan.choice.name() == "stream" && !plan.shape.mappable_weights);
        if let Some(plan) = rng.choice(&plans) {
            check(&mut gpu, &case, plan);
            reached.extend(plan.shape.row_classes);
        }
    }
    let has_kernel = Gpu::new().caps.architecture.has(Feature::Wgmma);
    assert_eq!(Vec::from_iter(reached), if has_kernel { &[1, 2, 4, 8][..] } else { &[] });
}

/// The simulated card has four SMs, so these end in whole items, in pieces, and in both.
fn a_short_last_round_of_streamed_items_is_dealt_by_warpgroups() {
    let (mut rng, mut checked) = (Rng::with_seed(5), 0);
    for (row_warps, items) in [(12, 1), (12, 2), (12, 5), (8, 6), (4, 3)] {
        let mut gpu = Gpu::new();
        let input = floats(&mut gpu, &mut rng, [768, 5, 1, 1]);
        let case =
            grouped_case(&mut gpu, &mut rng, Format::Q4_K, input, 16 * row_warps * items - 6);
        let choice = "stream tokens=64 weight_stages=2 activation_stages=2";
        let choice = format!("{choice} row_warps={row_warps}").parse().unwrap();
        if let Ok(plan) = plan_choice(&case.op, &gpu.caps, choice) {
            check(&mut gpu, &case, &plan);
            checked += 1;
        }
    }
    assert_eq!(checked, if Gpu::new().caps.architecture.has(Feature::Wgmma) { 5 } else { 0 });
}

fn thin_tiles_are_right_with_any_parts_and_splits() {
    let (mut rng, mut checked) = (Rng::with_seed(3), 0);
    for (tokens, row_warps) in [(32, 1), (32, 3), (64, 1), (96, 2)].repeat(3) {
        let mut gpu = Gpu::new();
        let batch = rng.u64(2..=150);
        let case = plain_case(&mut gpu, &mut rng, (Format::F32, WEIGHT_RMS), batch);
        let choice = Thin { tokens, row_warps, parts: rng.u32(1..=2), splits: rng.u32(1..=3) };
        if let Ok(plan) = plan_choice(&case.op, &gpu.caps, Choice::Thin(choice)) {
            check(&mut gpu, &case, &plan);
            checked += 1;
        }
    }
    assert_eq!(checked >= 4, Gpu::new().caps.architecture.has(Feature::AsyncCopy), "{checked}");
}

fn tile_shapes_of_one_instruction_give_the_same_bits() {
    let (mut gpu, mut rng) = (Gpu::new(), Rng::with_seed(1));
    let case = random_case(&mut gpu, &mut rng, Format::Q4_K, 70, false);
    let mut plans = candidates(&case.op, &gpu.caps);
    rng.shuffle(&mut plans);
    let mut first_results = BTreeMap::new();
    let unsplit = plans.iter().filter_map(|plan| match plan.choice {
        Choice::TensorCore(tile) if tile.parts == 1 && tile.splits == 1 => Some((plan, tile)),
        _ => None,
    });
    let mut compared = 0;
    for (plan, tile) in unsplit.take(12) {
        let bits: Vec<u32> = bytemuck::cast_slice(&compute(&mut gpu, &case.op, plan)).to_vec();
        let first = first_results.entry(format!("{:?}", tile.instruction)).or_insert(bits.clone());
        assert!(*first == bits, "{plan}");
        compared += 1;
    }
    assert!(compared >= 10, "{compared}");
}

crate::on_cards!(
    every_kernel_of_the_floating_point_formats_is_right,
    every_kernel_of_the_formats_with_short_blocks_is_right,
    every_kernel_of_the_formats_with_long_blocks_is_right,
    a_batch_keeps_weights_at_both_ends_of_the_range_of_fp16,
    streamed_rows_that_are_not_aligned_come_in_classes,
    a_short_last_round_of_streamed_items_is_dealt_by_warpgroups,
    thin_tiles_are_right_with_any_parts_and_splits,
    tile_shapes_of_one_instruction_give_the_same_bits,
);

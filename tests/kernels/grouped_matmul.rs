//! Matmuls that share a launch or a conversion, with and without the norm before them.

use std::collections::BTreeSet;

use fastrand::Rng;
use ggml_rs_core::{FLOATS, Feature, Format, Kernel, QUANTIZED};
use ggml_rs_dispatch::{Policy, Rules};
use ggml_rs_ops::catalogue;
use ggml_rs_ops::common::Weight;
use ggml_rs_ops::fused::grouped_matmul::{self, GroupedMatmul, GroupedPlan, InputNorm, Sharing};
use ggml_rs_ops::matmul::tensor_core::Overlap;
use ggml_rs_ops::matmul::{Choice, candidates, few, plan_choice, skinny};

use crate::gpu::Gpu;
use crate::matmul_cases::{Case, floats, grouped_case};

pub fn is_grouped(kernel: &Kernel) -> bool {
    kernel.function == "matvec_stationary" || is_tiled(kernel)
}

fn is_tiled(kernel: &Kernel) -> bool {
    kernel.header == "fused/grouped_matmul/convert_normed.h"
}

/// Matmuls of one input, on the device.
pub struct Layer {
    gpu: Gpu,
    norm: Option<InputNorm>,
    cases: Vec<Case>,
}

impl Layer {
    fn new(rng: &mut Rng, formats: &[Format], [tokens, planes]: [u64; 2], has_norm: bool) -> Self {
        let least = if tokens == 1 { 64 } else { 32 };
        let unit = formats.iter().map(|format| format.block_elements()).fold(least, u64::max);
        // Long enough, for one token, that a small block takes several rounds over it.
        let depth = unit * rng.u64(2..=if tokens == 1 { 4500 } else { 1100 } / unit);
        Self::of_depth(rng, formats, [depth, tokens, planes], has_norm)
    }

    /// With a norm, tokens have sizes from where epsilon dominates to far beyond FP16's range.
    pub fn of_depth(rng: &mut Rng, formats: &[Format], size: [u64; 3], has_norm: bool) -> Self {
        const EPSILON: f32 = 1e-5;
        let (mut gpu, [depth, tokens, planes]) = (Gpu::new(), size);
        let (input, mut values) = floats(&mut gpu, rng, [depth, tokens, planes, 1]);
        let norm = has_norm.then(|| {
            // Normal weights give tails so long that rounding to 8 bits alone nears the tolerance.
            let gain = |_| rng.choice([-1.0, 1.0]).unwrap() * (0.5 + rng.f32());
            let weights = Vec::from_iter((0..depth).map(gain));
            let tensor = gpu.tensor(Format::F32, [depth, 1, 1, 1], &weights);
            for token in values.chunks_mut(depth as usize) {
                let size = rng.choice([1e-3, 1.0, 1e12]).unwrap();
                token.iter_mut().for_each(|value| *value *= size);
            }
            gpu.write(input.address, &values);
            for token in values.chunks_mut(depth as usize) {
                let squares: f64 = token.iter().map(|&value| f64::from(value).powi(2)).sum();
                let rms = (squares / depth as f64 + f64::from(EPSILON)).sqrt() as f32;
                token.iter_mut().zip(&weights).for_each(|(value, weight)| *value *= weight / rms);
            }
            InputNorm { weight: Weight { tensor, is_constant: rng.bool() }, epsilon: EPSILON }
        });
        let mut case = |&format: &Format| {
            let rows = rng.u64(1..=70).next_multiple_of(if tokens == 1 { 2 } else { 1 });
            grouped_case(&mut gpu, rng, format, (input, values.clone()), rows)
        };
        let cases = formats.iter().map(&mut case).collect();
        Self { gpu, norm, cases }
    }

    /// Runs and checks it under `rules`. Gives the plan and the bits of all results.
    pub fn check(&mut self, rules: &str) -> (GroupedPlan, Vec<u32>) {
        let matmuls = self.cases.iter().map(|case| case.op.clone()).collect();
        let op = GroupedMatmul { norm: self.norm, ..GroupedMatmul::of(matmuls) };
        let policy = Policy {
            rules: rules.parse::<Rules>().unwrap().strict(),
            ..Policy::new(self.gpu.caps.clone())
        };
        let alone = op.matmuls.iter().map(|op| policy.plan_matmul(op).unwrap()).collect();
        let plan = grouped_matmul::plan(&op, alone, &policy.caps)
            .unwrap_or_else(|why| panic!("{why}: {rules}: {op:#?}"));
        for Case { op, .. } in &self.cases {
            self.gpu.write(op.output.address, &vec![f32::NAN; op.output.elements() as usize]);
        }
        self.gpu.run_plan(&plan.clone().bind(&op));
        let mut bits = Vec::new();
        for (case, matmul) in self.cases.iter().zip(&plan.matmuls) {
            let results = self.gpu.read::<f32>(&case.op.output);
            case.verify(&results, matmul);
            bits.extend(results.iter().map(|result| result.to_bits()));
        }
        (plan, bits)
    }
}

fn kernels(plan: &GroupedPlan) -> Vec<Kernel> {
    plan.launches().into_iter().map(|(kernel, _)| kernel).collect()
}

/// Gives the kernel, which must be the only launch. The size of its blocks must not change a bit.
pub fn check_one_token(rng: &mut Rng, [first, second]: [Format; 2]) -> Kernel {
    let mut pair = Layer::new(rng, &[second, first], [1, 1], false);
    let [kernel] = kernels(&pair.check("").0).try_into().unwrap();
    let mut layer = Layer::new(rng, &[first, second, first], [1, 1], true);
    let windows = layer.cases[0].op.input.shape[0].div_ceil(1024) as u32;
    let crew_warps = (16 * windows).div_ceil(layer.gpu.caps.warp_size);
    let [small, large] =
        [(crew_warps, rng.u32(2..=4)), (2 * crew_warps + 1, 1)].map(|(warps, stages)| {
            layer.check(&format!("stationary warps={warps} stages={stages} resident=1"))
        });
    assert_eq!(kernels(&small.0), std::slice::from_ref(&kernel));
    assert_eq!(small.0.launches()[0].1.threads, crew_warps * layer.gpu.caps.warp_size);
    assert!(small.1 == large.1, "{kernel}");
    kernel
}

/// Gives the kernel that converts for three matmuls, which must do so once.
pub fn check_batch(rng: &mut Rng, format: Format, instruction: &str) -> Kernel {
    let size = [rng.u64(9..=40), rng.u64(1..=2)];
    let [_, normed] = [false, true].map(|has_norm| {
        // Not every kernel takes ragged rows.
        let draw = |_| {
            let layer = Layer::new(rng, &[format; 3], size, has_norm);
            let suits = |choice: &Choice| {
                let takes = |case: &Case| plan_choice(&case.op, &layer.gpu.caps, *choice).is_ok();
                choice.name() == instruction && layer.cases.iter().all(takes)
            };
            let plans = candidates(&layer.cases[0].op, &layer.gpu.caps).into_iter();
            let choice = rng.choice(Vec::from_iter(plans.map(|it| it.choice).filter(suits)))?;
            Some((layer, choice))
        };
        let (mut layer, choice) = (0..200).find_map(draw).unwrap();
        let mut launched = kernels(&layer.check(&choice.to_string()).0);
        launched.retain(|kernel| {
            !kernel.function.starts_with("mat") && kernel.function != "sum_splits"
        });
        let [conversion] = launched.try_into().unwrap();
        conversion
    });
    normed
}

fn built(is_wanted: impl Fn(&Kernel) -> bool) -> Vec<Kernel> {
    let caps = Gpu::new().caps;
    let all = catalogue(caps.architecture).into_iter();
    all.filter(|k| is_grouped(k) && is_wanted(k) && !caps.spills(k)).collect()
}

fn every_grouped_launch_is_right() {
    let mut rng = Rng::with_seed(1);
    let grouped = built(|kernel| !is_tiled(kernel));
    assert!(!grouped.is_empty());
    for kernel in grouped {
        let format = |name: &_| *QUANTIZED.iter().find(|f| f.decoder() == *name).unwrap();
        let formats = Vec::from_iter(kernel.template.iter().map(format));
        // Far apart in the list, no two have a kernel of their own.
        let (firsts, seconds) = formats.split_at(formats.len() / 2);
        for (at, &second) in seconds.iter().enumerate() {
            let first = *firsts.get(at).unwrap_or(&formats[0]);
            assert_eq!(check_one_token(&mut rng, [first, second]), kernel);
        }
    }
}

fn formats_with_no_kernel_in_common_take_a_launch_each() {
    let formats =
        [Format::Q4_0, Format::Q8_0, Format::Q4_0, Format::Q4_0, Format::Q4_0, Format::Q4_0];
    let (plan, _) = Layer::new(&mut Rng::with_seed(2), &formats, [1, 1], true).check("");
    let launched: Vec<_> = kernels(&plan).iter().map(|kernel| kernel.template.join(" ")).collect();
    if built(|kernel| kernel.template.len() == QUANTIZED.len()).is_empty() {
        assert_eq!(launched, ["Q4_0", "Q8_0", "Q4_0"]);
    } else {
        assert_eq!(launched[1..], ["Q4_0"]);
    }
}

fn a_few_tokens_of_any_common_formats_take_one_launch_with_their_norm() {
    use Format::{IQ2_S, IQ3_S, IQ4_XS, MXFP4, Q4_K, Q6_K, Q8_0};
    let (mut rng, architecture) = (Rng::with_seed(4), Gpu::new().caps.architecture);
    let mixes: [(&[Format], usize); 3] =
        [(&[Q4_K, Q6_K, IQ4_XS, Q8_0], 1), (&[MXFP4; 5], 2), (&[IQ3_S, Q4_K, IQ2_S], 2)];
    for (formats, launches) in mixes {
        let has_kernel = !skinny::widths(formats[0], architecture).is_empty();
        let tokens = rng.u64(2..=16);
        let mut layer = Layer::new(&mut rng, formats, [tokens, 1], true);
        let offers = candidates(&layer.cases[0].op, &layer.gpu.caps);
        assert_eq!(offers.iter().any(|plan| plan.choice.name() == "skinny"), has_kernel);
        if has_kernel {
            for rules in ["", "skinny tokens=16 warps=3 splits=2 stages=2 launches=1"] {
                let mut launched = kernels(&layer.check(rules).0);
                launched.retain(|kernel| !rules.is_empty() || kernel.function != "sum_slices");
                assert_eq!(launched.len(), launches, "{formats:?}");
            }
        }
        if formats.iter().all(|&format| few::is_built(format, architecture)) {
            assert_eq!(kernels(&layer.check("").0).len(), launches, "{formats:?}");
        }
    }
    if !skinny::widths(Q4_K, architecture).is_empty() {
        check_a_second_launch_gives_the_same_bits(&mut rng);
    }
}

fn check_a_second_launch_gives_the_same_bits(rng: &mut Rng) {
    // Nine splits pass one batch of loads.
    let mut layer = Layer::of_depth(rng, &[Format::Q4_K, Format::Q6_K], [2304, 13, 1], true);
    let [one, two] = [1, 2].map(|launches| {
        layer.check(&format!("skinny tokens=16 warps=2 splits=9 stages=2 launches={launches}"))
    });
    assert_eq!(kernels(&two.0)[1].function, "sum_slices");
    assert!(one.1 == two.1);
}

fn every_shared_conversion_is_right() {
    let (mut rng, mut reached) = (Rng::with_seed(3), BTreeSet::new());
    for &format in [Format::Q4_K, Format::Q8_0].iter().chain(FLOATS) {
        let sample = |_| {
            let layer = Layer::new(&mut rng, &[format], [40, 1], false);
            candidates(&layer.cases[0].op, &layer.gpu.caps)
        };
        let instructions: BTreeSet<_> = (0..8)
            .flat_map(sample)
            .filter(|plan| matches!(plan.choice, Choice::TensorCore(_)))
            .map(|plan| plan.choice.name())
            .collect();
        reached.extend(instructions.iter().map(|it| check_batch(&mut rng, format, it).symbol()));
    }
    let missed: Vec<_> = built(|k| is_tiled(k) && !reached.contains(&k.symbol()));
    assert!(!reached.is_empty() && missed.is_empty(), "{missed:?}");
}

fn a_batch_of_mixed_formats_runs_side_by_side_on_hopper() {
    let formats = [Format::Q4_K, Format::IQ3_S, Format::Q6_K];
    let mut layer = Layer::of_depth(&mut Rng::with_seed(5), &formats, [512, 100, 1], true);
    let Sharing::Conversion(methods) = layer.check("").0.sharing else { panic!("no tiles") };
    let overlaps = Vec::from_iter(methods.iter().map(|method| method.overlap));
    if layer.gpu.caps.architecture.has(Feature::Wgmma) {
        assert_eq!(overlaps, [Overlap::Leader, Overlap::Follower, Overlap::Follower]);
    } else {
        assert_eq!(overlaps, [Overlap::Alone; 3]);
    }
}

crate::on_cards!(
    a_batch_of_mixed_formats_runs_side_by_side_on_hopper,
    every_grouped_launch_is_right,
    formats_with_no_kernel_in_common_take_a_launch_each,
    a_few_tokens_of_any_common_formats_take_one_launch_with_their_norm,
    every_shared_conversion_is_right,
);

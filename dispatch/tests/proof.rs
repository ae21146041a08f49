//! Over every architecture and format, and sizes from the least to the absurd: each plan names
//! kernels that are built, do not spill and fit the device, whatever chose it.

use std::collections::HashSet;

use ggml_rs_core::{Architecture, Caps, FLOATS, Format, Kernel, QUANTIZED, SCRATCH_LIMIT, Tensor};
use ggml_rs_dispatch::{Key, Matrix, Policy, Routing, Rules, uncovered};
use ggml_rs_ops::common::{Precision, Weight};
use ggml_rs_ops::fused::grouped_matmul::{GroupedMatmul, InputNorm};
use ggml_rs_ops::matmul::{self, Choice, Matmul, candidates, matvec, plan_choice};
use ggml_rs_ops::top_k::TopK;
use ggml_rs_ops::{Op, Plan, catalogue};

const MATRICES: [(usize, usize); 6] =
    [(256, 1), (768, 2048), (4096, 14336), (28672, 8192), (1 << 20, 16), (512, 256_000)];
const TOKENS: [usize; 13] = [1, 2, 3, 5, 8, 9, 17, 32, 33, 100, 512, 4096, 20_000];
const ROUTINGS: [Option<Routing>; 2] = [None, Some(Routing { used: 8, experts: 128 })];

struct Card {
    caps: Caps,
    built: HashSet<Kernel>,
}

impl Card {
    fn new(caps: Caps) -> Self {
        Self { built: catalogue(caps.architecture).into_iter().collect(), caps }
    }

    fn all() -> impl Iterator<Item = Self> {
        let gtx_16 = Caps { has_matrix_unit: false, ..Caps::T4 };
        Architecture::all().map(Caps::typical).chain([gtx_16]).map(Self::new)
    }

    fn spilling(self, spills: impl Fn(&Kernel) -> bool) -> Self {
        let symbols = self.built.iter().filter(|k| spills(k)).map(|k| &*k.symbol().leak());
        let spilling = symbols.collect::<Vec<_>>().leak();
        Self { caps: Caps { spilling, ..self.caps }, ..self }
    }

    fn check(&self, plan: &Plan) {
        let caps = &self.caps;
        assert!(plan.scratch_bytes <= SCRATCH_LIMIT, "{plan}");
        for (kernel, geometry) in plan.launches.clone() {
            let fits = self.built.contains(&kernel)
                && !caps.spills(&kernel)
                && geometry.blocks > 0
                && (1..=kernel.max_threads.min(caps.max_threads)).contains(&geometry.threads)
                && geometry.shared_bytes <= caps.shared_bytes;
            assert!(fits, "{kernel} as {geometry} in {plan} on {}", caps.architecture);
        }
    }
}

fn formats() -> impl Iterator<Item = Format> {
    QUANTIZED.iter().chain(FLOATS).copied()
}

/// Both kinds of routing for one size. Gates, which only double the rows, alternate.
fn matmuls(format: Format, (depth, rows): (usize, usize), tokens: usize) -> [Matmul; 2] {
    let matrix = Matrix { depth, rows };
    ROUTINGS.map(|routing| Key { gated: tokens % 2 == 1, routing, matrix, format }.at(tokens))
}

/// Every instance costs each build of its architecture a second or so.
#[test]
fn every_catalogue_is_within_the_budget() {
    let is_over = |card: &Card| card.built.len() > if card.caps.is_measured() { 500 } else { 350 };
    let over = Card::all().filter(is_over).map(|card| (card.caps.architecture, card.built.len()));
    assert_eq!(Vec::from_iter(over), []);
}

#[test]
fn every_matmul_has_a_default_that_fits() {
    for card in Card::all() {
        for (format, matrix) in formats().flat_map(|format| MATRICES.map(|size| (format, size))) {
            for op in TOKENS.into_iter().flat_map(|tokens| matmuls(format, matrix, tokens)) {
                // Only a grid of 2^31 blocks or more may be refused.
                let is_huge = op.output.elements() >= 1 << 31;
                match op.plan(&card.caps) {
                    Ok(plan) => card.check(&plan),
                    Err(refusal) => assert!(is_huge, "{format} {matrix:?}: {refusal}"),
                }
            }
        }
    }
}

/// A grid that is sized for several blocks on each SM would otherwise run in waves.
#[test]
fn a_default_matmul_has_the_occupancy_that_it_counts_on() {
    let mut shared = 0;
    for Card { caps, .. } in Card::all() {
        for (format, matrix) in formats().flat_map(|format| MATRICES.map(|size| (format, size))) {
            let ops = TOKENS[..9].iter().flat_map(|&tokens| matmuls(format, matrix, tokens));
            for plan in ops.filter_map(|op| op.plan(&caps).ok()) {
                let parameters = plan.choice.unwrap().parameters();
                let Some(&(_, blocks)) = parameters.iter().find(|it| it.0 == "resident") else {
                    continue;
                };
                for (kernel, geometry) in &plan.launches {
                    // The compiler leaves registers for the largest block, whatever the kernel.
                    let threads = match kernel.function {
                        "matvec" => caps.resident_warps(matvec::REGISTERS) * caps.warp_size,
                        _ => kernel.max_threads,
                    };
                    let fits = blocks * geometry.threads <= threads
                        && geometry.shared_bytes <= caps.shared_share(blocks);
                    assert!(fits, "{blocks} of {geometry} in {plan} on {}", caps.architecture);
                }
                shared += usize::from(blocks > 1);
            }
        }
    }
    assert!(shared > 1000, "{shared}");
}

#[test]
fn every_precision_has_a_default_that_fits() {
    for (card, format) in
        Card::all().collect::<Vec<_>>().iter().flat_map(|c| formats().map(move |f| (c, f)))
    {
        for op in [1, 8, 512].into_iter().flat_map(|t| matmuls(format, MATRICES[2], t)) {
            for precision in [Precision::F16, Precision::BF16, Precision::F32] {
                let op = Matmul { precision, ..op.clone() };
                card.check(&op.plan(&card.caps).unwrap());
            }
        }
    }
}

/// Where matmuls cannot be joined they run apart, so a refusal is no fault.
#[test]
fn every_plan_for_matmuls_of_one_input_fits() {
    for card in Card::all() {
        let mut joined = 0;
        for (format, matrix) in formats().flat_map(|format| MATRICES.map(|size| (format, size))) {
            let tensor = Tensor::packed(Format::F32, [matrix.0 as u64, 1, 1, 1], 0);
            let norm = InputNorm { weight: Weight { tensor, is_constant: true }, epsilon: 1e-5 };
            for tokens in [1, 32, 20_000] {
                let matmuls = [format, Format::Q6_K, format].map(|it| matmuls(it, matrix, tokens));
                let matmuls = matmuls.map(|[dense, _]| dense).into();
                let op = GroupedMatmul { norm: Some(norm), ..GroupedMatmul::of(matmuls) };
                joined += op.plan(&card.caps).iter().inspect(|plan| card.check(plan)).count();
            }
        }
        assert!(joined > 100, "{joined} on {}", card.caps.architecture);
    }
}

#[test]
fn every_top_k_has_a_plan_that_fits() {
    for card in Card::all() {
        for columns in [1, 2, 31, 33, 1000, 8193, 24_576, 151_936, 1 << 24] {
            for (rows, k) in [1, 65, 70_000].into_iter().flat_map(|r| [1, 40, 2048].map(|k| (r, k)))
            {
                let input = Tensor::packed(Format::F32, [columns, rows, 1, 1], 0);
                let output = Tensor::packed(Format::I32, [k.min(columns), rows, 1, 1], 0);
                let plan = TopK { input, output }.plan(&card.caps).unwrap();
                card.check(&plan);
                // Rows are cut into as many slices as there are blocks that can run at once.
                for (kernel, geometry) in &plan.launches {
                    let room = card.caps.shared_share(kernel.resident_blocks);
                    assert!(geometry.shared_bytes <= room, "{plan} on {}", card.caps.architecture);
                }
            }
        }
    }
}

/// Listing candidates is slow, so each format meets each architecture at one size, and the sizes
/// shift from one architecture to the next.
#[test]
fn every_candidate_fits_and_is_read_back_from_its_text() {
    for (shift, card) in Card::all().enumerate() {
        for (turn, format) in (shift..).zip(formats()) {
            let op = &matmuls(format, MATRICES[turn % 4], TOKENS[turn % 11])[turn % 3 / 2];
            let plans = candidates(op, &card.caps);
            assert!(!plans.is_empty());
            for plan in plans {
                assert_eq!(plan.choice.to_string().parse(), Ok(plan.choice));
                card.check(&plan.bind(op));
            }
        }
    }
}

/// Profiles and rules are typed by people.
#[test]
fn any_value_of_a_parameter_is_refused_or_fits() {
    let mut accepted = 0;
    for card in Card::all() {
        for (format, tokens) in
            [Format::Q4_K, Format::F16].into_iter().flat_map(|f| [1, 8, 512].map(|t| (f, t)))
        {
            let [op, _] = matmuls(format, MATRICES[2], tokens);
            let Ok(default) = matmul::plan(&op, &card.caps) else { panic!() };
            for (name, usual) in default.choice.parameters() {
                for value in [0, 1, 2, 3, 5, 16, 64, 1024, 65_535] {
                    let text = default.choice.to_string() + " ";
                    let text =
                        text.replace(&format!(" {name}={usual} "), &format!(" {name}={value} "));
                    if let Ok(plan) = plan_choice(&op, &card.caps, text.parse().unwrap()) {
                        card.check(&plan.bind(&op));
                        accepted += 1;
                    }
                }
            }
        }
    }
    assert!(accepted > 1000, "{accepted}");
}

/// Field case: after a compiler upgrade, the widest tile spills.
#[test]
fn a_spilling_tile_gives_way_to_another_even_if_it_is_forced() {
    // SYCL's kernels are compiled by the driver, so no build learns of a spill.
    // A GTX 16 has only one tile.
    let has_tiles = |caps: &Caps| caps.architecture.vendor() == "hip" || caps.has_matrix_unit;
    for card in Card::all().filter(|card| has_tiles(&card.caps)) {
        let [op, _] = matmuls(Format::Q5_K, MATRICES[2], 4097);
        let Ok(usual) = matmul::plan(&op, &card.caps) else { panic!() };
        if usual.choice == Choice::Tiled {
            continue;
        }
        let is_usual =
            |k: &Kernel| k.function.starts_with("matmul") && usual.kernels().contains(&k);
        let card = card.spilling(is_usual);
        let Ok(other) = matmul::plan(&op, &card.caps) else { panic!() };
        assert_ne!(other.choice, Choice::Tiled, "on {}", card.caps.architecture);
        card.check(&other.bind(&op));

        let rules = usual.choice.to_string().parse::<Rules>().unwrap().strict();
        assert!(Policy { rules, ..Policy::new(card.caps) }.decide(&op).is_err());
    }
}

#[test]
fn a_spill_that_leaves_no_kernel_is_reported() {
    let gaps = |prefix: &str| {
        uncovered(&Card::new(Caps::T4).spilling(|k| k.to_string().starts_with(prefix)).caps)
    };
    assert_eq!(gaps("matmul_mma<Q5_K, 128"), [""; 0]);
    assert_eq!(gaps("matvec<Q5_K"), [""; 0]);
    assert_eq!(gaps("matmul_tiled<Q5_K"), ["matmul_tiled<Q5_K> spills and has no substitute"]);
    for whole_family in ["matmul_mma<Q5_K", "top_k_short", "convert_activations"] {
        assert!(gaps(whole_family)[0].starts_with(whole_family));
    }
}

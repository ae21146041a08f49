use ggml_rs_core::{Architecture, Format, QUANTIZED, Standing, Tensor};

use super::*;
use crate::common::Precision;

const CARDS: [Caps; 4] = [
    Caps::H100,
    Caps::T4,
    Caps { architecture: Architecture::Cuda(80), shared_bytes: 163 << 10, ..Caps::H100 },
    Caps { architecture: Architecture::Cuda(86), shared_bytes: 99 << 10, ..Caps::T4 },
];

pub fn dense(format: Format, depth: u64, rows: u64, tokens: u64) -> Matmul {
    Matmul::new(
        Tensor::packed(format, [depth, rows, 1, 1], 0),
        Tensor::packed(Format::F32, [depth, tokens, 1, 1], 0),
        Tensor::packed(Format::F32, [rows, tokens, 1, 1], 0),
    )
}

fn routed(format: Format, depth: u64, rows: u64, tokens: u64) -> Matmul {
    Matmul {
        routes: Some(Tensor::packed(Format::I32, [8, tokens, 1, 1], 0)),
        ..Matmul::new(
            Tensor::packed(format, [depth, rows, 128, 1], 0),
            Tensor::packed(Format::F32, [depth, 1, tokens, 1], 0),
            Tensor::packed(Format::F32, [rows, 8, tokens, 1], 0),
        )
    }
}

#[test]
fn a_layers_matmuls_never_fall_to_the_last_resort() {
    for (caps, &format) in CARDS.iter().flat_map(|caps| QUANTIZED.iter().map(move |f| (caps, f))) {
        for tokens in [1, 3, 8, 20, 64, 512] {
            for op in [dense(format, 14336, 4096, tokens), routed(format, 2048, 768, tokens)] {
                assert_ne!(plan(&op, caps).unwrap().choice, Choice::Tiled, "{op:?} on {caps:?}");
            }
        }
    }
}

#[test]
fn a_card_with_no_tensor_cores_multiplies_bytes() {
    let gtx_16 = Caps { has_matrix_unit: false, ..Caps::T4 };
    let functions = [1, 8, 512].map(|tokens| {
        let plan = plan(&dense(Format::Q4_K, 4096, 4096, tokens), &gtx_16).unwrap();
        plan.kernels().iter().map(|it| it.function).find(|it| it.starts_with("mat")).unwrap()
    });
    assert_eq!(functions, ["matvec", "matvec", "matmul_dot4"]);
}

#[test]
fn a_geforce_multiplies_batches_in_bytes_unless_a_hint_forbids_it() {
    let name = |op: &Matmul, caps: &Caps| plan(op, caps).unwrap().choice.name();
    for caps in [75, 80, 86, 89, 120].map(|it| Caps::typical(Architecture::Cuda(it))) {
        for &format in QUANTIZED {
            for op in [dense(format, 4096, 4096, 33), routed(format, 2048, 768, 1024)] {
                assert_eq!(name(&op, &caps), "imma", "{format} on {}", caps.architecture);
                assert_eq!(name(&Matmul { precision: Precision::F16, ..op }, &caps), "mma");
            }
        }
    }
}

#[test]
fn a_hint_of_f32_sums_rules_out_runs_in_fp16() {
    let is_skinny = |plan: &MatmulPlan| matches!(plan.choice, Choice::Skinny(_));
    for (capability, has_runs) in [(86, true), (89, true), (90, false), (120, true)] {
        let caps = Caps::typical(Architecture::Cuda(capability));
        for tokens in [2, 8, 16] {
            let op = dense(Format::Q4_K, 4096, 4096, tokens);
            assert!(is_skinny(&plan(&op, &caps).unwrap()));
            let hinted = Matmul { sums_in_f32: true, ..op };
            assert_eq!(is_skinny(&plan(&hinted, &caps).unwrap()), !has_runs);
            assert_eq!(candidates(&hinted, &caps).iter().any(is_skinny), !has_runs);
        }
    }
}

#[test]
fn a_large_matmul_of_over_16_tokens_converts_them_once() {
    let name = |[depth, tokens]: [u64; 2]| {
        plan(&dense(Format::Q4_K, depth, 4096, tokens), &Caps::H100).unwrap().choice.name()
    };
    assert_eq!([[14336, 16], [14336, 32], [4096, 32]].map(name), ["skinny", "wgmma", "skinny"]);
}

#[test]
fn the_logits_of_a_few_tokens_leave_skinny_on_hopper() {
    let name = |caps: &Caps, tokens| {
        plan(&dense(Format::Q6_K, 4096, 128_256, tokens), caps).unwrap().choice.name()
    };
    assert_eq!([4, 8, 32].map(|it| name(&Caps::H100, it)), ["matvec", "stream", "stream"]);
    assert_eq!(name(&Caps::typical(Architecture::Cuda(89)), 8), "skinny");
}

#[test]
fn a_second_launch_adds_up_splits_only_where_they_are_many() {
    let kernels = |caps: &Caps, tokens| {
        let plan = plan(&dense(Format::Q4_K, 14336, 4096, tokens), caps).unwrap();
        assert!(plan.launches()[0].1.blocks <= caps.sms);
        Vec::from_iter(plan.kernels().iter().map(|kernel| kernel.function))
    };
    let rtx_4090 = Caps::typical(Architecture::Cuda(89));
    assert_eq!(kernels(&rtx_4090, 16), ["matmul_skinny", "sum_slices"]);
    assert_eq!(kernels(&Caps::H100, 4), ["matmul_skinny"]);
}

#[test]
fn the_integer_matmul_fills_its_last_wave() {
    let rtx_4090 = Caps::typical(Architecture::Cuda(89));
    let blocks = |rows| {
        let plan = plan(&dense(Format::Q4_K, 4096, rows, 512), &rtx_4090).unwrap();
        plan.launches().iter().find(|it| it.0.function == "matmul_imma").unwrap().1.blocks
    };
    // Three and a half waves of tiles, and a quarter of one.
    assert_eq!([14336, 1024].map(blocks), [4 * 128, 128]);
}

#[test]
fn hints_limit_how_far_activations_are_converted() {
    let choice = |format, tokens, precision| {
        plan(&Matmul { precision, ..dense(format, 4096, 4096, tokens) }, &Caps::H100)
            .unwrap()
            .choice
    };
    assert!(matches!(choice(Format::Q4_K, 1, Precision::Any), Choice::Stationary(_)));
    assert!(matches!(choice(Format::Q4_K, 1, Precision::F16), Choice::TensorCore(_)));
    assert!(matches!(choice(Format::BF16, 512, Precision::BF16), Choice::TensorCore(_)));
    assert_eq!(choice(Format::F16, 512, Precision::BF16), Choice::Tiled);
    assert_eq!(choice(Format::BF16, 512, Precision::F32), Choice::Tiled);
}

#[test]
fn stock_keeps_what_was_not_measured() {
    let standing = |op, caps| plan(&op, caps).unwrap().standing;
    assert_eq!(standing(dense(Format::Q4_K, 4096, 4096, 512), &Caps::H100), Standing::Preferred);
    assert_eq!(standing(dense(Format::Q4_K, 4096, 4096, 512), &Caps::T4), Standing::Fallback);
    assert_eq!(standing(dense(Format::F32, 4096, 4096, 512), &Caps::H100), Standing::Fallback);
}

#[test]
fn stock_keeps_a_router_only_in_long_batches() {
    let standing =
        |tokens| plan(&dense(Format::F32, 2048, 128, tokens), &Caps::H100).unwrap().standing;
    assert_eq!([512, 4096].map(standing), [Standing::Preferred, Standing::Fallback]);
}

#[test]
fn an_input_under_the_output_is_copied_unless_it_is_read_first() {
    let stash = |tokens| {
        let op = Matmul { overwrites_input: true, ..dense(Format::Q8_0, 4096, 4096, tokens) };
        plan(&op, &Caps::H100).map(|plan| plan.stash_bytes)
    };
    assert_eq!(stash(1), Ok(4 * 4096));
    assert_eq!(stash(512), Ok(0));
    assert!(stash(100_000).is_err());
}

#[test]
fn operands_that_no_kernel_reads_rightly_are_refused() {
    let good = dense(Format::Q4_K, 512, 64, 4);
    let changed = |change: fn(&mut Matmul)| {
        let mut op = good.clone();
        change(&mut op);
        plan(&op, &Caps::H100).err()
    };
    assert_eq!(changed(|_| {}), None);
    assert_eq!(
        changed(|op| op.input.format = Format::I32),
        Some(Refusal::Format("activations", Format::I32))
    );
    assert!(changed(|op| op.weights.address = 8).is_some());
    assert!(changed(|op| op.weights.strides[0] *= 2).is_some());
    assert!(changed(|op| op.output.strides[0] = 8).is_some());
    assert!(changed(|op| op.input.shape[0] = 256).is_some());
    assert!(changed(|op| op.affine.bias = Some(op.output)).is_some());
}

#[test]
fn a_tile_with_a_block_for_each_sm_claims_the_whole_of_it() {
    let tile = "wgmma tokens=128 row_warps=4 weight_stages=1 activation_stages=4".parse().unwrap();
    let is_claimed = |rows| {
        let plan = plan_choice(&dense(Format::Q4_K, 4096, rows, 512), &Caps::H100, tile).unwrap();
        plan.launches()[1].1.shared_bytes > Caps::H100.shared_share(2)
    };
    assert_eq!([2048, 4096].map(is_claimed), [true, false]);
}

use ggml_rs_core::{Architecture, Caps, Format, Refusal, SCRATCH_LIMIT, Standing, Tensor};

use super::{Attention, CACHE_FORMATS, candidates, has_substitute, plan};
use crate::catalogue;

/// A layer with 8 heads in its cache and 32 in its queries.
fn layer(format: Format, size: u64, tokens: u64, length: u64, sequences: u64) -> Attention {
    let cache = Tensor::packed(format, [size, length, 8, sequences], 0);
    Attention {
        queries: Tensor::packed(Format::F32, [size, tokens, 32, sequences], 0),
        keys: cache,
        values: Tensor { address: 256, ..cache },
        mask: Some(Tensor::packed(Format::F16, [length, tokens, 1, sequences], 0)),
        sinks: None,
        key_rows: None,
        output: Tensor::packed(Format::F32, [size, 32, tokens, sequences], 0),
        scale: 0.1,
        max_bias: 0.0,
        soft_cap: 0.0,
        constant_mask: true,
        most_visible: None,
    }
}

fn functions(op: &Attention, caps: &Caps) -> Vec<&'static str> {
    plan(op, caps).unwrap().launches().iter().map(|(kernel, _)| kernel.function).collect()
}

#[test]
fn every_candidate_is_built_and_fits_every_architecture() {
    let batches = [(1, 0, 1), (1, 256, 1), (3, 1 << 20, 1), (1, 4096, 256), (8192, 1 << 20, 2)];
    for caps in Architecture::all().map(Caps::typical) {
        let built = catalogue(caps.architecture);
        for (&format, size) in CACHE_FORMATS.iter().flat_map(|f| [64, 96, 256, 512].map(|s| (f, s)))
        {
            let ops = batches
                .map(|(tokens, length, sequences)| layer(format, size, tokens, length, sequences));
            for plan in ops.iter().flat_map(|op| candidates(op, &caps).unwrap()) {
                assert!(plan.scratch_bytes() <= SCRATCH_LIMIT, "{plan}");
                let room = caps.shared_share(plan.tiling.sm_blocks);
                assert!(plan.tiling.shared_bytes <= room, "{plan} on {}", caps.architecture);
                for (kernel, geometry) in plan.launches() {
                    let fits = built.contains(&kernel)
                        && geometry.blocks > 0
                        && geometry.threads <= kernel.max_threads.min(caps.max_threads)
                        && geometry.shared_bytes <= caps.shared_bytes;
                    assert!(fits, "{kernel} in {plan} on {}", caps.architecture);
                }
            }
        }
    }
}

#[test]
fn a_short_decode_is_one_launch_and_a_long_one_fills_the_card() {
    let decode = |length| layer(Format::F16, 128, 1, length, 1);
    assert_eq!(functions(&decode(256), &Caps::H100), ["attention_decode"]);
    assert_eq!(functions(&decode(16384), &Caps::H100), ["attention_decode", "attention_combine"]);
    let blocks = plan(&decode(16384), &Caps::H100).unwrap().launches()[0].1.blocks;
    assert!(blocks > Caps::H100.sms * 9 / 10, "{blocks}");
}

#[test]
fn a_prompt_takes_the_fastest_instruction_that_reads_its_cache() {
    let last = |format, caps| *functions(&layer(format, 128, 512, 4096, 1), caps).last().unwrap();
    assert_eq!(last(Format::F16, &Caps::H100), "attention_wgmma");
    assert_eq!(last(Format::F16, &Caps::T4), "attention_prefill");
    assert_eq!(last(Format::BF16, &Caps::T4), "attention");
    assert_eq!(last(Format::F16, &Caps { has_matrix_unit: false, ..Caps::T4 }), "attention");
}

#[test]
fn a_prompt_takes_amds_matrix_instructions_and_one_token_does_not() {
    let first = |tokens, size, digits| {
        let caps = Caps::typical(Architecture::Hip(digits));
        functions(&layer(Format::Q8_0, size, tokens, 4096, 1), &caps)[0]
    };
    for (digits, size) in [(0x1100, 128), (0x1201, 512), (0x942, 96)] {
        assert_eq!([1, 512].map(|it| first(it, size, digits)), ["attention", "attention_matrix"]);
    }
    assert_eq!([0x90a, 0x1030].map(|digits| first(512, 128, digits)), ["attention"; 2]);
}

#[test]
fn a_quantized_cache_is_dequantized_once_if_that_pays_and_fits_the_scratch() {
    let used =
        |tokens, length| functions(&layer(Format::Q8_0, 128, tokens, length, 1), &Caps::H100);
    assert_eq!(
        used(512, 4096),
        ["attention_dequantize", "attention_dequantize", "scan_mask", "attention_wgmma"]
    );
    assert_eq!(used(512, 1 << 17), ["scan_mask", "attention_prefill"]);
    assert_eq!(used(1, 256), ["attention_decode"]);
}

#[test]
fn stock_keeps_what_was_not_measured_faster() {
    let is_ours = |op: &Attention, caps| plan(op, caps).unwrap().standing == Standing::Preferred;
    for tokens in [1, 16, 512] {
        let usual = layer(Format::Q8_0, 128, tokens, 4096, 1);
        assert!(is_ours(&usual, &Caps::H100) && !is_ours(&usual, &Caps::T4));
        assert!(!is_ours(&Attention { most_visible: Some(2048), ..usual }, &Caps::H100));
        assert!(is_ours(&layer(Format::F16, 512, tokens, 4096, 1), &Caps::H100));
        assert!(!is_ours(&layer(Format::F32, 128, tokens, 4096, 1), &Caps::H100));
    }
    assert!(!is_ours(&layer(Format::Q8_0, 128, 512, 1 << 17, 1), &Caps::H100));
}

#[test]
fn a_spilling_kernel_gives_way() {
    let op = layer(Format::F16, 128, 512, 4096, 1);
    let usual = plan(&op, &Caps::T4).unwrap().tiling.kernel;
    let caps = Caps { spilling: vec![&*usual.symbol().leak()].leak(), ..Caps::T4 };
    assert_ne!(plan(&op, &caps).unwrap().tiling.kernel, usual);
    assert!(has_substitute(&usual));
}

#[test]
fn a_decode_tile_that_spills_is_halved() {
    let op = layer(Format::Q8_0, 256, 4, 16384, 1);
    let caps = Caps::typical(Architecture::Cuda(89));
    let usual = plan(&op, &caps).unwrap().tiling;
    let caps = Caps { spilling: vec![&*usual.kernel.symbol().leak()].leak(), ..caps };
    let halved = plan(&op, &caps).unwrap().tiling;
    assert_eq!((halved.kernel.function, 2 * halved.rows), ("attention_decode", usual.rows));
}

#[test]
fn what_no_kernel_reads_rightly_is_refused() {
    let refusal = |change: fn(&mut Attention)| {
        let mut op = layer(Format::F16, 128, 2, 256, 1);
        change(&mut op);
        plan(&op, &Caps::H100).unwrap_err().to_string()
    };
    assert_eq!(refusal(|op| op.keys.format = Format::Q4_K), "keys in q4_K");
    assert_eq!(refusal(|op| op.values.strides.swap(0, 1)), "a transposed operand");
    assert_eq!(refusal(|op| op.keys.address = 2), "a misaligned view");
    assert_eq!(refusal(|op| op.output.strides[2] *= 2), "an output with gaps");
    assert_eq!(refusal(|op| op.mask.as_mut().unwrap().shape[1] = 1), "a short mask");
    assert!(refusal(|op| op.values.shape[2] = 4).contains("shapes disagree"));
    assert!(refusal(|op| *op = layer(Format::F16, 66, 1, 256, 1)).contains("multiple of 4"));
    assert!(refusal(|op| *op = layer(Format::F16, 64, 1, 1 << 30, 1)).contains("2^30"));
    let long = plan(&layer(Format::F16, 1024, 1, 256, 1), &Caps::H100);
    assert_eq!(long, Err(Refusal::Unsupported("heads that are too long")));
}

//! Tests of the TOP_K policy.

use ggml_rs_core::{Architecture, Format, SCRATCH_LIMIT, Tensor};

use super::*;

const ARC: Caps = Caps::typical(Architecture::Sycl(16));

fn op(columns: u64, rows: u64, k: u64) -> TopK {
    TopK {
        input: Tensor::packed(Format::F32, [columns, rows, 1, 1], 0),
        output: Tensor::packed(Format::I32, [k, rows, 1, 1], 0),
    }
}

fn sift(columns: u64, rows: u64, k: u64) -> Option<Sift> {
    match plan(&op(columns, rows, k), &Caps::H100).unwrap().method {
        Method::Sift(sift) => Some(sift),
        _ => None,
    }
}

/// Plans for sizes from the least to the greatest, on cards of three warp sizes.
fn for_all_plans(mut check: impl FnMut(&TopK, &TopKPlan, &Caps)) {
    let wide = Caps::typical(Architecture::Hip(0x906));
    let cramped = Caps { max_threads: 200, shared_bytes: 8 << 10, ..ARC };
    for caps in [Caps::H100, Caps::T4, ARC, wide, cramped] {
        for columns in (0..=31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 3 << bits]) {
            for rows in [1, 16, 65, 133, 8192, 1 << 24] {
                for k in [1, 2, 3, 40, 2048, columns / 8, columns / 3, columns] {
                    if (1..=columns).contains(&k) && columns < 1 << 31 {
                        let op = op(columns, rows, k);
                        check(&op, &plan(&op, &caps).unwrap(), &caps);
                    }
                }
            }
        }
    }
}

#[test]
fn every_launch_is_in_the_catalogue_and_fits_the_card() {
    let mut unused = kernels(ARC.architecture);
    for_all_plans(|_, plan, caps| {
        let catalogue = kernels(caps.architecture);
        assert!(plan.scratch_bytes() <= SCRATCH_LIMIT, "{plan}");
        for (kernel, geometry) in plan.launches(plan.batch_rows) {
            assert!(catalogue.contains(&kernel), "{plan}");
            unused.retain(|other| *other != kernel);
            assert!(geometry.threads <= kernel.max_threads.min(caps.max_threads), "{plan}");
            assert!(geometry.threads.is_multiple_of(caps.warp_size), "{plan}");
            assert!(geometry.shared_bytes <= caps.shared_bytes, "{plan}");
            assert!(geometry.blocks.checked_mul(geometry.threads).is_some_and(|n| n > 0), "{plan}");
        }
    });
    assert_eq!(unused, []);
}

#[test]
fn sifting_meets_what_the_kernels_assume() {
    for_all_plans(|op, plan, caps| {
        let Method::Sift(sift) = &plan.method else { return };
        let slice = u64::from(sift.slice_tiles) * u64::from(sift.block.tile());
        let places = Problem::of(op).unwrap().places;
        assert_eq!(u64::from(places).div_ceil(slice), sift.slices.into(), "{sift:?}");
        assert!(sift.slices <= caps.warp_size, "{sift:?}");
        assert!(sift.sample_rank <= sift.block.tile(), "{sift:?}");
        assert!(sift.select.is_some() || sift.slices == 1, "{sift:?}");
        assert!(sift.capacity.is_multiple_of(sift.select.unwrap_or(sift.block).items), "{sift:?}");
    });
}

#[test]
fn the_long_rows_of_real_models_are_sifted_to_one_tile() {
    for (columns, rows, k) in [(151_936, 1, 40), (131_072, 1, 2048), (65_536, 512, 2048)] {
        let sift = sift(columns, rows, k).unwrap();
        assert!((k..=8192).contains(&sift.likely_candidates.into()), "{sift:?}");
    }
}

#[test]
fn only_few_rows_are_shared_between_blocks() {
    assert_eq!(sift(131_072, 1, 2048).unwrap().slices, 32);
    assert_eq!(sift(131_072, 4096, 2048).unwrap().slices, 1);
}

#[test]
fn narrow_warps_use_the_largest_block_and_split_few_long_rows() {
    let method = |columns, rows, k| plan(&op(columns, rows, k), &ARC).unwrap().method;
    let Method::Sift(sift) = method(131_072, 1, 2048) else { panic!("not sifted") };
    assert_eq!((sift.block.threads, sift.slices), (ARC.max_threads, 16));
    assert!(matches!(method(131_072, 1, 1), Method::Sift(Sift { slices: 2.., .. })));
    assert!(matches!(method(131_072, 512, 2), Method::Scan(_)));
    assert!(matches!(method(1000, 1, 2), Method::Scan(_)));
    assert!(matches!(method(1000, 1, 3), Method::Select(_)));
    assert!(matches!(method(2, 65_536, 1), Method::Short(Short { lanes: 2, .. })));
}

#[test]
fn rows_that_would_mostly_pass_are_not_sifted() {
    assert_eq!(sift(131_072, 1, 100_000), None);
}

#[test]
fn refuses_what_the_kernels_would_get_wrong() {
    let refusal = |change: fn(&mut TopK)| {
        let mut op = op(64, 64, 8);
        change(&mut op);
        plan(&op, &Caps::H100).unwrap_err().to_string()
    };
    assert!(refusal(|op| op.input.format = Format::F16).contains("values in"));
    assert!(refusal(|op| op.output.format = Format::F32).contains("indices in"));
    assert!(refusal(|op| op.input.strides.swap(0, 1)).contains("not adjacent"));
    assert!(refusal(|op| op.input.address = 2).contains("misaligned"));
    assert!(refusal(|op| op.output.strides[1] = 64).contains("gaps"));
    assert!(refusal(|op| op.output.shape[1] = 63).contains("unlike rows"));
    assert!(refusal(|op| op.input.shape[0] = 7).contains("k beyond"));
    assert!(refusal(|op| op.input.shape[0] = 1 << 31).contains("too long"));
}

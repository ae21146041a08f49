//! AMD's defaults. None was timed by this project: each is either reported by llama.cpp's users or
//! reasoned from the hardware's limits.

use ggml_rs_core::{Architecture, Caps, Evidence, Format, MatrixUnit};

use super::{direct, few};
use crate::matmul::tensor_core::Instruction;
use crate::matmul::{Choice, Shape};

const GFX906: Architecture = Architecture::Hip(0x906);
const GFX1100: Architecture = Architecture::Hip(0x1100);

/// Choices from best to worst.
pub(super) fn choices(shape: &Shape, caps: &Caps) -> Vec<Choice> {
    let instruction = Instruction::of(caps.architecture);
    let tile_warps = reported_tile_warps(shape, caps).unwrap_or(256 / caps.warp_size);
    let matvec_warps = reported_matvec_warps(caps).unwrap_or(4);
    let few = few::suits(shape).then(|| Choice::Few(few::choose(&[*shape], caps)));
    let others = direct::choices(instruction, tile_warps, matvec_warps, shape, caps);
    few.into_iter().chain(others).collect()
}

/// Whether a choice's count of warps is a reported one.
pub(super) fn evidence(choice: Choice, shape: &Shape, caps: &Caps) -> Evidence {
    let is_reported = match choice {
        Choice::MatVec(choice) => reported_matvec_warps(caps) == Some(choice.warps),
        Choice::TensorCore(tile) => reported_tile_warps(shape, caps) == Some(tile.row_warps),
        _ => false,
    };
    if is_reported { Evidence::Reported } else { Evidence::Guessed }
}

/// Eight warps suit gfx1100. They took the integrated gfx1103 from 18 to 13 tokens a second, and
/// one warp restored it (llama.cpp pull request 21720, with its own kernel). Under
/// `HSA_OVERRIDE_GFX_VERSION` any RDNA 3 card may call itself gfx1100, so this goes by its size: a
/// 780M has 6 pairs of compute units, and the least true gfx1100 has 35.
fn reported_matvec_warps(caps: &Caps) -> Option<u32> {
    match (caps.architecture.spec().matrix, caps.sms) {
        (MatrixUnit::WmmaRdna3, ..=6) => Some(1),
        (_, 35..) if caps.architecture == GFX1100 => Some(8),
        _ => None,
    }
}

/// In llama.cpp's tiled kernel on gfx906, eight warps beat four by 19 to 32% for Q8_0. For Q4_K
/// they gained about 11% at 128 tokens, and lost 7% at 512 and 2048.
fn reported_tile_warps(shape: &Shape, caps: &Caps) -> Option<u32> {
    match (caps.architecture, shape.format, shape.batch()) {
        (GFX906, Format::Q8_0, 64..) | (GFX906, Format::Q4_K, 64..256) => Some(8),
        (GFX906, Format::Q4_K, 256..) => Some(4),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matmul::Matmul;
    use crate::matmul::tensor_core::TensorCore;
    use crate::matmul::{MatmulPlan, plan};
    use ggml_rs_core::{Standing, Tensor};

    fn planned(caps: &Caps, format: Format, [depth, rows, tokens]: [u64; 3]) -> MatmulPlan {
        let op = Matmul::new(
            Tensor::packed(format, [depth, rows, 1, 1], 0),
            Tensor::packed(Format::F32, [depth, tokens, 1, 1], 0),
            Tensor::packed(Format::F32, [rows, tokens, 1, 1], 0),
        );
        let plan = plan(&op, caps).unwrap();
        assert_eq!(plan.standing, Standing::Fallback, "nothing was measured against stock");
        plan
    }

    fn tile(plan: &MatmulPlan) -> TensorCore {
        let Choice::TensorCore(tile) = plan.choice else { panic!("{plan}") };
        tile
    }

    #[test]
    fn the_integrated_gfx1103_does_not_get_the_warps_of_gfx1100() {
        let warps = |caps| {
            let plan = planned(&caps, Format::Q4_K, [4096, 4096, 1]);
            let Choice::MatVec(choice) = plan.choice else { panic!("{plan}") };
            (choice.warps, plan.evidence)
        };
        let [discrete, integrated, larger] =
            [0x1100, 0x1103, 0x1151].map(|it| Caps::typical(Architecture::Hip(it)));
        let overridden = |caps: &Caps| Caps { architecture: GFX1100, ..caps.clone() };
        assert_eq!(warps(discrete), (8, Evidence::Reported));
        assert_eq!([overridden(&integrated), integrated].map(warps), [(1, Evidence::Reported); 2]);
        assert_eq!([overridden(&larger), larger].map(warps), [(4, Evidence::Guessed); 2]);
    }

    #[test]
    fn a_few_tokens_take_one_launch_that_fills_an_rdna_card() {
        for architecture in [0x1030, 0x1100, 0x1103, 0x1201].map(Architecture::Hip) {
            let caps = Caps::typical(architecture);
            for size in [2, 5, 16].into_iter().flat_map(|t| [[4096, 14336, t], [14336, 4096, t]]) {
                let plan = planned(&caps, Format::Q4_K, size);
                assert_eq!((&*plan.choice.name(), plan.evidence), ("few", Evidence::Guessed));
                let [(_, launch)] = plan.launches()[..] else { panic!("{plan}") };
                // Three waves for each SIMD, of which an SM has four.
                let warps = launch.blocks * launch.threads / caps.warp_size;
                assert!(warps >= 12 * caps.sms && 8 * launch.blocks >= 7 * caps.sms, "{plan}");
            }
            for tokens in [1, 17] {
                assert_ne!(planned(&caps, Format::Q4_K, [4096, 4096, tokens]).choice.name(), "few");
            }
        }
    }

    #[test]
    fn the_warps_of_gfx906_depend_on_format_and_batch() {
        let warps = |format, tokens| {
            let plan = planned(&Caps::typical(GFX906), format, [4096, 14336, tokens]);
            assert_eq!(tile(&plan).instruction, Instruction::Dot4);
            (tile(&plan).row_warps, plan.evidence)
        };
        let [eight, four] = [8, 4].map(|warps| (warps, Evidence::Reported));
        assert_eq!([128, 512, 2048].map(|tokens| warps(Format::Q8_0, tokens)), [eight; 3]);
        assert_eq!([128, 512, 2048].map(|tokens| warps(Format::Q4_K, tokens)), [eight, four, four]);
        assert_eq!(warps(Format::Q6_K, 512), (4, Evidence::Guessed));
    }

    #[test]
    fn the_tile_depends_on_tokens_and_never_spills() {
        let sound = Caps::typical(Architecture::Hip(0x1151));
        let widths = |caps: &Caps| {
            [17, 64, 192, 1024, 4096]
                .map(|tokens| tile(&planned(caps, Format::IQ4_XS, [17408, 5120, tokens])).tokens)
        };
        assert_eq!(widths(&sound), [16, 64, 64, 128, 128]);
        let widest_spills = Caps { spilling: &["rs_matmul_matrix_IQ4_XS_128"], ..sound };
        assert_eq!(widths(&widest_spills), [16, 64, 64, 64, 64]);

        let spilling =
            &["rs_matmul_matrix_Q5_K_16", "rs_matmul_matrix_Q5_K_64", "rs_matmul_matrix_Q5_K_128"];
        let plan = planned(&Caps { spilling, ..sound }, Format::Q5_K, [5120, 17408, 4096]);
        assert_eq!(plan.choice, Choice::Tiled);
    }
}

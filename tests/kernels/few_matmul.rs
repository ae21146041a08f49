//! What `matmul_few` has that the short, random matmuls of the other tests seldom reach.

use fastrand::Rng;
use ggml_rs_core::Format::{IQ4_XS, MXFP4, Q2_K, Q4_0, Q4_K, Q5_1, Q5_K, Q6_K, Q8_0};
use ggml_rs_ops::fused::grouped_matmul::Sharing;
use ggml_rs_ops::matmul::few::{self, Few};
use ggml_rs_ops::matmul::{Choice, plan_choice};
use ggml_rs_tests::Card;

use crate::gpu::Gpu;
use crate::grouped_matmul::Layer;
use crate::matmul::check;
use crate::matmul_cases::random_case;

fn has_kernel(card: Card) -> bool {
    match card {
        Card::Simulated(architecture) => few::is_built(Q4_K, architecture),
        Card::Real(vendor) => vendor == "hip",
    }
}

/// A real card may be one of AMD's that lack the kernel.
fn is_skipped() -> bool {
    let lacks_it = !few::is_built(Q4_K, Gpu::new().caps.architecture);
    if lacks_it {
        eprintln!("skipped: this card has no matmul_few");
    }
    lacks_it
}

fn long_rows_pass_through_windows_and_only_parts_change_a_bit() {
    if is_skipped() {
        return;
    }
    let mut rng = Rng::with_seed(1);
    // The second's rows end inside a span.
    let mixes = [
        (&[Q4_K, Q6_K, IQ4_XS, Q5_K][..], 3584, 16),
        (&[Q8_0, MXFP4, Q4_0], 5024, 11),
        (&[Q2_K, Q5_1], 3584, 15),
    ];
    for (formats, depth, tokens) in mixes {
        let mut layer = Layer::of_depth(&mut rng, formats, [depth, tokens, 1], true);
        let [narrow, wide] = [(16, 2), (5, 8)].map(|(tokens, row_warps)| {
            layer.check(&format!("few tokens={tokens} row_warps={row_warps} parts=3"))
        });
        let Sharing::Few(launches) = &narrow.0.sharing else { panic!("{}", narrow.0) };
        let [(_, launch)] = &launches[..] else { panic!("{}", narrow.0) };
        assert!(256 * u64::from(launch.window_chunks) < depth);
        assert!(narrow.1 == wide.1, "{formats:?}");
    }
}

fn an_expert_may_have_more_tokens_than_a_block() {
    if is_skipped() {
        return;
    }
    let mut rng = Rng::with_seed(2);
    for (format, batch, tokens) in [(MXFP4, 21, 16), (Q4_K, 11, 3), (Q6_K, 32, 9)] {
        let mut gpu = Gpu::new();
        let case = random_case(&mut gpu, &mut rng, format, batch, true);
        let choice = Few { tokens, row_warps: rng.u32(1..=3), parts: rng.u32(1..=2) };
        let plan = plan_choice(&case.op, &gpu.caps, Choice::Few(choice)).unwrap();
        check(&mut gpu, &case, &plan);
    }
}

crate::on_cards!(
    has_kernel =>
    long_rows_pass_through_windows_and_only_parts_change_a_bit,
    an_expert_may_have_more_tokens_than_a_block,
);

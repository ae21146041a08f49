use ggml_rs_core::{Caps, Evidence, Format};

use super::{GroupedMatmul, side_by_side, stationary};
use crate::matmul::tests::dense;
use crate::matmul::{Choice, MatmulPlan, plan, plan_choice};

#[test]
fn a_profile_that_names_matvec_still_shares_a_launch_but_a_rule_is_obeyed() {
    let launches = |evidence| {
        let op = dense(Format::Q4_K, 4096, 4096, 1);
        let choice: Choice = "matvec tokens=1 warps=8 team=32 stages=4".parse().unwrap();
        let alone = MatmulPlan { evidence, ..plan_choice(&op, &Caps::H100, choice).unwrap() };
        stationary::plan(&vec![op; 3], &vec![alone; 3], &Caps::H100).map(|it| it.len()).ok()
    };
    assert_eq!([Evidence::Tuned, Evidence::Forced].map(launches), [Some(1), None]);
}

#[test]
fn a_large_matmul_of_32_tokens_leaves_wgmma_to_share_a_launch_unless_it_is_forced() {
    let ops = [14336, 1024].map(|rows| dense(Format::Q4_K, 4096, rows, 32));
    let launches = |evidence| {
        let plans = ops.iter().map(|op| MatmulPlan { evidence, ..plan(op, &Caps::H100).unwrap() });
        let shared = super::plan(&GroupedMatmul::of(ops.to_vec()), plans.collect(), &Caps::H100);
        shared.map(|it| Vec::from_iter(it.launches().iter().map(|it| it.0.function))).ok()
    };
    assert_eq!(
        [Evidence::Measured, Evidence::Forced].map(launches),
        [Some(vec!["matmul_skinny", "sum_slices"]), None]
    );
}

#[test]
fn matmuls_side_by_side_fit_the_card_together() {
    let ops = [(Format::Q4_K, 4096), (Format::Q4_K, 512), (Format::Q6_K, 512)]
        .map(|(format, rows)| dense(format, 2048, rows, 512));
    let blocks = |caps: &Caps, evidence| {
        let plans = ops.each_ref().map(|op| MatmulPlan { evidence, ..plan(op, caps).unwrap() });
        let methods = side_by_side::plan(&ops, &plans, caps)?;
        Some(methods.iter().map(|it| it.passes().next().unwrap().multiply.blocks).sum::<u32>())
    };
    assert!(blocks(&Caps::H100, Evidence::Measured).unwrap() <= Caps::H100.sms);
    assert_eq!(blocks(&Caps::H100, Evidence::Tuned), None);
    assert_eq!(blocks(&Caps { is_pdl_off: true, ..Caps::H100 }, Evidence::Measured), None);
}

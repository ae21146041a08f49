use ggml_rs_core::{Caps, Evidence, Format};

use super::{matvec, side_by_side};
use crate::matmul::tests::dense;
use crate::matmul::{MatmulPlan, plan};

#[test]
fn sharing_a_launch_shortens_only_the_default_rings() {
    let stages = |count, evidence| {
        let op = dense(Format::Q4_K, 4096, 4096, 1);
        let alone = MatmulPlan { evidence, ..plan(&op, &Caps::H100).unwrap() };
        let launches = matvec::plan(&vec![op; count], &vec![alone; count], &Caps::H100).unwrap();
        launches[0].parts.iter().map(|part| part.launch.stages).collect::<Vec<_>>()
    };
    assert_eq!(stages(1, Evidence::Measured), [4]);
    assert_eq!(stages(3, Evidence::Measured), [2; 3]);
    assert_eq!(stages(3, Evidence::Tuned), [4; 3]);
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

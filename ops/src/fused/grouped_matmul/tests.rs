use ggml_rs_core::{Caps, Evidence, Format};

use super::matvec;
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

use ggml_rs_core::{Format, Refusal, Standing, Tensor};

use crate::common::Activation;
use crate::common::items::ItemPlan;
use crate::common::testing::{matrix, planned};
use crate::elementwise::{Arange, Glu};

fn glu(gate: Tensor) -> Result<ItemPlan, Refusal> {
    let packed = Tensor::packed(gate.format, gate.shape, 0);
    super::plan::glu(&Glu { gate, up: packed, output: packed, activation: Activation::SwiGlu })
}

#[test]
fn a_gated_unit_uses_vectors_only_on_whole_aligned_ones() {
    let gate = matrix(Format::F16, 64, 3);
    let plan = glu(gate).unwrap();
    assert_eq!((plan.width, plan.standing), (8, Standing::Preferred));
    for gate in [
        matrix(Format::F16, 60, 3),
        Tensor { address: 8, ..gate },
        Tensor { strides: [2, 136, 408, 408], ..gate },
        Tensor { strides: [4, 256, 768, 768], ..gate },
    ] {
        assert_eq!(glu(gate).unwrap().width, 1, "{gate:?}");
    }
}

#[test]
fn misaligned_and_oversized_operands_are_refused() {
    assert!(glu(Tensor { address: 2, ..matrix(Format::F32, 64, 3) }).is_err());
    assert!(glu(matrix(Format::F32, 1 << 16, 1 << 16)).is_ok());
    assert!(glu(matrix(Format::F32, 1 << 16, 1 << 17)).is_err());
}

#[test]
fn a_range_is_one_row() {
    let range =
        |rows| planned(Arange { output: matrix(Format::F32, 300, rows), start: 0.0, step: 1.0 });
    assert_eq!(range(1).unwrap().launches[0].1.blocks, 2);
    assert!(range(2).is_err());
}

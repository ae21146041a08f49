use super::*;
use crate::{Activation, AddRows, Convert, Format, GetRows, Glu, Repeat, Rope, SetRows};

fn matrix(format: Format, columns: u64, rows: u64) -> Tensor {
    Tensor::packed(format, [columns, rows, 1, 1], 0)
}

fn planned(op: Op) -> Result<RowsPlan, Refusal> {
    plan(&op, &Caps::H100).inspect(|plan| assert!(kernels().contains(&plan.kernel), "{plan}"))
}

fn glu(gate: Tensor) -> Result<RowsPlan, Refusal> {
    let packed = Tensor::packed(gate.format, gate.shape, 0);
    planned(Op::Glu(Glu { gate, up: packed, output: packed, activation: Activation::SwiGlu }))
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
fn every_cache_format_can_be_written_read_and_shifted() {
    let scalars = [Format::F32, Format::F16, Format::BF16, Format::F8_E4M3];
    for format in scalars.into_iter().chain(CACHE_BLOCK_FORMATS) {
        let cache = matrix(format, 160, 8);
        let (rows, indices) = (matrix(Format::F32, 160, 2), matrix(Format::I64, 2, 1));
        // A head of 80 is not a whole number of blocks.
        let heads = Tensor::packed(Format::F32, [80, 2, 8, 1], 0);
        for op in [
            Op::SetRows(SetRows { rows, indices, output: cache }),
            Op::GetRows(GetRows { table: cache, indices, output: rows }),
            Op::Convert(Convert { input: cache, output: heads }),
            Op::Convert(Convert { input: heads, output: cache }),
        ] {
            assert_eq!(planned(op).map(|plan| plan.standing), Ok(Standing::Fallback), "{format}");
        }
    }
}

#[test]
fn a_refusal_names_the_operand_whose_format_is_not_handled() {
    let convert = |from, to| {
        planned(Op::Convert(Convert { input: matrix(from, 256, 1), output: matrix(to, 256, 1) }))
    };
    assert_eq!(convert(Format::F32, Format::Q4_K), Err(Refusal::Format("output", Format::Q4_K)));
    assert_eq!(convert(Format::I16, Format::F32), Err(Refusal::Format("input", Format::I16)));
    assert!(Format::ALL.iter().all(|&format| convert(format, format).is_ok()));
}

#[test]
fn added_rows_need_an_index_for_each_row_of_the_left_side() {
    let left = Tensor::packed(Format::F32, [40, 2, 3, 1], 0);
    let standing = |table, indices| {
        planned(Op::AddRows(AddRows { left, table, indices, output: left })).map(|p| p.standing)
    };
    let (table, indices) = (matrix(Format::F32, 40, 8), matrix(Format::I32, 2, 3));
    assert_eq!(standing(table, indices), Ok(Standing::Preferred));
    assert!(standing(matrix(Format::F32, 20, 8), indices).is_err());
    assert!(standing(table, matrix(Format::I32, 3, 2)).is_err());
    assert!(standing(table, matrix(Format::F32, 2, 3)).is_err());
}

#[test]
fn a_repeat_uses_vectors_only_if_its_input_has_whole_ones() {
    let width = |columns| {
        let (input, output) = (matrix(Format::F32, columns, 1), matrix(Format::F32, 24, 5));
        planned(Op::Repeat(Repeat { input, output })).map(|plan| plan.width).ok()
    };
    assert_eq!([8, 6, 5].map(width), [Some(4), Some(1), None]);
}

#[test]
fn rope_refuses_sections_and_dimensions_past_the_row() {
    let rope = |dimensions, mode| {
        let mut parameters = [0; 16];
        parameters[1..3].copy_from_slice(&[dimensions, mode]);
        let (input, positions) = (matrix(Format::F16, 64, 2), matrix(Format::I32, 1, 1));
        let op = Rope { input, positions, frequency_factors: None, output: input, parameters };
        planned(Op::Rope(op)).is_ok()
    };
    assert!(rope(64, 0) && rope(32, 2));
    assert!(!rope(64, 8) && !rope(66, 0) && !rope(31, 0) && !rope(-2, 0));
}

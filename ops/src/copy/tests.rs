use ggml_rs_core::{Format, Refusal, Standing, Tensor};

use crate::common::testing::{matrix, planned};
use crate::copy::{AddRows, CACHE_BLOCK_FORMATS, Convert, GetRows, Repeat, SetRows};

#[test]
fn every_cache_format_can_be_written_read_and_shifted() {
    let scalars = [Format::F32, Format::F16, Format::BF16, Format::F8_E4M3];
    for format in scalars.into_iter().chain(CACHE_BLOCK_FORMATS) {
        let cache = matrix(format, 160, 8);
        let (rows, indices) = (matrix(Format::F32, 160, 2), matrix(Format::I64, 2, 1));
        // A head of 80 is not a whole number of blocks.
        let heads = Tensor::packed(Format::F32, [80, 2, 8, 1], 0);
        for plan in [
            planned(SetRows { rows, indices, output: cache }),
            planned(GetRows { table: cache, indices, output: rows }),
            planned(Convert { input: cache, output: heads }),
            planned(Convert { input: heads, output: cache }),
        ] {
            assert_eq!(plan.map(drop), Ok(()), "{format}");
        }
    }
}

#[test]
fn a_refusal_names_the_operand_whose_format_is_not_handled() {
    let convert = |from, to| {
        planned(Convert { input: matrix(from, 256, 1), output: matrix(to, 256, 1) }).map(drop)
    };
    assert_eq!(convert(Format::F32, Format::Q4_K), Err(Refusal::Format("output", Format::Q4_K)));
    assert_eq!(convert(Format::I16, Format::F32), Err(Refusal::Format("input", Format::I16)));
    assert!(Format::ALL.iter().all(|&format| convert(format, format).is_ok()));
}

#[test]
fn added_rows_need_an_index_for_each_row_of_the_left_side() {
    let left = Tensor::packed(Format::F32, [40, 2, 3, 1], 0);
    let standing = |table, indices| {
        planned(AddRows { left, table, indices, output: left }).map(|p| p.standing)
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
        super::plan::repeat(&Repeat { input, output }).map(|plan| plan.width).ok()
    };
    assert_eq!([8, 6, 5].map(width), [Some(4), Some(1), None]);
}

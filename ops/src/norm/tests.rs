use ggml_rs_core::{Caps, Format, Standing, Tensor};

use crate::Op;
use crate::common::testing::{assert_fits, matrix, planned, sizes};
use crate::norm::{Norm, NormKind};

fn norm(input: Tensor) -> Norm {
    let kind = NormKind::Rms;
    Norm { kind, epsilon: 0.0, input, weight: None, addend: None, factor: None, output: input }
}

#[test]
fn stock_keeps_only_large_ops_without_vectors_and_very_long_rows() {
    let standing =
        |columns, rows| planned(norm(matrix(Format::F32, columns, rows))).unwrap().standing;
    assert_eq!([standing(4096, 4096), standing(2047, 4)], [Standing::Preferred; 2]);
    assert_eq!([standing(2047, 4096), standing(1 << 17, 1)], [Standing::Fallback; 2]);
    let elsewhere = norm(matrix(Format::F32, 4096, 1)).plan(&Caps::T4);
    assert_eq!(elsewhere.unwrap().standing, Standing::Fallback);
}

#[test]
fn teams_fit_every_card_at_every_size() {
    sizes().for_each(|(columns, rows)| assert_fits(&norm(matrix(Format::F32, columns, rows))));
}

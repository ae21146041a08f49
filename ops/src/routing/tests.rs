use ggml_rs_core::Format;

use crate::common::testing::{assert_fits, matrix, sizes};
use crate::routing::Sort;

#[test]
fn a_sort_fits_every_card_at_every_size() {
    for (columns, rows) in sizes() {
        let [input, output] =
            [Format::F32, Format::I32].map(|format| matrix(format, columns, rows));
        assert_fits(&Sort { input, output, ascends: true });
    }
}

use ggml_rs_core::Format;

use crate::common::testing::{matrix, planned};
use crate::rope::{Rope, Rotation};

#[test]
fn rope_refuses_what_does_not_fit_a_row_or_its_positions() {
    let rope = |dimensions, mode, sections: [i32; 4], positions| {
        let mut parameters = [0; 16];
        parameters[1..3].copy_from_slice(&[dimensions, mode]);
        parameters[11..15].copy_from_slice(&sections);
        let (input, positions) = (matrix(Format::F16, 64, 2), matrix(Format::I32, positions, 1));
        let rotation =
            Rotation { positions, frequency_factors: None, parameters, is_inverse: false };
        planned(Rope { input, rotation, output: input }).is_ok()
    };
    let plain = |dimensions, mode| rope(dimensions, mode, [0; 4], 1);
    assert!(plain(64, 0) && plain(32, 2));
    assert!(!plain(64, 4) && !plain(66, 0) && !plain(31, 0) && !plain(-2, 0));
    assert!(rope(64, 8, [8, 8, 8, 0], 4) && rope(32, 24, [16, 16, 0, 0], 4));
    assert!(!rope(64, 8, [8, 8, 8, 0], 1) && !rope(64, 8, [0; 4], 4) && !rope(64, 8, [-1; 4], 4));
    assert!(!rope(64, 24, [16, 16, 0, 0], 4) && !rope(32, 24, [0, 16, 16, 0], 4));
}

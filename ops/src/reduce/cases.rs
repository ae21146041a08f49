//! Sums over rows of one segment and of many.

use ggml_rs_core::Format::F32;

use crate::case::{Call, Case, SINGLE};

pub(crate) fn all() -> Vec<Case> {
    let case = |shape: [u64; 4]| {
        Case::new(format!("{shape:?}"), move |scene| {
            let wide = scene.uniform([shape[0] + 1, shape[1], shape[2], shape[3]], 0.0..1.0);
            let input = scene.slice(wide, [1, 0, 0, 0], shape);
            let running =
                scene.compute_rows(Call::new("CUMSUM", &[input]), F32, shape, move |m, at| {
                    let add = |sum: &mut f64, value| Some(*sum + value).inspect(|new| *sum = *new);
                    m.row(input, at).into_iter().scan(0.0, add).collect()
                });
            let sum = scene
                .compute(Call::new("SUM", &[input]), [1; 4], move |m, _| m.all(input).iter().sum());
            scene.expect(running, SINGLE);
            scene.expect(sum, SINGLE);
        })
    };
    [[1; 4], [7, 5, 3, 2], [1025, 3, 1, 1], [8193, 2, 1, 1], [151_936, 1, 1, 1]].map(case).into()
}

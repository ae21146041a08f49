//! Images made larger and smaller.

use super::args::Filter;
use super::{ALIGN_CORNERS, ANTIALIAS};
use crate::case::{Call, Case, SINGLE, positions};

const FROM: [u64; 4] = [9, 12, 2, 1];

pub(crate) fn all() -> Vec<Case> {
    let modes = [
        (Filter::Nearest, 0),
        (Filter::Linear, 1),
        (Filter::Linear, 1 | ALIGN_CORNERS),
        (Filter::Tent, 1 | ANTIALIAS),
        (Filter::Cubic, 2),
        (Filter::Cubic, 2 | ALIGN_CORNERS),
    ];
    let case = |(filter, mode): (Filter, i32)| {
        Case::new(format!("{filter:?}, mode {mode:#x}"), move |scene| {
            let (input, to) = (scene.uniform(FROM, 1.0..2.0), [36, 5, 4, 1]);
            let call = Call::new("UPSCALE", &[input]).integers([mode as u64]);
            let output = scene.compute(call, to, move |m, at| {
                let [x, y] = [0, 1]
                    .map(|d| weights(filter, mode & ALIGN_CORNERS != 0, FROM[d], to[d], at[d]));
                let term = |[i, j, ..]: [u64; 4]| {
                    x[i as usize] * y[j as usize] * m.get(input, [i, j, at[2] / 2, 0])
                };
                positions([FROM[0], FROM[1], 1, 1]).map(term).sum()
            });
            scene.expect(output, SINGLE);
        })
    };
    modes.map(case).into()
}

/// That of each of the input's pixels, in pixel `index` of the output.
fn weights(filter: Filter, aligns_corners: bool, from: u64, to: u64, index: u64) -> Vec<f64> {
    let [from_length, to_length, at] = [from, to, index].map(|it| it as f64);
    let step = if aligns_corners {
        (from_length - 1.0) / (to_length - 1.0)
    } else {
        from_length / to_length
    };
    let place = if aligns_corners { at * step } else { (at + 0.5) * step - 0.5 };
    let mut weights = vec![0.0; from as usize];
    for tap in -2..from as i64 + 2 {
        let (x, pixel) = ((tap as f64 - place).abs(), tap.clamp(0, from as i64 - 1));
        weights[pixel as usize] += match filter {
            Filter::Nearest => f64::from(tap == (index * from / to) as i64),
            Filter::Linear => (1.0 - x).max(0.0),
            Filter::Tent => f64::from(tap == pixel) * (1.0 - x / step.max(1.0)).max(0.0),
            Filter::Cubic if x <= 1.0 => 1.25 * x.powi(3) - 2.25 * x * x + 1.0,
            Filter::Cubic => -0.75 * (x.min(2.0) - 1.0) * (x.min(2.0) - 2.0).powi(2),
        };
    }
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

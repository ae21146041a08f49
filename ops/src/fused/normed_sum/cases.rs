//! The end of a layer of experts, and the start of the next.

use crate::case::{Case, SINGLE};
use crate::norm::cases::rms_norm;
use crate::routing::cases::weighted_sum;

pub(crate) fn all() -> Vec<Case> {
    let case = |tokens| {
        Case::new(format!("{tokens} tokens"), move |scene| {
            let weights = scene.uniform([1, 4, tokens, 1], 0.0..0.5);
            let sum = weighted_sum(scene, weights);
            let normed = rms_norm(scene, sum);
            scene.expect(sum, SINGLE);
            scene.expect(normed, SINGLE);
        })
    };
    [1, 5].map(case).into()
}

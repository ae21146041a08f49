//! Rotary position embedding in its two common pairings.

use ggml_rs_core::Format::I32;

use crate::case::{Call, Case, Scene, Value};

/// An angle of 1000 has an error of about this in F32.
pub(crate) const TURNED: f64 = 3e-4;

pub(crate) fn all() -> Vec<Case> {
    let case = |(size, turned, pairs_halves)| {
        Case::new(format!("{turned} of {size}, pairing halves: {pairs_halves}"), move |scene| {
            let heads = scene.random([size, 3, 5, 1]);
            let result = rope(scene, heads, turned, pairs_halves);
            scene.expect(result, TURNED);
        })
    };
    [(128, 128, false), (128, 128, true), (80, 20, true), (38, 38, false)].map(case).into()
}

/// Turns the first `turned` elements of each head.
pub(crate) fn rope(scene: &mut Scene<'_>, heads: Value, turned: u64, pairs_halves: bool) -> Value {
    let places = scene.given(I32, [heads.shape()[2], 1, 1, 1], |_, rng| rng.u32(..1000).into());
    let call = Call::new("ROPE", &[heads, places]).integers([
        0,
        turned,
        2 * u64::from(pairs_halves),
        0,
        4096,
    ]);
    let call = call.floats([10_000.0, 1.0, 0.0, 1.0, 32.0, 1.0]);
    scene.compute(call, heads.shape(), move |m, at @ [i, head, token, _]| {
        if i >= turned {
            return m.get(heads, at);
        }
        let half = turned / 2;
        let (pair, members) = match pairs_halves {
            true => (i % half, [i % half, i % half + half]),
            false => (i / 2, [i & !1, i | 1]),
        };
        let angle = m.get(places, [token, 0, 0, 0]) * 1e4_f64.powf(-(pair as f64) / half as f64);
        let [x, y] = members.map(|member| m.get(heads, [member, head, token, 0]));
        if i == members[0] {
            x * angle.cos() - y * angle.sin()
        } else {
            x * angle.sin() + y * angle.cos()
        }
    })
}

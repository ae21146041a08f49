//! Triangles, diagonals and their solution.

use ggml_rs_core::Format::F32;

use crate::case::{Call, Case, EXACT, SINGLE, Scene, positions};

pub(crate) fn all() -> Vec<Case> {
    vec![
        Case::new("triangles", triangles),
        Case::new("a diagonal", |scene| {
            let input = scene.random([9, 1, 3, 2]);
            let diagonal =
                scene.compute(Call::new("DIAG", &[input]), [9, 9, 3, 2], move |m, at| {
                    if at[0] == at[1] { m.repeated(input, at) } else { 0.0 }
                });
            scene.expect(diagonal, EXACT);
        }),
        Case::new("a solution", solution),
    ]
}

fn triangles(scene: &mut Scene<'_>) {
    let input = scene.random([11, 11, 3, 2]);
    for (kind, keeps) in (0..).zip([u64::ge, u64::gt, u64::le, u64::lt]) {
        let call = Call::new("TRI", &[input]).integers([kind]);
        let triangle = scene.compute(call, input.shape(), move |m, at| {
            if keeps(&at[0], &at[1]) { m.get(input, at) } else { 0.0 }
        });
        scene.expect(triangle, EXACT);
    }
}

fn solution(scene: &mut Scene<'_>) {
    let matrix =
        scene.given(F32, [64, 64, 2, 2], |[column, row, ..], rng| match column.cmp(&row) {
            std::cmp::Ordering::Less => 0.2 * rng.f64() - 0.1,
            std::cmp::Ordering::Equal => 1.0 + rng.f64(),
            std::cmp::Ordering::Greater => f64::INFINITY,
        });
    let right = scene.random([70, 64, 2, 2]);
    let call = Call::new("SOLVE_TRI", &[matrix, right]);
    let solution = scene.compute_whole(call, F32, right.shape(), move |m, x| {
        for at @ [column, row, i2, i3] in positions(x.shape()) {
            let factors = m.row(matrix, at);
            let known: f64 =
                (0..row).map(|i| factors[i as usize] * m.get(x, [column, i, i2, i3])).sum();
            m.set(x, at, (m.get(right, at) - known) / factors[row as usize]);
        }
    });
    scene.expect(solution, SINGLE);
}

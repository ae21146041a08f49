//! Ops that move elements. Other families' cases are built on these too.

use ggml_rs_core::Format::{BF16, F16, F32, I32, I64, Q4_K, Q8_0};

use crate::case::{BYTE, Call, Case, EXACT, HALF, Memory, SINGLE, Scene, Value, positions};
use crate::matmul::cases::mul_mat;

pub(crate) fn all() -> Vec<Case> {
    vec![
        Case::new("conversions", conversions),
        Case::new("rows", rows),
        Case::new("borders", borders),
        Case::new("pieces", pieces),
        Case::new("moved rows", moved_rows),
        Case::new("a matmul's rows by token", rows_by_token),
    ]
}

pub(crate) fn copy(scene: &mut Scene<'_>, source: Value, destination: Value) -> Value {
    scene.overwrite(Call::new("CPY", &[source, destination]), destination, move |m, output| {
        let cast = |value: f64| if output.tensor.format == I32 { value.trunc() } else { value };
        m.fill(output, m.all(source).into_iter().map(cast).collect());
    })
}

/// CONT, into any shape.
pub(crate) fn packed(scene: &mut Scene<'_>, source: Value, shape: [u64; 4]) -> Value {
    let call = Call::new("CONT", &[source]);
    scene.compute_whole(call, F32, shape, move |m, output| m.fill(output, m.all(source)))
}

/// CONCAT, along the rows.
pub(crate) fn joined(scene: &mut Scene<'_>, first: Value, second: Value) -> Value {
    let ([length, i1, i2, i3], call) = (first.shape(), Call::new("CONCAT", &[first, second]));
    scene.compute_rows(call, F32, [length + second.shape()[0], i1, i2, i3], move |m, at| {
        [m.row(first, at), m.row(second, at)].concat()
    })
}

pub(crate) fn repeat(scene: &mut Scene<'_>, source: Value, shape: [u64; 4]) -> Value {
    scene.compute(Call::new("REPEAT", &[source]), shape, move |m, at| m.repeated(source, at))
}

pub(crate) fn get_rows(scene: &mut Scene<'_>, table: Value, indices: Value) -> Value {
    let [count, i2, i3, _] = indices.shape();
    let shape = [table.shape()[0], count, i2, i3];
    scene.compute_rows(
        Call::new("GET_ROWS", &[table, indices]),
        F32,
        shape,
        move |m, [_, i, p, q]| m.row(table, [0, m.get(indices, [i, p, q, 0]) as u64, p, q]),
    )
}

pub(crate) fn set_rows(scene: &mut Scene<'_>, table: Value, rows: Value, indices: Value) -> Value {
    scene.overwrite(Call::new("SET_ROWS", &[rows, indices, table]), table, move |m, table| {
        for at @ [column, i, p, q] in positions(rows.shape()) {
            m.set(table, [column, m.repeated(indices, [i, p, q, 0]) as u64, p, q], m.get(rows, at));
        }
    })
}

fn conversions(scene: &mut Scene<'_>) {
    let stored = scene.uniform([5, 64, 3, 1], -100.0..100.0);
    let source = scene.transpose(stored);
    for (format, tolerance) in [(F32, EXACT), (F16, HALF), (BF16, BYTE), (I32, EXACT)] {
        let destination = scene.given(format, [32, 30, 1, 1], |_, _| 0.0);
        let converted = copy(scene, source, destination);
        let back = scene.random(source.shape());
        let back = copy(scene, converted, back);
        scene.expect(converted, tolerance);
        scene.expect(back, tolerance);
    }
}

fn rows(scene: &mut Scene<'_>) {
    let picks = scene.given(I32, [7, 1, 1, 1], |_, rng| rng.u32(..9).into());
    let places = scene.given(I64, [7, 1, 1, 1], |[i, ..], _| (i * 5 % 11) as f64);
    for (from, to, tolerance) in [(F16, F32, EXACT), (Q4_K, F16, HALF), (F32, Q8_0, BYTE)] {
        let (table, cache) =
            (scene.weights(from, [256, 9, 1, 1]), scene.encoded(to, [256, 11, 1, 1]));
        let rows = get_rows(scene, table, picks);
        let cache = set_rows(scene, cache, rows, places);
        scene.expect(rows, SINGLE);
        scene.expect(cache, tolerance);
    }
}

fn moved_rows(scene: &mut Scene<'_>) {
    let picks = scene.given(I32, [7, 1, 1, 1], |_, rng| rng.u32(..9).into());
    let places = scene.given(I64, [7, 1, 1, 1], |[i, ..], _| (i * 5 % 11) as f64);
    for (to, tolerance) in [(F32, EXACT), (F16, HALF)] {
        let (table, cache) = (scene.random([72, 9, 1, 1]), scene.encoded(to, [72, 11, 1, 1]));
        let rows = get_rows(scene, table, picks);
        let cache = set_rows(scene, cache, rows, places);
        scene.expect(cache, tolerance);
    }
}

/// As after latent attention, where each head has a matrix.
fn rows_by_token(scene: &mut Scene<'_>) {
    let weights = scene.weights(Q8_0, [256, 40, 3, 1]);
    for tokens in [1, 4, 37] {
        let input = scene.random([256, tokens, 3, 1]);
        let by_head = mul_mat(scene, weights, input, None);
        let by_token = scene.permute(by_head, [0, 2, 1, 3]);
        let result = packed(scene, by_token, [120, tokens, 1, 1]);
        scene.expect(result, BYTE);
    }
}

fn borders(scene: &mut Scene<'_>) {
    let input = scene.random([7, 5, 3, 2]);
    let shifted = move |at: [u64; 4], by: [i64; 4]| [0, 1, 2, 3].map(|d| at[d] as i64 - by[d]);
    let call = Call::new("PAD", &[input]).integers([2, 1, 0, 3, 1, 0, 0, 0, 0]);
    let padded = scene.compute(call, [10, 8, 4, 2], move |m, at| {
        let from = shifted(at, [2, 0, 1, 0]).map(i64::cast_unsigned);
        if (0..4).all(|d| from[d] < input.shape()[d]) { m.get(input, from) } else { 0.0 }
    });
    let shifts = [3, -2, 0, 1];
    let call = Call::new("ROLL", &[input]).integers(shifts.map(i64::cast_unsigned));
    let rolled = scene.compute(call, input.shape(), move |m, at| {
        // A multiple of every length.
        m.repeated(input, shifted(at, shifts).map(|index| (index + 210).cast_unsigned()))
    });
    let call = Call::new("PAD_REFLECT_1D", &[input]).integers([3, 6]);
    let mirrored = scene.compute(call, [16, 5, 3, 2], move |m, [x, i1, i2, i3]| {
        m.get(input, [6 - x.abs_diff(3).abs_diff(6), i1, i2, i3])
    });
    let joined = joined(scene, input, mirrored);
    let repeated = repeat(scene, input, [14, 5, 6, 2]);
    [padded, rolled, joined, repeated].into_iter().for_each(|result| scene.expect(result, EXACT));
}

fn pieces(scene: &mut Scene<'_>) {
    for (op, is_in_place) in [("SET", false), ("SET", true), ("ACC", false), ("ACC", true)] {
        let (base, piece) = (scene.random([12, 6, 3, 1]), scene.random([5, 4, 2, 1]));
        let [_, row, plane, all] = base.tensor.strides;
        let call = Call::new(op, &[base, piece]).integers([
            row,
            plane,
            all,
            plane + row + 4,
            is_in_place.into(),
        ]);
        let reference = move |m: &mut Memory, output| {
            m.fill(output, m.all(base));
            for at in positions(piece.shape()) {
                let place = [at[0] + 1, at[1] + 1, at[2] + 1, 0];
                m.set(
                    output,
                    place,
                    m.get(piece, at) + f64::from(op == "ACC") * m.get(output, place),
                );
            }
        };
        let result = match is_in_place {
            true => scene.overwrite(call, base, reference),
            false => scene.compute_whole(call, F32, base.shape(), reference),
        };
        scene.expect(result, SINGLE);
    }
}

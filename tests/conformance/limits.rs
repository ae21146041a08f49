//! Huge, empty and misaligned tensors give right results or a refusal, as docs/ops.md states.

use anyhow::{Context as _, Result, ensure};
use ggml_rs_client::{Backend, Context, Format, Tensor, Usage};

use crate::harness::constant::{self, expect_all};
use crate::harness::{Scene, Suite};

pub fn register(suite: &mut Suite) {
    suite.on_device("each_stated_limit_is_the_real_one", stated_limits);
    suite.on_device("rows_lie_past_element_2_31", far_rows);
    suite.on_device("empty_tensors", empty_tensors).on_every_host();
    suite.on_device("views_at_every_byte_offset", every_offset).on_every_card();
}

/// Nothing is allocated here. Each op is supported at the limit, and refused one step beyond it.
fn stated_limits(backend: &Backend) -> Result<()> {
    const MOST: usize = (1 << 31) - 1;
    let context = Context::new(backend.device().host());
    let floats = |shape: &[usize]| context.tensor(Format::F32, shape);
    let matmul = |depth, rows, tokens| {
        context.tensor(Format::Q8_0, &[depth, rows]).mul_mat(floats(&[depth, tokens]))
    };
    let check = |what, at: Tensor, beyond: Tensor| {
        ensure!(backend.device().supports(at), "{what}: refused at the limit");
        ensure!(!backend.device().supports(beyond), "{what}: accepted beyond the limit");
        Ok(())
    };
    let sum = |length| floats(&[length]).plus(floats(&[length]));
    check("depth", matmul((1 << 29) - 32, 1, 1), matmul(1 << 29, 1, 1))?;
    check("rows", matmul(32, MOST, 1), matmul(32, MOST + 1, 1))?;
    check("tokens", matmul(32, 1, MOST), matmul(32, 1, MOST + 1))?;
    check("TOP_K's row", floats(&[MOST]).top_k(1), floats(&[MOST + 1]).top_k(1))?;
    check("a small op", sum(MOST), sum(MOST + 2))?;
    ensure!(backend.device().supports(floats(&[2, 1 << 40]).top_k(1)), "TOP_K's rows are limited");
    Ok(())
}

/// Two rows of a 2.3 GB table, the first and the last, which starts beyond element and byte 2^31.
fn far_rows(backend: &Backend) -> Result<()> {
    let (depth, rows) = (256, (1 << 23) + 2);
    let context = Context::new(backend.device().host());
    let table = context.tensor(Format::Q8_0, &[depth, rows]);
    let (input, indices) =
        (context.tensor(Format::F32, &[depth, 20]), context.tensor(Format::I32, &[2]));
    let last = table.bytes() / rows * (rows - 1);
    let ends = table.view(&[depth, 2], last, 0);
    let one_token = input.view(&[depth, 1], 4 * depth, 0);
    let outputs = [table.get_rows(indices), ends.mul_mat(one_token), ends.mul_mat(input)];
    context.allocate(backend.device().buffer_type(), Usage::Any)?;

    for (offset, value) in [(0, 1.0), (last, 2.0)] {
        table.set_at(
            offset,
            &constant::encode(backend.device().host(), Format::Q8_0, value, depth)?,
        );
    }
    constant::fill(input, 1.0);
    indices.set(&[rows as i32 - 1, 0]);
    backend.compute(&context.graph(&outputs))?;
    ensure!(outputs[0].get::<f32>() == [[2.0; 256], [1.0; 256]].concat(), "GET_ROWS is wrong");
    outputs[1..]
        .iter()
        .try_for_each(|it| constant::expect_rows(&it.get(), 2, |row| [256.0, 512.0][row]))
}

/// llama.cpp makes these when a batch wants no logits.
fn empty_tensors(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[32, 8], 1.0)?;
        let (no_tokens, no_rows) = (scene.input(&[32, 0])?, constant::indices(scene, &[0], &[])?);
        let matmul = scene.place(weights.mul_mat(no_tokens))?;
        let no_weights = scene.weights(Format::Q8_0, &[32, 0])?;
        for output in [
            matmul.swiglu(matmul),
            no_weights.mul_mat(constant::input(scene, &[32, 2], 1.0)?),
            no_tokens.top_k(3),
            no_tokens.plus(no_tokens),
            weights.get_rows(no_rows),
        ] {
            ensure!(scene.evaluate(output)?.is_empty());
        }
        // A sum of no terms is zero.
        for tokens in [1, 20] {
            let input = constant::input(scene, &[32, tokens], 1.0)?;
            let rows = input.view(&[0, tokens], 128, 0).attach_view()?;
            let no_depth = rows.mul_mat(rows);
            if backend.device().supports(no_depth) {
                expect_all(&scene.evaluate(no_depth)?, 0.0)?;
            }
        }
        Ok(())
    })
}

/// A view is computed if it starts where an element could, and is refused otherwise.
fn every_offset(backend: &Backend) -> Result<()> {
    const DEPTH: usize = 64;
    let check = |offset: usize| {
        Scene::with(backend, |scene| {
            let shifted = |format: Format, rows: usize, bytes: &[u8]| {
                let whole = scene.place(scene.context.tensor(format, &[DEPTH, rows + 1]))?;
                whole.set_at(offset, bytes);
                whole.view(&[DEPTH, rows], bytes.len() / rows, offset).attach_view()
            };
            let expect = |output: Tensor<'_>, alignment: usize| {
                let is_supported = backend.device().supports(output);
                ensure!(
                    is_supported == offset.is_multiple_of(alignment),
                    "support: {is_supported}"
                );
                Ok(is_supported)
            };
            for tokens in [1, 20] {
                let blocks = constant::encode(scene.host(), Format::Q8_0, 1.0, DEPTH * 5)?;
                let ones = vec![1.0f32; DEPTH * tokens];
                let weights = constant::weights(scene, Format::Q8_0, &[DEPTH, 5], 1.0)?;
                let input = constant::input(scene, &[DEPTH, tokens], 1.0)?;
                let shifted_input = shifted(Format::F32, tokens, bytemuck::cast_slice(&ones))?;
                for (output, alignment, expected) in [
                    (shifted(Format::Q8_0, 5, &blocks)?.mul_mat(input), 2, DEPTH as f32),
                    (weights.mul_mat(shifted_input), 4, DEPTH as f32),
                    (shifted_input.plus(input), 4, 2.0),
                ] {
                    if expect(output, alignment)? {
                        expect_all(&scene.evaluate(output)?, expected)?;
                    }
                }
            }
            let rising: Vec<f32> = (0..DEPTH).map(|value| value as f32).collect();
            let largest = shifted(Format::F32, 1, bytemuck::cast_slice(&rising))?.top_k(1);
            if expect(largest, 4)? {
                scene.evaluate(largest)?;
                ensure!(largest.get::<i32>() == [DEPTH as i32 - 1], "TOP_K is wrong");
            }
            Ok(())
        })
    };
    (0..=18).try_for_each(|offset| check(offset).with_context(|| format!("offset {offset}")))
}

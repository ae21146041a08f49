//! Graphs that other GPU backends have fused wrongly, each named for the cause.

use anyhow::{Context, Result};
use ggml_rs_client::{Backend, Format, Usage};

use crate::harness::constant::{self, expect_all, expect_rows};
use crate::harness::{Counters, Scene, Suite};

pub fn register(suite: &mut Suite) {
    // On the simulator, enough rows that one block writes before another has started.
    suite
        .on_device("output_lies_on_the_input", |backend| output_on_input(backend, 1024))
        .on_every_card();
    suite
        .on_device("output_of_many_waves_lies_on_the_input", |backend| {
            output_on_input(backend, 65_536)
        })
        .large();
    suite.on_device("bias_is_broadcast_over_planes", broadcast_bias).counting(Counters::all_fused);
    suite
        .on_device("residual_is_updated_in_place", residual_in_place)
        .on_every_card()
        .counting(Counters::all_fused);
    suite.on_device("reshape_moves_tokens_to_another_axis", |backend| reshape(backend, 256, 96));
    suite.on_device("reshape_at_a_models_size", |backend| reshape(backend, 6144, 5120)).large();
    suite.on_device("clamps_follow_the_biases", clamps_follow_biases).counting(Counters::all_fused);
    suite.on_device("output_lies_on_the_routes", output_on_routes).counting(|counters| {
        counters.of("ours", "SWIGLU") > 0 && counters.of("fused", "SWIGLU") == 0
    });
    suite.on_device("matmul_is_also_an_output", matmul_is_an_output);
}

/// ggml's allocator reuses the input's memory for the SWIGLU, as both matmuls are done by then.
fn output_on_input(backend: &Backend, rows: usize) -> Result<()> {
    let silu_of_one = 1.0 / (1.0 + (-1.0f32).exp());
    [1, 64].into_iter().try_for_each(|tokens| {
        Scene::with(backend, |scene| {
            let input = scene.context.tensor(Format::F32, &[256, tokens]);
            let matmul = |value| {
                scene.place(
                    constant::weights(scene, Format::Q8_0, &[256, rows], value)?.mul_mat(input),
                )
            };
            let output = matmul(1.0 / 256.0)?.swiglu(matmul(2.0 / 256.0)?);
            scene.overlay(&[input, output], Usage::Compute)?;
            constant::fill(input, 1.0);
            scene.compute(&scene.graph(output)?)?;
            expect_rows(&output.get(), rows, |_| silu_of_one * 2.0)
        })
        .with_context(|| format!("{tokens} tokens"))
    })
}

fn broadcast_bias(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q4_0, &[256, 64], 1.0)?;
        let matmul = scene.place(weights.mul_mat(constant::input(scene, &[256, 1, 4], 1.0)?))?;
        let bias = scene.weights(Format::F32, &[64])?;
        bias.set(&(0..64u8).map(f32::from).collect::<Vec<_>>());
        expect_rows(&scene.evaluate(matmul.plus(bias))?, 64, |row| 256.0 + row as f32)
    })
}

/// The allocator gives an ADD the memory of an operand that nothing else reads.
fn residual_in_place(backend: &Backend) -> Result<()> {
    [1, 9].into_iter().try_for_each(|tokens| {
        Scene::with(backend, |scene| {
            let weights = constant::weights(scene, Format::Q8_0, &[2048, 33], 1.0)?;
            let matmul =
                scene.place(weights.mul_mat(constant::input(scene, &[2048, tokens], 1.0)?))?;
            let residual = scene.context.tensor(Format::F32, &[33, tokens]);
            let output = matmul.plus(residual);
            scene.overlay(&[residual, output], Usage::Compute)?;
            constant::fill(residual, 1000.0);
            scene.compute(&scene.graph(output)?)?;
            expect_all(&output.get(), 3048.0)
        })
        .with_context(|| format!("{tokens} tokens"))
    })
}

/// Two planes of one token become one plane of two before the ADD.
fn reshape(backend: &Backend, depth: usize, rows: usize) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[depth, rows], 1.0)?;
        let matmul = scene.place(weights.mul_mat(constant::input(scene, &[depth, 1, 2], 1.0)?))?;
        // Far enough apart that the tolerance cannot hide a swap.
        let addends = [1000.0f32, 2000.0];
        let addend = scene.input(&[rows, 2])?;
        addend.set(&addends.map(|value| vec![value; rows]).concat());
        let actual = scene.evaluate(matmul.reshape(&[rows, 2]).attach_view()?.plus(addend))?;
        actual
            .chunks(rows)
            .zip(addends)
            .try_for_each(|(token, addend)| expect_all(token, depth as f32 + addend))
    })
}

/// The experts of gpt-oss. Only with their biases do some rows pass the limit, on either side.
fn clamps_follow_biases(backend: &Backend) -> Result<()> {
    let (alpha, limit, rows) = (1.702, 7.0, 24);
    let (gate, up) = (|row| 1.0 + row as f32 / 2.0, |row| 12.5 - row as f32);
    [1, 20].into_iter().try_for_each(|tokens| {
        Scene::with(backend, |scene| {
            let input = constant::input(scene, &[256, 1, tokens], 1.0)?;
            let ids = constant::indices(scene, &[2, tokens], &[2, 0].repeat(tokens))?;
            let linear = |value: &dyn Fn(usize) -> f32| {
                let weights = constant::weights(scene, Format::Q8_0, &[256, rows, 3], 1.0 / 256.0)?;
                let bias = scene.weights(Format::F32, &[rows, 3])?;
                bias.set(&(0..rows).map(|row| value(row) - 1.0).collect::<Vec<_>>().repeat(3));
                scene.place(scene.place(weights.mul_mat_id(input, ids))?.plus_rows(bias, ids))
            };
            let actual = scene.evaluate(linear(&gate)?.swiglu_oai(linear(&up)?, alpha, limit))?;
            expect_rows(&actual, rows, |row| {
                let (gate, up) = (gate(row).min(limit), up(row).clamp(-limit, limit));
                gate / (1.0 + (-alpha * gate).exp()) * (up + 1.0)
            })
        })
        .with_context(|| format!("{tokens} tokens"))
    })
}

/// An old host's allocator reuses the routes' memory for the SWIGLU, as both matmuls are done.
fn output_on_routes(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let input = constant::input(scene, &[256, 1, 3], 1.0)?;
        let ids = scene.context.tensor(Format::I32, &[2, 3]);
        let matmul = || {
            let weights = constant::weights(scene, Format::Q8_0, &[256, 64, 4], 1.0)?;
            scene.place(weights.mul_mat_id(input, ids))
        };
        let output = matmul()?.swiglu(matmul()?);
        scene.overlay(&[ids, output], Usage::Compute)?;
        ids.set(&[0, 1, 2, 3, 1, 2]);
        scene.compute(&scene.graph(output)?)?;
        expect_all(&output.get(), 256.0 * 256.0)
    })
}

/// Fusing would leave the matmul unwritten.
fn matmul_is_an_output(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[64, 8], 1.0)?;
        let matmul = scene.place(weights.mul_mat(constant::input(scene, &[64, 1], 1.0)?))?;
        let sum = scene.place(matmul.plus(constant::input(scene, &[8], 10.0)?))?;
        scene.compute(&scene.context.graph(&[matmul, sum]))?;
        expect_all(&matmul.get(), 64.0)?;
        expect_all(&sum.get(), 74.0)
    })
}

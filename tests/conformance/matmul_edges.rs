//! MUL_MAT inputs that have broken other GPU backends, each named for the cause.

use anyhow::{Context, Result, ensure};
use ggml_rs_client::{Backend, Format, Usage};

use crate::harness::constant::{self, expect_all, expect_rows};
use crate::harness::{Scene, Suite};

pub fn register(suite: &mut Suite) {
    suite.on_device("sums_of_activations_pass_fp16_range", sums_pass_fp16_range).on_every_card();
    suite.on_device("activations_pass_fp16_range", activations_pass_fp16_range).on_every_card();
    suite.on_device("activations_too_tiny_to_invert", tiny_activations).on_every_card();
    suite.on_device("blocks_of_zero_activations", zero_activations).on_every_card();
    suite.on_device("nan_lies_just_past_the_depth", nan_past_the_depth).on_every_card();
    suite
        .on_device("weights_end_with_their_allocation", weights_end_the_allocation)
        .on_every_card();
    suite.on_device("row_stride_is_misaligned", misaligned_row_stride).on_every_card();
    suite.on_device("multiplied_weights_keep_their_layout", weights_keep_their_layout);
    suite.on_device("weight_offsets_pass_31_bits", weight_offsets_pass_31_bits).large();
    suite.on_device("output_offsets_pass_31_bits", output_offsets_pass_31_bits).large();
}

/// Weights of 1 in 64 rows, times activations of `value`.
fn sum_rows(
    backend: &Backend,
    format: Format,
    depth: usize,
    tokens: usize,
    value: f32,
) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, format, &[depth, 64], 1.0)?;
        let input = constant::input(scene, &[depth, tokens], value)?;
        expect_all(&scene.evaluate(weights.mul_mat(input))?, depth as f32 * value)
    })
    .with_context(|| format!("{format}, {tokens} tokens of {value:e}"))
}

/// Formats with a minimum multiply it by the sum of 32 activations.
fn sums_pass_fp16_range(backend: &Backend) -> Result<()> {
    for format in [Format::Q4_1, Format::Q5_1, Format::Q4_K, Format::Q5_K] {
        for tokens in [1, 64] {
            sum_rows(backend, format, 256, tokens, 4096.0)?;
        }
    }
    Ok(())
}

fn activations_pass_fp16_range(backend: &Backend) -> Result<()> {
    for value in [1e5, 1e7] {
        for (format, tokens) in
            [(Format::Q8_0, 1), (Format::Q8_0, 512), (Format::F16, 1), (Format::F16, 9)]
        {
            sum_rows(backend, format, 256, tokens, value)?;
        }
    }
    Ok(())
}

/// A scale is the inverse of the largest activation, which overflows here.
fn tiny_activations(backend: &Backend) -> Result<()> {
    for format in [Format::Q8_0, Format::Q4_K, Format::F16] {
        for tokens in [1, 9] {
            sum_rows(backend, format, 256, tokens, 1e-37)?;
        }
    }
    Ok(())
}

fn zero_activations(backend: &Backend) -> Result<()> {
    for format in [Format::Q8_0, Format::Q4_K, Format::F16] {
        for tokens in [1, 9] {
            sum_rows(backend, format, 256, tokens, 0.0)?;
            Scene::with(backend, |scene| {
                let weights = constant::weights(scene, format, &[512, 8], 1.0)?;
                let input = scene.input(&[512, tokens])?;
                input.set(&[[0.0f32; 256], [1.0; 256]].concat().repeat(tokens));
                expect_all(&scene.evaluate(weights.mul_mat(input))?, 256.0)
            })?;
        }
    }
    Ok(())
}

/// The guard after each tensor reads as NaN, and multiplying it by zero does not hide it.
fn nan_past_the_depth(backend: &Backend) -> Result<()> {
    for depth in [32, 128] {
        for tokens in [1, 9] {
            sum_rows(backend, Format::Q8_0, depth, tokens, 1.0)?;
        }
    }
    Ok(())
}

/// A tile's spare rows do not exist. The simulator faults on any read past an allocation.
fn weights_end_the_allocation(backend: &Backend) -> Result<()> {
    (1..=8).try_for_each(|tokens| {
        Scene::with(backend, |scene| {
            let weights = scene.context.tensor(Format::Q4_K, &[512, 5]);
            let bytes = backend.device().buffer_type().size_of(weights);
            scene.buffer(4096, Usage::Weights)?.place(weights, 4096 - bytes)?;
            weights.set(&constant::encode(scene.host(), Format::Q4_K, 1.0, 512 * 5)?);
            let input = constant::input(scene, &[512, tokens], 1.0)?;
            expect_all(&scene.evaluate(weights.mul_mat(input))?, 512.0)
        })
        .with_context(|| format!("{tokens} tokens"))
    })
}

/// A transposed V cache has the context size as its row stride.
fn misaligned_row_stride(backend: &Backend) -> Result<()> {
    for stride in [2050, 1591] {
        for tokens in [4, 20] {
            Scene::with(backend, |scene| {
                let cache = constant::weights(scene, Format::F16, &[stride, 64], 1.0)?;
                let weights = cache.view(&[256, 64], stride * 2, 0).attach_view()?;
                let input = constant::input(scene, &[256, tokens], 1.0)?;
                expect_all(&scene.evaluate(weights.mul_mat(input))?, 256.0)
            })
            .with_context(|| format!("stride {stride}, {tokens} tokens"))?;
        }
    }
    Ok(())
}

/// Tied embeddings are multiplied and also looked up, so repacking them in place would show.
fn weights_keep_their_layout(backend: &Backend) -> Result<()> {
    Scene::with(backend, |scene| {
        let weights = scene.weights(Format::Q8_0, &[256, 64])?;
        let bytes = constant::counting(scene.host(), Format::Q8_0, 64, 256)?;
        weights.set(&bytes);
        for tokens in [1, 64] {
            let matmul = weights.mul_mat(constant::input(scene, &[256, tokens], 1.0)?);
            expect_rows(&scene.evaluate(matmul)?, 64, |row| 256.0 * (row + 1) as f32)?;
        }
        let rows = scene.evaluate(weights.get_rows(constant::indices(scene, &[2], &[0, 63])?))?;
        ensure!(rows == [[1.0; 256], [64.0; 256]].concat(), "GET_ROWS gave {rows:?}");
        ensure!(weights.get::<u8>() == bytes, "the weights read back differently");
        Ok(())
    })
}

/// The output matrix of a model with a large vocabulary: 3.3 GB.
fn weight_offsets_pass_31_bits(backend: &Backend) -> Result<()> {
    let (depth, rows) = (12_288, 256_000);
    let row_value = |row: usize| (1 + row % 7) as f32;
    Scene::with(backend, |scene| {
        let weights = scene.weights(Format::Q8_0, &[depth, rows])?;
        let piece = constant::counting(scene.host(), Format::Q8_0, 7, depth)?.repeat(256);
        for offset in (0..weights.bytes()).step_by(piece.len()) {
            weights.set_at(offset, &piece[..piece.len().min(weights.bytes() - offset)]);
        }
        [1, 16, 512].into_iter().try_for_each(|tokens| {
            let input = constant::input(scene, &[depth, tokens], 1.0)?;
            expect_rows(&scene.evaluate(weights.mul_mat(input))?, rows, |row| {
                depth as f32 * row_value(row)
            })
            .with_context(|| format!("{tokens} tokens"))
        })
    })
}

/// The last planes of this 8.9 GB result start beyond element 2^31.
fn output_offsets_pass_31_bits(backend: &Backend) -> Result<()> {
    let (depth, rows, tokens, planes) = (32, 67_584, 512, 64);
    Scene::with(backend, |scene| {
        let weights = constant::weights(scene, Format::Q8_0, &[depth, rows], 1.0)?;
        let input = scene.input(&[depth, tokens, planes])?;
        input.set(
            &(1..=planes).flat_map(|value| vec![value as f32; depth * tokens]).collect::<Vec<_>>(),
        );
        let output = scene.place(weights.mul_mat(input))?;
        scene.compute(&scene.graph(output)?)?;
        (0..planes).try_for_each(|plane| {
            let actual = output.get_at(plane * output.bytes() / planes, rows * tokens);
            expect_rows(&actual, rows, |_| (depth * (plane + 1)) as f32)
                .with_context(|| format!("plane {plane}"))
        })
    })
}

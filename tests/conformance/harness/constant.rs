//! Inputs whose right results can be stated outright.

use anyhow::{Result, bail, ensure};
use ggml_rs_client::{Format, Host, Tensor};
use half::f16;

use super::Scene;

/// Constant rows lose almost nothing to any conversion, so they are held to this relative error.
const TOLERANCE: f32 = 0.002;

/// `count` weights that each decode to `value`. Formats that have a minimum get a non-zero one.
pub fn encode(host: &Host, format: Format, value: f32, count: usize) -> Result<Vec<u8>> {
    let (scale, negated) =
        (f16::from_f32(value).to_le_bytes(), f16::from_f32(-value).to_le_bytes());
    // Every 6-bit scale and minimum of a K-quant is 1.
    let ones = [1, 1, 1, 1, 1, 1, 1, 1, 0x11, 0x11, 0x11, 0x11];
    let block = match format {
        Format::F16 => scale.to_vec(),
        Format::Q8_0 => [&scale[..], &[1; 32]].concat(),
        Format::Q4_0 => [&scale[..], &[0x99; 16]].concat(),
        Format::Q4_1 => [&scale[..], &negated, &[0x22; 16]].concat(),
        Format::Q5_1 => [&scale[..], &negated, &[0; 4], &[0x22; 16]].concat(),
        Format::Q4_K => [&scale[..], &scale, &ones, &[0x22; 128]].concat(),
        Format::Q5_K => [&scale[..], &scale, &ones, &[0; 32], &[0x22; 128]].concat(),
        _ => bail!("no constant block is defined for {format}"),
    };
    ensure!(
        host.to_float(format, &block).iter().all(|&decoded| decoded == value),
        "{format} cannot hold {value}"
    );
    Ok(block.repeat(count / format.block_elements() as usize))
}

/// `runs` runs of `length` weights: first ones, then twos, and so on.
pub fn counting(host: &Host, format: Format, runs: usize, length: usize) -> Result<Vec<u8>> {
    let runs = (1..=runs).map(|value| encode(host, format, value as f32, length));
    Ok(runs.collect::<Result<Vec<_>>>()?.concat())
}

/// Weights that all equal `value`.
pub fn weights<'c>(
    scene: &Scene<'c>,
    format: Format,
    shape: &[usize],
    value: f32,
) -> Result<Tensor<'c>> {
    let tensor = scene.weights(format, shape)?;
    tensor.set(&encode(scene.host(), format, value, shape.iter().product())?);
    Ok(tensor)
}

/// Activations that all equal `value`.
pub fn input<'c>(scene: &Scene<'c>, shape: &[usize], value: f32) -> Result<Tensor<'c>> {
    let tensor = scene.input(shape)?;
    fill(tensor, value);
    Ok(tensor)
}

/// An I32 tensor that holds `values`.
pub fn indices<'c>(scene: &Scene<'c>, shape: &[usize], values: &[i32]) -> Result<Tensor<'c>> {
    let tensor = scene.place(scene.context.tensor(Format::I32, shape))?;
    tensor.set(values);
    Ok(tensor)
}

/// Sets every element of an F32 tensor.
pub fn fill(tensor: Tensor, value: f32) {
    tensor.set(&[value].repeat(tensor.bytes() / size_of::<f32>()));
}

/// Checks that every row of `width` results is `expected(column)`.
pub fn expect_rows(actual: &[f32], width: usize, expected: impl Fn(usize) -> f32) -> Result<()> {
    ensure!(!actual.is_empty() && actual.len().is_multiple_of(width), "{} results", actual.len());
    let first: &[u8] = bytemuck::cast_slice(&actual[..width]);
    for (index, row) in actual.chunks(width).enumerate() {
        // Comparing bytes gets through gigabytes even in a debug build.
        if index > 0 && bytemuck::cast_slice::<_, u8>(row) == first {
            continue;
        }
        for (column, &actual) in row.iter().enumerate() {
            let expected = expected(column);
            let is_close = (actual - expected).abs() <= TOLERANCE * expected.abs();
            ensure!(is_close, "element {column} of row {index} is {actual:e}, not {expected:e}");
        }
    }
    Ok(())
}

/// Checks that every result is `expected`.
pub fn expect_all(actual: &[f32], expected: f32) -> Result<()> {
    expect_rows(actual, actual.len(), |_| expected)
}

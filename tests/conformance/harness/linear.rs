//! One matmul of a [`MatmulCase`], with its scale and bias, wired as llama.cpp wires them.

use anyhow::Result;
use ggml_rs_client::reference::Expected;
use ggml_rs_client::{Format, Tensor};

use super::Scene;
use super::matmul::MatmulCase;
use super::operand::{Operand, Role};

pub struct Linear<'c> {
    pub result: Tensor<'c>,
    weights: Operand<'c>,
    scale: Option<Operand<'c>>,
    bias: Option<Operand<'c>>,
    rows: usize,
}

impl<'c> Linear<'c> {
    pub fn new(
        scene: &Scene<'c>,
        case: &MatmulCase,
        input: Tensor<'c>,
        ids: Option<Tensor<'c>>,
    ) -> Result<Self> {
        let MatmulCase { format, depth, rows, tokens, strided, .. } = *case;
        let [a, b] = case.weight_planes();
        let weights = Operand::new(scene, format, [depth, rows, a, b], Role::Weights, strided)?;
        let table = |width| {
            let shape = if ids.is_some() { [width, a, 1, 1] } else { [width, 1, a, b] };
            Operand::new(scene, Format::F32, shape, Role::Activations, false)
        };
        let scale = case.scaled.then(|| table(1)).transpose()?;
        let bias = case.biased.then(|| table(rows)).transpose()?;

        let mut result = scene.place(match ids {
            Some(ids) => weights.tensor.mul_mat_id(input, ids),
            None => weights.tensor.mul_mat(input),
        })?;
        if let Some(precision) = case.precision {
            result.with_precision(precision)?;
        }
        if let Some(mut factor) = scale.as_ref().map(|scale| scale.tensor) {
            if let Some(ids) = ids {
                factor = scene.place(scene.place(factor.repeat(&[1, a, tokens]))?.get_rows(ids))?;
            }
            result = scene.place(result.times(factor))?;
        }
        if let Some(bias) = &bias {
            result = scene.place(match ids {
                Some(ids) => result.plus_rows(bias.tensor, ids),
                None => result.plus(bias.tensor),
            })?;
        }
        Ok(Self { result, weights, scale, bias, rows })
    }

    /// Fills every operand by `draw`.
    pub fn draw(&self, draw: &mut impl FnMut(&Operand) -> Vec<f32>) -> LinearValues {
        LinearValues {
            weights: draw(&self.weights),
            scales: self.scale.as_ref().map(&mut *draw),
            biases: self.bias.as_ref().map(draw),
            rows: self.rows,
        }
    }
}

/// What the operands of a [`Linear`] hold.
pub struct LinearValues {
    weights: Vec<f32>,
    scales: Option<Vec<f32>>,
    biases: Option<Vec<f32>>,
    rows: usize,
}

impl LinearValues {
    /// The result for one row of a plane of weights. A skipped slot has no plane, and gives zero.
    pub fn expected(&self, plane: Option<usize>, row: usize, activations: &[f32]) -> Expected {
        let Some(plane) = plane else { return Expected::dot(&[0.0], &[0.0]) };
        let (row, depth) = (plane * self.rows + row, activations.len());
        Expected::dot(&self.weights[row * depth..][..depth], activations)
            .times(self.scales.as_ref().map_or(1.0, |scales| scales[plane]))
            .plus(self.biases.as_ref().map_or(0.0, |biases| biases[row]))
    }
}

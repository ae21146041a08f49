//! Seeded, ragged matmuls, with their right answers.

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use ggml_rs_client::{Host, random};
use ggml_rs_core::{Format, Tensor};
use ggml_rs_ops::common::Activation;
use ggml_rs_ops::matmul::{Affine, Choice, Gate, GateSource, Matmul, MatmulPlan};

use crate::gpu::Gpu;

static HOST: LazyLock<&Host> = LazyLock::new(|| {
    let folder = env::var_os("GGML_RS_TEST_HOST").expect("no host: run `cargo xtask test`");
    Host::open(Path::new(&folder)).unwrap()
});

/// An expected result, and the length of the vector of terms whose rounding can disturb it.
#[derive(Clone, Copy, Default)]
struct Expected {
    value: f64,
    norm: f64,
}

/// A matmul on the device, with its right answer.
pub struct Case {
    pub op: Matmul,
    expected: Vec<Expected>,
}

struct Builder<'a> {
    gpu: &'a mut Gpu,
    rng: &'a mut Rng,
    format: Format,
    weight_rms: f32,
    input: (Tensor, Vec<f32>),
    weights_shape: [u64; 4],
    output_shape: [u64; 4],
    routes: Option<Vec<i32>>,
    /// Whether rows of weights start at multiples of 16 bytes, with NaNs between them.
    is_padded: bool,
}

pub fn floats(gpu: &mut Gpu, rng: &mut Rng, shape: [u64; 4]) -> (Tensor, Vec<f32>) {
    let values =
        random::values(shape.iter().product::<u64>() as usize, rng.u64(..), random::normal);
    (gpu.tensor(Format::F32, shape, &values), values)
}

impl Builder<'_> {
    /// Random weights, perhaps with a scale and a bias, and their matmul with the input.
    fn lane(&mut self) -> (Tensor, Affine, Vec<Expected>) {
        let [depth, rows, matrices, _] = self.weights_shape.map(|size| size as usize);
        let (count, seed) = (depth * rows * matrices, self.rng.u64(..));
        let bytes = random::weights_of_size(&HOST, self.format, count, seed, self.weight_rms);
        let weights = HOST.to_float(self.format, &bytes);
        let owners = if self.routes.is_some() { matrices as u64 } else { 1 };
        let mut optional = |rows| {
            (self.rng.u8(..3) == 0).then(|| floats(self.gpu, self.rng, [rows, 1, owners, 1]))
        };
        let (scale, bias) = (optional(1), optional(rows as u64));

        let lines = (self.output_shape[1] * self.output_shape[2]) as usize;
        let input_lines = self.input.1.len() / depth;
        let mut expected = vec![Expected::default(); lines * rows];
        for (line, results) in expected.chunks_mut(rows).enumerate() {
            let (matrix, owner) = match &self.routes {
                Some(routes) if routes[line] < 0 => continue,
                Some(routes) => (routes[line] as usize, routes[line] as usize),
                None => (line * matrices / lines, 0),
            };
            let input = &self.input.1[line * input_lines / lines * depth..][..depth];
            let factor = scale.as_ref().map_or(1.0, |(_, values)| f64::from(values[owner]));
            for (row, result) in results.iter_mut().enumerate() {
                let weights = &weights[(matrix * rows + row) * depth..][..depth];
                let terms = weights.iter().zip(input).map(|(&w, &x)| f64::from(w * x) * factor);
                let added = bias.as_ref().map_or(0.0, |(_, values)| values[owner * rows + row]);
                result.value = terms.clone().sum::<f64>() + f64::from(added);
                result.norm = terms.map(|term| term * term).sum::<f64>().sqrt();
            }
        }
        let affine = Affine { scale: scale.map(|(t, _)| t), bias: bias.map(|(t, _)| t) };
        (self.upload_weights(&bytes), affine, expected)
    }

    fn upload_weights(&mut self, bytes: &[u8]) -> Tensor {
        let [depth, rows, matrices, _] = self.weights_shape;
        let packed = self.format.row_bytes(depth);
        let stride = if self.is_padded { packed.next_multiple_of(16) } else { packed };
        let padding = vec![0xff; (stride - packed) as usize];
        let padded = bytes.chunks(packed as usize).collect::<Vec<_>>().join(&padding[..]);
        let address = self.gpu.empty(Format::F8_E4M3, [padded.len() as u64, 1, 1, 1]).address;
        self.gpu.write(address, &padded);
        let mut tensor = Tensor::packed(self.format, self.weights_shape, address);
        tensor.strides[1..].copy_from_slice(&[1, rows, rows * matrices].map(|rows| rows * stride));
        tensor
    }

    fn gate(&mut self) -> Option<(GateSource, Vec<Expected>)> {
        match self.rng.u8(..4) {
            0 => {
                let (weights, affine, expected) = self.lane();
                Some((GateSource::Matmul(weights, affine), expected))
            }
            1 => {
                let (tensor, values) = floats(self.gpu, self.rng, self.output_shape);
                let exact = |&value: &f32| Expected { value: value.into(), norm: 0.0 };
                Some((GateSource::Values(tensor), values.iter().map(exact).collect()))
            }
            _ => None,
        }
    }

    fn build(mut self) -> Case {
        let (weights, affine, mut expected) = self.lane();
        let output = self.gpu.empty(Format::F32, self.output_shape);
        let mut op = Matmul { affine, ..Matmul::new(weights, self.input.0, output) };
        op.constant_weights = self.rng.bool();
        if let Some(routes) = &self.routes {
            let shape = [self.output_shape[1], self.output_shape[2], 1, 1];
            op.routes = Some(self.gpu.tensor(Format::I32, shape, routes));
        }
        if let Some((source, gates)) = self.gate() {
            op.gate = Some(Gate { source, activation: Activation::SwiGlu });
            for (up, gate) in expected.iter_mut().zip(gates) {
                let swish = gate.value / (1.0 + (-gate.value).exp());
                let norm = 1.1 * gate.norm * (up.value.abs() + up.norm) + swish.abs() * up.norm;
                *up = Expected { value: swish * up.value, norm };
            }
        }
        if op.routes.is_none() && op.gate_values().is_none() && self.rng.bool() {
            let (addend, values) = floats(self.gpu, self.rng, self.output_shape);
            op.addend = Some(addend);
            expected.iter_mut().zip(values).for_each(|(sum, added)| sum.value += f64::from(added));
        }
        if op.gate.is_none() && op.addend.is_none() && self.rng.u8(..3) == 0 {
            op.squares_relu = true;
            for Expected { value, norm } in &mut expected {
                (*value, *norm) = (value.max(0.0).powi(2), *norm * (2.0 * value.abs() + *norm));
            }
        }
        Case { op, expected }
    }
}

/// A matmul in which each matrix meets about `tokens` tokens.
pub fn random_case(
    gpu: &mut Gpu,
    rng: &mut Rng,
    format: Format,
    tokens: u64,
    is_routed: bool,
) -> Case {
    case_with_weights_of(gpu, rng, (format, random::WEIGHT_RMS), tokens, is_routed)
}

/// As [`random_case`], with weights of some size, and activations that make up for it.
pub fn case_with_weights_of(
    gpu: &mut Gpu,
    rng: &mut Rng,
    weights: (Format, f32),
    tokens: u64,
    is_routed: bool,
) -> Case {
    case(gpu, rng, weights, tokens, if is_routed { None } else { Some(2) })
}

/// The same with one matrix and one plane.
pub fn plain_case(gpu: &mut Gpu, rng: &mut Rng, weights: (Format, f32), tokens: u64) -> Case {
    case(gpu, rng, weights, tokens, Some(1))
}

/// With no `most_planes`, it is routed.
fn case(
    gpu: &mut Gpu,
    rng: &mut Rng,
    (format, weight_rms): (Format, f32),
    tokens: u64,
    most_planes: Option<u64>,
) -> Case {
    // Floating-point rows reach the tensor cores only when they are multiples of 16 bytes.
    // Hopper's TMA also needs rows in aligned pairs.
    let is_padded = matches!(tokens, 3..=8 | 65..=128) || rng.u8(..3) == 0;
    let unit = format.block_elements().max(16)
        * if is_padded && format.row_bytes(format.block_elements()) % 2 == 1 { 2 } else { 1 };
    let depth = unit * rng.u64(64_u64.div_ceil(unit)..=1100 / unit);
    let rows = rng.u64(1..=if tokens > 32 { 70 } else { 200 });
    let rows = if is_padded { rows.next_multiple_of(2) } else { rows };
    let (matrices, input_shape, output_shape, routes);
    if most_planes.is_none() {
        let slots = rng.u64(1..=3);
        let tokens = (3 * tokens).div_ceil(slots);
        matrices = 3;
        input_shape = [depth, if rng.bool() { 1 } else { slots }, tokens, 1];
        output_shape = [rows, slots, tokens, 1];
        routes = Some((0..slots * tokens).map(|_| rng.i32(-1..3).max(rng.i32(-1..3))).collect());
    } else {
        let planes = rng.u64(1..=most_planes.unwrap_or(1));
        matrices = rng.u64(1..=planes);
        input_shape = [depth, tokens, planes, 1];
        output_shape = [rows, tokens, planes, 1];
        routes = None;
    }
    let mut input = floats(gpu, rng, input_shape);
    input.1.iter_mut().for_each(|value| *value *= random::WEIGHT_RMS / weight_rms);
    gpu.write(input.0.address, &input.1);
    let weights_shape = [depth, rows, matrices, 1];
    Builder { gpu, rng, format, weight_rms, input, weights_shape, output_shape, routes, is_padded }
        .build()
}

/// A matmul of one matrix with `input`, whose values are to count as the given ones.
pub fn grouped_case(
    gpu: &mut Gpu,
    rng: &mut Rng,
    format: Format,
    input: (Tensor, Vec<f32>),
    rows: u64,
) -> Case {
    let [depth, tokens, planes, _] = input.0.shape;
    let (weights_shape, output_shape) = ([depth, rows, 1, 1], [rows, tokens, planes, 1]);
    let is_padded = rng.bool();
    Builder {
        gpu,
        rng,
        format,
        weight_rms: random::WEIGHT_RMS,
        input,
        weights_shape,
        output_shape,
        routes: None,
        is_padded,
    }
    .build()
}

impl Case {
    /// Panics unless `results` are as close as the arithmetic of `plan` allows.
    pub fn verify(&self, results: &[f32], plan: &MatmulPlan) {
        // About eight standard deviations of what rounding the operands does to one sum.
        let tolerance = match plan.choice {
            Choice::MatVec(_) | Choice::Stationary(_) | Choice::Few(_) => 0.05,
            Choice::TensorCore(tile) if tile.instruction.takes_bytes() => 0.05,
            Choice::TensorCore(_) if plan.shape.format == Format::BF16 => 0.015,
            Choice::TensorCore(_) | Choice::Skinny(_) | Choice::Thin(_) => 0.005,
            Choice::FloatMatVec(_) | Choice::Tiled => 1e-5,
        };
        for (index, (&result, expected)) in results.iter().zip(&self.expected).enumerate() {
            let limit = tolerance * expected.norm + 1e-5 * expected.value.abs() + 1e-6;
            assert!(
                (f64::from(result) - expected.value).abs() <= limit,
                "result {index} is {result}, not {} within {limit}\n{plan}\n{:#?}",
                expected.value,
                self.op,
            );
        }
    }
}

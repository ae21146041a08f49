//! Copies of a MUL_MAT, SWIGLU or MUL_MAT_ID case.

use anyhow::{Result, bail};
use fastrand::Rng;
use rayon::prelude::*;

use super::Copies;
use crate::case::{EXPERTS, EXPERTS_USED, Product, ProductOp};
use crate::reference::{Accuracy, Expected};
use crate::{Context, Device, Format, Host, Tensor, Usage, random};

/// Multiply-adds that the reference may spend on one copy. Smaller products are checked whole.
const REFERENCE_BUDGET: usize = 1 << 24;

/// One copy's tensors.
struct Operands<'c> {
    weights: Vec<Tensor<'c>>,
    activations: Tensor<'c>,
    routes: Option<Tensor<'c>>,
    output: Tensor<'c>,
}

/// The inputs of all copies, on the host.
struct Inputs {
    host: &'static Host,
    case: Product,
    weights: Vec<u8>,
    activations: Vec<f32>,
    routes: Vec<i32>,
}

pub struct Products<'c> {
    copies: Vec<Operands<'c>>,
    inputs: Inputs,
}

impl<'c> Products<'c> {
    pub fn new(context: &'c Context, device: Device, case: Product, count: usize) -> Result<Self> {
        let weights: Vec<_> = (0..count).map(|_| weight_tensors(context, case)).collect();
        context.allocate(device.buffer_type(), Usage::Weights)?;
        let copies =
            weights.into_iter().map(|weights| Operands::new(context, case, weights)).collect();
        let inputs = Inputs {
            host: device.host(),
            case,
            weights: vec![],
            activations: vec![],
            routes: vec![],
        };
        Ok(Self { copies, inputs })
    }
}

fn weight_tensors(context: &Context, case: Product) -> Vec<Tensor<'_>> {
    let matrices = |count| context.tensor(case.format, &[case.depth, case.rows, count]);
    match case.op {
        ProductOp::Swiglu => vec![matrices(1), matrices(1)],
        ProductOp::MulMat | ProductOp::MulMatId => vec![matrices(case.matrices())],
    }
}

impl<'c> Operands<'c> {
    fn new(context: &'c Context, case: Product, weights: Vec<Tensor<'c>>) -> Self {
        if case.op == ProductOp::MulMatId {
            let activations = context.tensor(Format::F32, &[case.depth, 1, case.tokens]);
            let routes = context.tensor(Format::I32, &[EXPERTS_USED, case.tokens]);
            let output = weights[0].mul_mat_id(activations, routes);
            return Self { weights, activations, routes: Some(routes), output };
        }
        let activations = context.tensor(Format::F32, &[case.depth, case.tokens]);
        let first = weights[0].mul_mat(activations);
        let output = weights.get(1).map_or(first, |up| first.swiglu(up.mul_mat(activations)));
        Self { weights, activations, routes: None, output }
    }
}

impl Inputs {
    fn draw(&mut self, copies: usize) {
        let Product { format, depth, rows, tokens, .. } = self.case;
        self.weights =
            random::weights(self.host, format, depth * (rows * self.case.matrices() + copies), 1);
        self.activations = random::values(depth * (tokens + copies), 2, random::normal);
        if self.case.op == ProductOp::MulMatId {
            self.routes = random::routes(tokens + copies, EXPERTS_USED, EXPERTS, 3);
        }
    }

    fn upload(&self, copy: usize, operands: &Operands) {
        let Product { depth, tokens, .. } = self.case;
        let mut weights = &self.weights[copy * self.case.row_bytes()..];
        for tensor in &operands.weights {
            tensor.set(weights.split_off(..tensor.bytes()).expect("enough weights were drawn"));
        }
        operands.activations.set(&self.activations[copy * depth..][..tokens * depth]);
        if let Some(routes) = operands.routes {
            routes.set(&self.routes[copy * EXPERTS_USED..][..tokens * EXPERTS_USED]);
        }
    }

    /// Element `row` of result row `line`. There is a line for each token and expert slot.
    fn expected(&self, copy: usize, line: usize, row: usize) -> Expected {
        let Product { op, format, depth, rows, .. } = self.case;
        let activations = &self.activations[(copy + line / self.case.slots()) * depth..][..depth];
        let dot = |matrix: usize| {
            let width = self.case.row_bytes();
            let weights = &self.weights[(copy + matrix * rows + row) * width..][..width];
            Expected::dot(&self.host.to_float(format, weights), activations)
        };
        match op {
            ProductOp::MulMat => dot(0),
            ProductOp::Swiglu => dot(0).swiglu(dot(1)),
            ProductOp::MulMatId => dot(self.routes[copy * EXPERTS_USED + line] as usize),
        }
    }
}

impl<'c> Copies<'c> for Products<'c> {
    fn outputs(&self) -> Vec<Tensor<'c>> {
        self.copies.iter().map(|operands| operands.output).collect()
    }

    fn fill(&mut self) {
        self.inputs.draw(self.copies.len());
        for (copy, operands) in self.copies.iter().enumerate() {
            self.inputs.upload(copy, operands);
        }
    }

    fn check(&self, copy: usize) -> Result<f64> {
        let inputs = &self.inputs;
        let Product { depth, rows, .. } = inputs.case;
        let actual = self.copies[copy].output.get::<f32>();
        if let Some(at) = actual.par_iter().position_first(|value| !value.is_finite()) {
            bail!("element {} of result row {} is {}", at % rows, at / rows, actual[at]);
        }
        let sample = sample(rows, actual.len() / rows, REFERENCE_BUDGET / depth);
        let expected: Vec<_> =
            sample.par_iter().map(|&at| inputs.expected(copy, at / rows, at % rows)).collect();
        let mut accuracy = Accuracy::default();
        for (at, expected) in sample.into_iter().zip(expected) {
            accuracy.add(actual[at], expected);
        }
        accuracy.within(Accuracy::EIGHT_BIT)
    }
}

/// About `budget` positions in a `width` by `height` result: its corners, its edges and its inside.
fn sample(width: usize, height: usize, budget: usize) -> Vec<usize> {
    if width * height <= budget {
        return (0..width * height).collect();
    }
    let mut rng = Rng::with_seed(4);
    let mut pick = |size: usize| match rng.u8(..16) {
        0 => 0,
        1 => size - 1,
        _ => rng.usize(..size),
    };
    let corners = [0, width - 1, (height - 1) * width, height * width - 1];
    corners.into_iter().chain((0..budget).map(|_| pick(height) * width + pick(width))).collect()
}

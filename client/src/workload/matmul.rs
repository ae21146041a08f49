//! Copies of a matmul.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Result, bail};
use fastrand::Rng;
use ggml_rs_dispatch::{Matrix, Routing};
use rayon::prelude::*;

use super::{Copies, Weights};
use crate::case::MatmulCase;
use crate::reference::{Accuracy, Expected};
use crate::{Context, Format, Tensor, random};

/// Multiply-adds that the reference may spend on one copy. Smaller matmuls are checked whole.
const REFERENCE_BUDGET: usize = 1 << 24;
/// The result rows that a spot check reads.
const SPOT_LINES: usize = 8;

/// One copy's tensors, but for its weights.
struct Operands<'c> {
    activations: Tensor<'c>,
    routes: Option<Tensor<'c>>,
    output: Tensor<'c>,
}

/// Positions in a result, and what belongs there.
type Sample = Vec<(usize, Expected)>;

pub struct Matmuls<'c> {
    case: MatmulCase,
    copies: Vec<Operands<'c>>,
    weights: Rc<Weights>,
    activations: Vec<f32>,
    routes: Vec<i32>,
    /// A few rows of the first copy's result, each with a sample of it.
    spots: OnceCell<Vec<(usize, Sample)>>,
}

impl<'c> Operands<'c> {
    fn new(context: &'c Context, case: MatmulCase, weights: &[Tensor<'c>]) -> Self {
        let (depth, tokens) = (case.key.matrix.depth, case.tokens);
        let routes = case.key.routing.map(|r| context.tensor(Format::I32, &[r.used, tokens]));
        let shape = if routes.is_some() { [depth, 1, tokens] } else { [depth, tokens, 1] };
        let activations = context.tensor(Format::F32, &shape);
        let matmul = |weights: &Tensor<'c>| match routes {
            Some(routes) => weights.mul_mat_id(activations, routes),
            None => weights.mul_mat(activations),
        };
        let first = matmul(&weights[0]);
        let output = weights.get(1).map_or(first, |up| first.swiglu(matmul(up)));
        Self { activations, routes, output }
    }
}

impl<'c> Matmuls<'c> {
    pub fn new(context: &'c Context, weights: Rc<Weights>, tokens: usize, count: usize) -> Self {
        let case = MatmulCase { key: weights.key(), tokens };
        let copies =
            (0..count).map(|copy| Operands::new(context, case, &weights.lanes(context, copy)));
        let (activations, routes, spots) = Default::default();
        Self { case, copies: copies.collect(), weights, activations, routes, spots }
    }

    /// What belongs at `positions` of a result. It has a row for each token and expert slot.
    fn expect(&self, copy: usize, positions: Vec<usize>) -> Sample {
        let Self { case, activations, routes, .. } = self;
        let (host, weights) = (self.weights.device.host(), self.weights.bytes());
        let Matrix { depth, rows } = case.key.matrix;
        let expected = |at: usize| {
            let (line, row) = (at / rows, at % rows);
            let activations = &activations[(copy + line / case.slots()) * depth..][..depth];
            let expert = case.key.routing.map_or(0, |r| routes[copy * r.used + line] as usize);
            let dot = |lane: usize| {
                let (matrix, width) = (lane * case.experts() + expert, case.row_bytes());
                let weights = &weights[(copy + matrix * rows + row) * width..][..width];
                Expected::dot(&host.to_float(case.key.format, weights), activations)
            };
            if case.key.gated { dot(0).swiglu(dot(1)) } else { dot(0) }
        };
        positions.into_par_iter().map(|at| (at, expected(at))).collect()
    }

    /// The first row, the last, and some between.
    fn choose_spots(&self) -> Vec<(usize, Sample)> {
        let Matrix { depth, rows } = self.case.key.matrix;
        let last = self.case.slots() * self.case.tokens - 1;
        let mut lines: Vec<_> = (0..SPOT_LINES).map(|i| i * last / (SPOT_LINES - 1)).collect();
        lines.dedup();
        let columns = sample(rows, 1, REFERENCE_BUDGET / 4 / depth / lines.len());
        let spot = |line| self.expect(0, columns.iter().map(|at| line * rows + at).collect());
        lines.into_iter().map(|line| (line, spot(line))).collect()
    }

    /// Judges the results from position `start` on, which must all be finite.
    fn judge(
        &self,
        actual: &[f32],
        start: usize,
        sample: &Sample,
        by: &mut Accuracy,
    ) -> Result<()> {
        if let Some(index) = actual.iter().position(|value| !value.is_finite()) {
            let (at, rows) = (start + index, self.case.key.matrix.rows);
            bail!("element {} of result row {} is {}", at % rows, at / rows, actual[index]);
        }
        sample.iter().for_each(|&(at, expected)| by.add(actual[at - start], expected));
        Ok(())
    }
}

impl<'c> Copies<'c> for Matmuls<'c> {
    fn outputs(&self) -> Vec<Tensor<'c>> {
        self.copies.iter().map(|operands| operands.output).collect()
    }

    fn fill(&mut self) {
        self.weights.bytes();
        let MatmulCase { key, tokens } = self.case;
        let (depth, drawn) = (key.matrix.depth, tokens + self.copies.len());
        self.activations = random::values(depth * drawn, 2, random::normal);
        if let Some(Routing { used, experts }) = key.routing {
            self.routes = random::routes(drawn, used, experts, 3);
        }
        for (copy, operands) in self.copies.iter().enumerate() {
            operands.activations.set(&self.activations[copy * depth..][..tokens * depth]);
            if let Some(routes) = operands.routes {
                let used = self.case.slots();
                routes.set(&self.routes[copy * used..][..tokens * used]);
            }
        }
    }

    fn check(&self, copy: usize) -> Result<f64> {
        let Matrix { depth, rows } = self.case.key.matrix;
        let actual = self.copies[copy].output.get::<f32>();
        let sample = self.expect(copy, sample(rows, actual.len() / rows, REFERENCE_BUDGET / depth));
        let mut accuracy = Accuracy::default();
        self.judge(&actual, 0, &sample, &mut accuracy)?;
        accuracy.within(Accuracy::EIGHT_BIT)
    }

    fn spot_check(&self) -> Result<f64> {
        let (rows, mut accuracy) = (self.case.key.matrix.rows, Accuracy::default());
        for (line, sample) in self.spots.get_or_init(|| self.choose_spots()) {
            let actual = self.copies[0].output.get_at(line * rows * size_of::<f32>(), rows);
            self.judge(&actual, line * rows, sample, &mut accuracy)?;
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

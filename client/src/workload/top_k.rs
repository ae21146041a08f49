//! Copies of a TOP_K case.

use anyhow::Result;
use fastrand::Rng;

use super::Copies;
use crate::case::{Scores, TopK};
use crate::reference::{Ties, check_top_k};
use crate::{Context, Device, Format, Tensor, random};

/// One in this many masked scores is finite, so that the cut usually falls among the infinities.
const MASKED_PER_FINITE: u8 = 64;

pub struct Selections<'c> {
    case: TopK,
    ties: Ties,
    inputs: Vec<Tensor<'c>>,
    outputs: Vec<Tensor<'c>>,
    scores: Vec<f32>,
}

impl<'c> Selections<'c> {
    pub fn new(context: &'c Context, device: Device, case: TopK, count: usize) -> Self {
        let inputs: Vec<_> =
            (0..count).map(|_| context.tensor(Format::F32, &[case.columns, case.rows])).collect();
        let outputs = inputs.iter().map(|input| input.top_k(case.k)).collect();
        let ties = if device.is_ours() { Ties::LowestIndex } else { Ties::Any };
        Self { case, ties, inputs, outputs, scores: Vec::new() }
    }

    fn scores(&self, copy: usize) -> &[f32] {
        &self.scores[copy * self.case.columns..][..self.case.rows * self.case.columns]
    }
}

impl<'c> Copies<'c> for Selections<'c> {
    fn outputs(&self) -> Vec<Tensor<'c>> {
        self.outputs.clone()
    }

    fn fill(&mut self) {
        let TopK { columns, rows, scores, .. } = self.case;
        self.scores =
            random::values(columns * (rows + self.inputs.len()), 1, |rng| draw(scores, rng));
        for (copy, input) in self.inputs.iter().enumerate() {
            input.set(self.scores(copy));
        }
    }

    fn check(&self, copy: usize) -> Result<f64> {
        check_top_k(
            self.scores(copy),
            self.case.columns,
            &self.outputs[copy].get(),
            self.case.k,
            self.ties,
        )?;
        Ok(0.0)
    }
}

fn draw(scores: Scores, rng: &mut Rng) -> f32 {
    match scores {
        Scores::Flat => 1.0 + 0.0005 * rng.f32(),
        Scores::Masked if rng.u8(..MASKED_PER_FINITE) > 0 => f32::NEG_INFINITY,
        Scores::Normal | Scores::Masked => random::normal(rng),
    }
}

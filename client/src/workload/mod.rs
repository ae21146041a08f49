//! A case turned into a graph with inputs, ready to run and to check.

mod matmul;
mod top_k;
mod weights;

use std::rc::Rc;

use anyhow::Result;

pub use self::weights::Weights;
use crate::case::{Case, MatmulCase};
use crate::{Context, Device, Graph, Tensor, Usage};

/// Independent copies of one op, with inputs on the host to check the results against.
///
/// Each input is drawn once, with a few rows to spare, and copy `i` takes it from row `i` onward.
/// That makes all copies differ for the price of one.
trait Copies<'c> {
    /// Each copy's result.
    fn outputs(&self) -> Vec<Tensor<'c>>;
    /// Draws the inputs and uploads them.
    fn fill(&mut self);
    /// Checks one copy's result, and returns its RMS error.
    fn check(&self, copy: usize) -> Result<f64>;
    /// The same for as little of the first copy as shows that a kernel works.
    fn spot_check(&self) -> Result<f64> {
        self.check(0)
    }
}

/// One graph that holds several copies of a case, each with its own inputs and result.
pub struct Workload<'c> {
    copies: Box<dyn Copies<'c> + 'c>,
    graph: Graph<'c>,
}

impl<'c> Workload<'c> {
    /// Builds `count` copies on `device`, with their results poisoned. `None` if it refuses the op.
    pub fn new(
        context: &'c Context,
        device: Device,
        case: Case,
        count: usize,
    ) -> Result<Option<Self>> {
        match case {
            Case::TopK(case) => {
                let copies = top_k::Selections::new(context, device, case, count);
                Self::of(context, device, Box::new(copies))
            }
            Case::Matmul(MatmulCase { key, tokens }) => {
                Self::with_weights(context, &Weights::new(device, key, count)?, tokens, count)
            }
        }
    }

    /// As [`new`](Self::new), for a matmul whose `weights` exist and have at least `count` copies.
    pub fn with_weights(
        context: &'c Context,
        weights: &Rc<Weights>,
        tokens: usize,
        count: usize,
    ) -> Result<Option<Self>> {
        let copies = matmul::Matmuls::new(context, weights.clone(), tokens, count);
        Self::of(context, weights.device, Box::new(copies))
    }

    fn of(
        context: &'c Context,
        device: Device,
        mut copies: Box<dyn Copies<'c> + 'c>,
    ) -> Result<Option<Self>> {
        let graph = context.graph(&copies.outputs());
        if !device.supports_all(&graph) {
            return Ok(None);
        }
        context.allocate(device.buffer_type(), Usage::Compute)?;
        copies.fill();
        let workload = Self { copies, graph };
        workload.poison();
        Ok(Some(workload))
    }

    /// The graph to compute.
    pub fn graph(&self) -> &Graph<'c> {
        &self.graph
    }

    /// Spoils the results, so that only a later run can make them right.
    pub fn poison(&self) {
        self.graph.nodes().for_each(Tensor::poison);
    }

    /// Spoils what [`spot_check`](Self::spot_check) reads.
    pub fn poison_spots(&self) {
        self.copies.outputs()[0].poison();
    }

    /// Checks a few rows of the first copy, which is quick enough to do for every kernel.
    pub fn spot_check(&self) -> Result<f64> {
        self.copies.spot_check()
    }

    /// Checks the first and the last copy, and returns the larger RMS error.
    pub fn check(&self) -> Result<f64> {
        let first = self.copies.check(0)?;
        match self.copies.outputs().len() - 1 {
            0 => Ok(first),
            last => Ok(first.max(self.copies.check(last)?)),
        }
    }
}

//! Tensors with poison on both sides, so that a stray read spoils a result and a stray write shows.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use ggml_rs_client::{Backend, Buffer, Context, Format, Graph, Host, Tensor, Usage};

/// A multiple of any device's alignment.
const GUARD_BYTES: usize = 1024;
const POISON: u8 = 0xFF;

/// Gives each tensor a guarded buffer of its own, and computes graphs of them.
pub struct Scene<'c> {
    backend: &'c Backend,
    pub context: &'c Context,
    guards: RefCell<Vec<Tensor<'c>>>,
}

impl<'c> Scene<'c> {
    /// Runs `test` in an empty scene, whose memory is freed afterwards.
    pub fn with(backend: &Backend, test: impl FnOnce(&Scene) -> Result<()>) -> Result<()> {
        let context = Context::new(backend.device().host());
        test(&Scene { backend, context: &context, guards: RefCell::default() })
    }

    pub fn host(&self) -> &'static Host {
        self.backend.device().host()
    }

    /// A tensor in a buffer of weights.
    pub fn weights(&self, format: Format, shape: &[usize]) -> Result<Tensor<'c>> {
        let tensor = self.context.tensor(format, shape);
        self.overlay(&[tensor], Usage::Weights)?;
        Ok(tensor)
    }

    /// An F32 tensor that is not a weight.
    pub fn input(&self, shape: &[usize]) -> Result<Tensor<'c>> {
        self.place(self.context.tensor(Format::F32, shape))
    }

    /// Gives memory to an op's result.
    pub fn place(&self, tensor: Tensor<'c>) -> Result<Tensor<'c>> {
        self.overlay(&[tensor], Usage::Compute)?;
        Ok(tensor)
    }

    /// Gives all of `tensors` the same address.
    pub fn overlay(&self, tensors: &[Tensor<'c>], usage: Usage) -> Result<()> {
        let memory = self.backend.device().buffer_type();
        let largest = tensors.iter().map(|&tensor| memory.size_of(tensor)).max().unwrap_or(0);
        let end = GUARD_BYTES + largest.next_multiple_of(size_of::<i16>());
        let buffer = self.buffer(end + GUARD_BYTES, usage)?;
        tensors.iter().try_for_each(|&tensor| buffer.place(tensor, GUARD_BYTES))?;
        for offset in [0, end] {
            let guard = self.context.tensor(Format::I16, &[GUARD_BYTES / size_of::<i16>()]);
            buffer.place(guard, offset)?;
            self.guards.borrow_mut().push(guard);
        }
        Ok(())
    }

    /// Poisoned device memory without guards.
    pub fn buffer(&self, bytes: usize, usage: Usage) -> Result<Buffer<'c>> {
        let buffer = self.context.buffer(self.backend.device().buffer_type(), bytes, usage)?;
        buffer.clear(POISON);
        Ok(buffer)
    }

    /// The graph of `output`, which the device must accept.
    pub fn graph(&self, output: Tensor<'c>) -> Result<Graph<'c>> {
        self.graph_after(None, output)
    }

    /// The same, but starting with `first`, which is not thereby an output.
    pub fn graph_after(&self, first: Option<Tensor<'c>>, output: Tensor<'c>) -> Result<Graph<'c>> {
        let graph = self.context.ordered_graph(first.as_slice(), &[output]);
        ensure!(self.backend.device().supports_all(&graph), "the device refused the op");
        Ok(graph)
    }

    /// Computes a graph, and checks that it wrote nothing beside its tensors.
    pub fn compute(&self, graph: &Graph) -> Result<()> {
        self.backend.compute(graph)?;
        for guard in self.guards.borrow().iter() {
            ensure!(
                guard.get::<u8>() == [POISON; GUARD_BYTES],
                "memory beside a tensor was written"
            );
        }
        Ok(())
    }

    /// Places an op's result, computes it once and reads it.
    pub fn evaluate(&self, output: Tensor<'c>) -> Result<Vec<f32>> {
        self.compute(&self.graph(self.place(output)?)?)?;
        Ok(output.get())
    }
}

//! The weights of a matmul's copies, which workloads with any number of tokens can share.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::Result;
use ggml_rs_dispatch::{Key, Matrix};

use crate::api::TensorPtr;
use crate::case::MatmulCase;
use crate::{Context, Device, Tensor, Usage, random};

/// Copies of a matmul's weights on a device, in a buffer that is marked as a model's is.
pub struct Weights {
    pub(super) device: Device,
    /// With one token, which nothing here depends on.
    matmul: MatmulCase,
    context: Rc<Context>,
    /// For each copy, the gate if there is one and then the up weights.
    tensors: Vec<TensorPtr>,
    bytes: OnceCell<Vec<u8>>,
}

impl Weights {
    /// Reserves their memory. The values are drawn once a device has accepted the op.
    pub fn new(device: Device, key: Key, copies: usize) -> Result<Rc<Self>> {
        let (matmul, context) = (MatmulCase { key, tokens: 1 }, Context::new(device.host()));
        let shape = [key.matrix.depth, key.matrix.rows, matmul.experts()];
        let tensor = |_| context.tensor(key.format, &shape).raw;
        let tensors = (0..copies * matmul.lanes()).map(tensor).collect();
        context.allocate(device.buffer_type(), Usage::Weights)?;
        let (context, bytes) = (Rc::new(context), OnceCell::new());
        Ok(Rc::new(Self { device, matmul, context, tensors, bytes }))
    }

    /// The matmul that they are for.
    pub fn key(&self) -> Key {
        self.matmul.key
    }

    /// How many there are.
    pub fn copies(&self) -> usize {
        self.tensors.len() / self.matmul.lanes()
    }

    /// One copy's tensors, for use in `context`.
    pub(super) fn lanes<'c>(&self, context: &'c Context, copy: usize) -> Vec<Tensor<'c>> {
        let lanes = &self.tensors[copy * self.matmul.lanes()..][..self.matmul.lanes()];
        lanes.iter().map(|&raw| context.borrow(&self.context, raw)).collect()
    }

    /// The rows of all matrices, of which copy `i` starts at row `i`. The first call uploads them.
    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(|| {
            let Key { format, matrix: Matrix { depth, rows }, .. } = self.key();
            let count = depth * (rows * self.matmul.matrices() + self.copies());
            let bytes = random::weights(self.device.host(), format, count, 1);
            for (copy, lanes) in self.tensors.chunks(self.matmul.lanes()).enumerate() {
                let mut rest = &bytes[copy * self.matmul.row_bytes()..];
                for tensor in lanes.iter().map(|&raw| Tensor { context: &self.context, raw }) {
                    tensor.set(rest.split_off(..tensor.bytes()).expect("enough were drawn"));
                }
            }
            bytes
        })
    }
}

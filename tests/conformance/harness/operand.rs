//! A tensor that is filled with random values.

use anyhow::Result;
use ggml_rs_client::{Format, Tensor, random};

use super::Scene;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Weights,
    Activations,
}

pub struct Operand<'c> {
    pub tensor: Tensor<'c>,
    storage: Tensor<'c>,
    format: Format,
    shape: [usize; 4],
    role: Role,
    /// Bytes of poison before each row.
    gap: usize,
}

impl<'c> Operand<'c> {
    pub fn new(
        scene: &Scene<'c>,
        format: Format,
        shape: [usize; 4],
        role: Role,
        strided: bool,
    ) -> Result<Self> {
        let gap_elements = if strided { format.block_elements() as usize } else { 0 };
        let bytes = |elements: usize| format.row_bytes(elements as u64) as usize;
        let stored = [shape[0] + gap_elements, shape[1], shape[2], shape[3]];
        let storage = match role {
            Role::Weights => scene.weights(format, &stored)?,
            Role::Activations => scene.input(&stored)?,
        };
        let gap = bytes(gap_elements);
        let tensor = if strided {
            storage.view(&shape, bytes(stored[0]), gap).attach_view()?
        } else {
            storage
        };
        Ok(Self { tensor, storage, format, shape, role, gap })
    }

    /// Uploads random contents and returns their values.
    pub fn draw(&self, scene: &Scene, seed: u64) -> Vec<f32> {
        let count = self.shape.iter().product();
        let bytes = match self.role {
            Role::Weights => random::weights(scene.host(), self.format, count, seed),
            Role::Activations => bytemuck::cast_slice(&self.activations(count, seed)).to_vec(),
        };
        let gap = vec![0xFF; self.gap];
        let rows = bytes.chunks(self.format.row_bytes(self.shape[0] as u64) as usize);
        self.storage.set(&rows.flat_map(|row| [&gap[..], row]).collect::<Vec<_>>().concat());
        scene.host().to_float(self.format, &bytes)
    }

    /// Neighbouring tokens differ in size, so that a scale taken from the wrong one shows.
    fn activations(&self, count: usize, seed: u64) -> Vec<f32> {
        let mut values = random::values(count, seed, random::normal);
        for (token, size) in
            values.chunks_mut(self.shape[0]).zip([1.0, 5.0, 0.2].into_iter().cycle())
        {
            token.iter_mut().for_each(|value| *value *= size);
        }
        values
    }
}

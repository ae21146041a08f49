//! Which experts each token goes to.

use anyhow::Result;
use ggml_rs_client::{Format, Tensor, random};

use super::Scene;

#[derive(Clone, Copy, Debug)]
pub enum Routing {
    /// Different experts for each token, all equally likely.
    Even,
    /// Every token goes to the last expert, few go to the first ones and none to expert 0.
    Skewed,
    /// Every third slot, and all of every fourth token's, is -1.
    Skipping,
    /// Every other token has one expert in all its slots.
    Repeating,
}

#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub count: usize,
    /// The slots of each token.
    pub used: usize,
    /// Whether a token's slots read one row of activations, not one each.
    pub share_input: bool,
    pub routing: Routing,
}

impl Experts {
    pub fn new(count: usize, used: usize, routing: Routing) -> Self {
        Self { count, used, share_input: true, routing }
    }

    /// The rows of activations for each token.
    pub fn inputs(&self) -> usize {
        if self.share_input { 1 } else { self.used }
    }

    /// The expert of each slot of each token.
    pub fn ids(&self, tokens: usize, seed: u64) -> Vec<i32> {
        let mut ids = random::routes(tokens, self.used, self.count, seed);
        let last = self.count as i32 - 1;
        for (token, slots) in ids.chunks_mut(self.used).enumerate() {
            match self.routing {
                Routing::Even => {}
                Routing::Skewed => {
                    let gap = 1 + (token + 1).trailing_zeros() as usize % (self.count - self.used);
                    slots.iter_mut().zip(gap as i32..).for_each(|(id, rank)| *id = last + 1 - rank);
                    slots[0] = last;
                }
                Routing::Skipping if token % 4 == 1 => slots.fill(-1),
                Routing::Skipping => {
                    slots.iter_mut().skip(token % 3).step_by(3).for_each(|id| *id = -1)
                }
                Routing::Repeating if token % 2 == 0 => slots.fill(slots[0]),
                Routing::Repeating => {}
            }
        }
        ids
    }
}

/// The ids on the device. Like a router's, they are the first columns of a wider tensor.
pub struct Routes<'c> {
    pub ids: Tensor<'c>,
    storage: Tensor<'c>,
    experts: Experts,
    tokens: usize,
}

impl<'c> Routes<'c> {
    pub fn new(scene: &Scene<'c>, experts: Experts, tokens: usize) -> Result<Self> {
        let width = experts.used + 1;
        let storage = scene.place(scene.context.tensor(Format::I32, &[width, tokens]))?;
        let ids =
            storage.view(&[experts.used, tokens], width * size_of::<i32>(), 0).attach_view()?;
        Ok(Self { ids, storage, experts, tokens })
    }

    /// Uploads fresh ids and returns them.
    pub fn draw(&self, seed: u64) -> Vec<i32> {
        let ids = self.experts.ids(self.tokens, seed);
        let rows = ids.chunks(self.experts.used).flat_map(|slots| [slots, &[0]]);
        self.storage.set(&rows.collect::<Vec<_>>().concat());
        ids
    }
}

//! Places a case's tensors with guards between them, and finds writes that strayed.

use std::ops::Range;

use anyhow::{Result, ensure};
use ggml_rs_ops::case::{Node, Scene};

use crate::{BufferType, Context, Format, Tensor, Usage};

/// The least gap around each tensor, and a multiple of every backend's alignment.
const GUARD_BYTES: usize = 1024;
/// NaN as a float and -1 as an index, so a stray read spoils the result too.
const POISON: u8 = 0xff;

/// The buffers of a case: one for weights, and one for the rest.
pub struct Layout<'c>([Arena<'c>; 2]);

struct Arena<'c> {
    /// All of the buffer, as one tensor.
    whole: Tensor<'c>,
    /// What it held at first.
    image: Vec<u8>,
    /// The nodes that own memory in it, and where.
    places: Vec<(usize, Range<usize>)>,
}

impl<'c> Layout<'c> {
    /// Gives memory to `tensors`, which are those of `scene`, and uploads the inputs.
    pub fn place(
        context: &'c Context,
        memory: BufferType,
        scene: &Scene,
        tensors: &[Tensor<'c>],
    ) -> Result<Self> {
        let arena = |is_weight, usage| -> Result<_> {
            let (mut image, mut places) = (vec![POISON; GUARD_BYTES], Vec::new());
            for node in owners(scene).filter(|node| node.is_weight == is_weight) {
                let (start, tensor) = (image.len(), tensors[node.value.node]);
                places.push((node.value.node, start..start + tensor.bytes()));
                image.extend(&node.bytes);
                let end = (start + memory.size_of(tensor)).next_multiple_of(GUARD_BYTES);
                image.resize(end + GUARD_BYTES, POISON);
            }
            let buffer = context.buffer(memory, image.len(), usage)?;
            let whole = context.tensor(Format::F32, &[image.len() / 4]);
            buffer.place(whole, 0)?;
            whole.set(&image);
            for (node, place) in &places {
                buffer.place(tensors[*node], place.start)?;
            }
            // A backend may have cleared the padding of its tensors.
            Ok(Arena { whole, image: whole.get(), places })
        };
        let arenas = [arena(true, Usage::Weights)?, arena(false, Usage::Any)?];
        for node in scene.nodes.iter().filter(|node| node.value.owner != node.value.node) {
            tensors[node.value.node].attach_view()?;
        }
        Ok(Self(arenas))
    }

    /// The bytes that each node owns now.
    ///
    /// # Errors
    /// If a guard has changed, or an input that no op overwrites.
    pub fn read_back(&self, scene: &Scene) -> Result<Vec<Vec<u8>>> {
        let mut contents = vec![Vec::new(); scene.nodes.len()];
        for Arena { whole, image, places } in &self.0 {
            let mut found = whole.get::<u8>();
            for (node, place) in places {
                contents[*node] = found[place.clone()].to_vec();
                if scene.nodes.iter().any(|it| it.value.owner == *node && it.call.writes()) {
                    found[place.clone()].copy_from_slice(&image[place.clone()]);
                }
            }
            ensure!(found == *image, "memory outside the results was written");
        }
        Ok(contents)
    }
}

fn owners<'s>(scene: &'s Scene) -> impl Iterator<Item = &'s Node> {
    scene.nodes.iter().filter(|node| node.value.owner == node.value.node)
}

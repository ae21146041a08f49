//! The launches of a tensor-core matmul: sort the routes if there are any, convert the activations,
//! multiply, and add up the splits if there are several.

use std::ops::Range;

use ggml_rs_core::{Caps, Geometry, Kernel, Refusal};

use super::kernels::{self, CONVERT_THREADS, SORT_THREADS, SUM_THREADS};
use super::{Instruction, Overlap, TensorCore, imma, stream};
use crate::common::checks::require;
use crate::matmul::{Matmul, Shape, count};

/// The converted activations that blocks running together should share. It is a sixth of an H100's
/// cache, which leaves room for the weights and the output that stream through.
const BAND_BYTES: u64 = 8 << 20;

/// Offsets into scratch of the fields of `TensorCoreArgs`. The converted activations come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ScratchLayout {
    pub lines: u64,
    pub partial_sums: u64,
    pub expert_tiles: u64,
    pub plane_lines: u64,
    pub total: u64,
}

/// A tensor-core matmul, which runs in passes over as many token tiles as fit in scratch.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorCorePlan {
    /// The parameters, with the number of splits that the rows really have.
    pub choice: TensorCore,
    /// Gathers each expert's tokens, once for all passes.
    pub sort_routes: Option<(Kernel, Geometry)>,
    /// Converts the activations, unless an earlier matmul has left them in scratch.
    pub convert: Option<Kernel>,
    /// Multiplies.
    pub multiply: Kernel,
    /// Adds up the splits.
    pub sum_splits: Option<Kernel>,
    /// Whom it runs beside.
    pub overlap: Overlap,
    /// The use of scratch.
    pub scratch: ScratchLayout,
    /// Token tiles in a plane.
    pub plane_tiles: u32,
    /// Token tiles that sweep the weights together.
    pub band_tiles: u32,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Chunks in a row.
    pub chunks: u32,
    /// Chunks in each split but the last.
    pub split_chunks: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
    token_tiles: u32,
    pass_tiles: u32,
    pair_blocks: u32,
    convert_threads: u32,
    /// With routes, the rows of the input. Every pass converts each for the planes that read it.
    routed_rows: Option<u32>,
    /// The card's SMs, if two blocks may share an item to fill a last wave.
    halving_sms: Option<u32>,
    /// The multiplying launch, with the most blocks that it may have.
    geometry: Geometry,
}

/// One pass of a [`TensorCorePlan`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Pass {
    pub token_tiles: Range<u32>,
    pub convert: Geometry,
    pub multiply: Geometry,
    pub sum_splits: Geometry,
}

impl TensorCore {
    pub(crate) fn plan(
        &self,
        op: &Matmul,
        shape: &Shape,
        caps: &Caps,
        scratch_limit: u64,
    ) -> Result<TensorCorePlan, Refusal> {
        self.check(op, shape, caps)?;
        let chunks = shape.chunks();
        let split_chunks = chunks.div_ceil(self.splits);
        let choice = Self { splits: chunks.div_ceil(split_chunks), ..*self };
        let is_split = choice.splits > 1;
        let token_tiles = count(self.token_tiles(shape))?;
        let row_tiles = self.row_tiles(shape, caps);
        let (scratch, pass_tiles) = choice.lay_out(shape, token_tiles, scratch_limit)?;
        let items = count(u64::from(pass_tiles) * u64::from(row_tiles) * u64::from(choice.splits))?;
        let resident_blocks = caps.sms * self.resident(shape, caps);
        // Blocks that start early would pair up on the first SMs to be free, and leave others idle.
        let needs_own_sm = self.instruction.is_wgmma() && caps.uses_pdl() && items <= caps.sms;
        let claimed = if needs_own_sm { caps.unshared_bytes() } else { 0 };

        // How many routed tiles there are is known only on the device, so they form no bands.
        let band_tiles = match shape.experts {
            Some(_) => 1,
            None => count(BAND_BYTES / self.converted_bytes(shape))?.clamp(1, pass_tiles),
        };
        Ok(TensorCorePlan {
            choice,
            sort_routes: shape.experts.map(|n| sort_routes(n, shape, caps)).transpose()?,
            convert: Some(kernels::convert(self.instruction, shape.format)),
            multiply: kernels::multiply(
                self.instruction,
                shape.format,
                self.tokens,
                caps.architecture,
            ),
            sum_splits: is_split.then(kernels::sum_splits),
            overlap: Overlap::Alone,
            scratch,
            plane_tiles: shape.tokens.div_ceil(self.tokens),
            band_tiles,
            row_tiles,
            chunks,
            split_chunks,
            slot_bytes: shape.row_slot_bytes(),
            token_tiles,
            pass_tiles,
            pair_blocks: if is_split { shape.pairs.div_ceil(SUM_THREADS) } else { 0 },
            convert_threads: convert_threads(shape, caps),
            routed_rows: shape.experts.map(|_| distinct_rows(op, shape)),
            halving_sms: (self.instruction == Instruction::Imma && shape.experts.is_none())
                .then_some(caps.sms),
            geometry: Geometry {
                blocks: match self.instruction {
                    Instruction::Wgmma => resident_blocks,
                    Instruction::Stream => {
                        items.div_ceil(stream::MOST_ITEMS).next_multiple_of(resident_blocks)
                    }
                    _ => u32::MAX,
                },
                threads: self.threads(caps),
                shared_bytes: self.shared_bytes(shape, caps).max(claimed),
            },
        })
    }

    /// The converted activations of one tile.
    fn converted_bytes(&self, shape: &Shape) -> u64 {
        let groups = shape.chunks() * kernels::chunk_groups(shape.format);
        u64::from(self.tokens * self.instruction.line_bytes()) * u64::from(groups)
    }

    /// The use of scratch, and the token tiles of a pass.
    fn lay_out(
        &self,
        shape: &Shape,
        token_tiles: u32,
        limit: u64,
    ) -> Result<(ScratchLayout, u32), Refusal> {
        let tokens = u64::from(self.tokens);
        let (expert_tiles, plane_lines) = match shape.experts {
            Some(_) => (8 * (u64::from(token_tiles) + 1), 4 * u64::from(shape.planes)),
            None => (0, 0),
        };

        // For each tile of a pass.
        let (converted, lines) = (self.converted_bytes(shape), 8 * tokens);
        let stored_splits = if self.splits > 1 { self.splits } else { 0 };
        let sums = tokens * 8 * u64::from(stored_splits) * u64::from(shape.pairs);

        let room = limit.saturating_sub(expert_tiles + plane_lines);
        let tiles = (room / (converted + lines + sums)).min(token_tiles.into());
        require(tiles > 0, "a tile that does not fit in scratch")?;
        let pass = tiles * (converted + lines + sums);
        let layout = ScratchLayout {
            lines: tiles * converted,
            partial_sums: tiles * (converted + lines),
            expert_tiles: pass,
            plane_lines: pass + expert_tiles,
            total: pass + expert_tiles + plane_lines,
        };
        Ok((layout, count(tiles)?))
    }
}

fn sort_routes(experts: u32, shape: &Shape, caps: &Caps) -> Result<(Kernel, Geometry), Refusal> {
    // A count and a position for each expert, and for none.
    let shared_bytes = count(8 * (u64::from(experts) + 1))?;
    require(shared_bytes <= caps.shared_bytes, "too many experts to sort")?;
    let threads = shape
        .planes
        .max(experts)
        .next_multiple_of(caps.warp_size)
        .min(SORT_THREADS.min(caps.max_threads));
    Ok((kernels::sort_routes(), Geometry { blocks: 1, threads, shared_bytes }))
}

/// The rows of a routed matmul's input. A token's slots may all have the same one.
fn distinct_rows(Matmul { input, output, .. }: &Matmul, shape: &Shape) -> u32 {
    let is_shared = input.shape[1] == 1 || input.strides[1] == 0;
    shape.planes / if is_shared { output.shape[1] as u32 } else { 1 }
}

/// A thread takes 16 activations at a time. With many tokens, smaller blocks overlap one token's
/// stores with another's loads.
fn convert_threads(shape: &Shape, caps: &Caps) -> u32 {
    let is_crowded = shape.tokens.saturating_mul(shape.planes) > 2 * caps.sms;
    let most = if is_crowded { CONVERT_THREADS / 2 } else { CONVERT_THREADS };
    // One warp finds the largest of all the warps' values.
    let most = most.min(caps.max_threads).min(caps.warp_size.pow(2));
    (shape.chunks() * shape.chunk_elements() / 16).next_multiple_of(caps.warp_size).min(most)
}

impl TensorCorePlan {
    /// Whether all of the input is read before any output is written.
    pub(crate) fn is_one_pass(&self) -> bool {
        self.pass_tiles == self.token_tiles
    }

    /// Whether scratch then holds the activations as `next`, a matmul of the same input, needs them.
    pub(crate) fn leaves_input_of(&self, next: &Self) -> bool {
        (&self.convert, self.choice.tokens) == (&next.convert, next.choice.tokens)
            && self.is_one_pass()
            && next.is_one_pass()
    }

    /// Has this matmul use the sorted routes of `earlier`, which runs just before it. They then lie
    /// past all else that either keeps in scratch.
    pub(crate) fn take_routes_from(&mut self, earlier: &mut Self) {
        let start = self.scratch.expert_tiles.max(earlier.scratch.expert_tiles);
        self.sort_routes = None;
        for scratch in [&mut self.scratch, &mut earlier.scratch] {
            let shift = start - scratch.expert_tiles;
            scratch.expert_tiles += shift;
            scratch.plane_lines += shift;
            scratch.total += shift;
        }
    }

    /// The launches of the first pass, which is the largest.
    pub(crate) fn launches(&self) -> Vec<(&Kernel, Geometry)> {
        let pass = self.passes().next().expect("the output has an element");
        let sort = self.sort_routes.iter().map(|(kernel, geometry)| (kernel, *geometry));
        let convert = self.convert.iter().map(|kernel| (kernel, pass.convert));
        let sums = self.sum_splits.iter().map(|kernel| (kernel, pass.sum_splits));
        sort.chain(convert).chain([(&self.multiply, pass.multiply)]).chain(sums).collect()
    }

    /// The passes, in order.
    pub fn passes(&self) -> impl Iterator<Item = Pass> {
        (0..self.token_tiles).step_by(self.pass_tiles as usize).map(|first| {
            let tiles = self.pass_tiles.min(self.token_tiles - first);
            let lines = tiles * self.choice.tokens;
            let items = tiles * self.row_tiles * self.choice.splits;
            // `matmul_stream` may give each of an item's warpgroups a block.
            let is_streamed = self.choice.instruction == Instruction::Stream;
            let pieces = if is_streamed { self.choice.row_warps / 4 } else { 1 };
            let blocks = items.saturating_mul(pieces)
                + self.halving_sms.map_or(0, |sms| imma::halved(items, sms));
            Pass {
                token_tiles: first..first + tiles,
                // Shared memory holds a word for each warp, and one more with a norm.
                convert: Geometry {
                    blocks: self.routed_rows.unwrap_or(lines),
                    threads: self.convert_threads,
                    shared_bytes: 256,
                },
                multiply: Geometry { blocks: blocks.min(self.geometry.blocks), ..self.geometry },
                sum_splits: Geometry {
                    blocks: lines * self.pair_blocks,
                    threads: SUM_THREADS,
                    shared_bytes: 0,
                },
            }
        })
    }
}

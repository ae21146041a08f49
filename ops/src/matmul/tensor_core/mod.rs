//! Matmuls of tiles, on tensor cores or with dot products: their parameters, and which combinations of them can run.

pub(crate) mod imma;
mod instruction;
mod kernels;
mod launches;
mod stream;
pub mod wgmma_args;

use ggml_rs_core::{Caps, Format, Refusal};

pub use self::instruction::Instruction;
use self::kernels::chunk_groups;
use super::{Shape, count};
use crate::common::Precision;
use crate::common::checks::require;
use crate::matmul::Matmul;

pub(crate) use self::kernels::{all as kernels, normed};
pub use self::launches::{Pass, ScratchLayout, TensorCorePlan};
pub use self::wgmma_args::Overlap;

/// Parameters of a tensor-core matmul. Only `parts` and `splits` change the order of summation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorCore {
    /// The kernel.
    pub instruction: Instruction,
    /// Tokens in a tile; one of [`Instruction::widths`].
    pub tokens: u32,
    /// Warps of a block that take different rows. For wgmma, a multiple of 4.
    pub row_warps: u32,
    /// Warps of a block that share rows and take chunks in turn. Above 1 only for convert
    /// `mma.sync` tiles.
    pub parts: u32,
    /// The most blocks between which rows are cut, so that few tiles still fill the device.
    pub splits: u32,
    /// Chunks of weights in flight or in shared memory, from 1 to 4. NVIDIA's instructions only;
    /// else 1.
    pub weight_stages: u32,
    /// Stages of activations in flight or in shared memory. Likewise.
    pub activation_stages: u32,
}

impl Instruction {
    /// An unsplit tile. If it has a ring of activations, [`TensorCore::fill_shared_memory`] has to
    /// size that.
    pub(crate) fn tile(self, tokens: u32, row_warps: u32) -> TensorCore {
        let (weight_stages, activation_stages) = if self.is_direct() { (1, 1) } else { (2, 0) };
        TensorCore {
            instruction: self,
            tokens,
            row_warps,
            parts: 1,
            splits: 1,
            weight_stages,
            activation_stages,
        }
    }
}

impl TensorCore {
    fn warps(&self) -> u32 {
        self.row_warps * self.parts
    }

    fn threads(&self, caps: &Caps) -> u32 {
        (self.warps() + self.instruction.producer_warps()) * caps.warp_size
    }

    /// The blocks that one SM has registers for.
    pub(crate) fn most_resident(&self) -> u32 {
        let producers = self.instruction.producer_warps();
        (self.instruction.max_warps(self.tokens) + producers) / (self.warps() + producers)
    }

    fn stage_groups(&self, format: Format, caps: &Caps) -> u32 {
        self.instruction.stage_groups(format, self.tokens, caps.architecture)
    }

    /// Shared memory of one block.
    pub(crate) fn shared_bytes(&self, shape: &Shape, caps: &Caps) -> u32 {
        let span = self.tokens * self.instruction.line_bytes();
        if let Some(direct) = self.instruction.direct() {
            return direct.sharers * (span + direct.padding_bytes)
                + self.row_warps * self.instruction.byte_rows_bytes();
        }
        if self.instruction == Instruction::Imma {
            return imma::shared_bytes(shape.format, caps.architecture);
        }
        let stage = self.stage_groups(shape.format, caps) * span;
        let barriers = match self.instruction {
            Instruction::Wgmma => 16 * self.activation_stages + 32 * self.warps(),
            Instruction::Stream => stream::LIST_BYTES + stream::BARRIER_BYTES,
            _ => 0,
        };
        let warp_rows = 2 * self.instruction.warp_pairs(self.tokens, caps);
        let rings = barriers
            + self.activation_stages * self.parts * stage
            + self.weight_stages * self.warps() * warp_rows * shape.row_slot_bytes();
        // The parts' sums replace the rings.
        let sums = if self.parts > 1 { self.warps() * 16 * self.tokens * 4 } else { 0 };
        rings.max(sums)
    }

    /// The blocks that one SM has registers and shared memory for.
    pub(crate) fn resident(&self, shape: &Shape, caps: &Caps) -> u32 {
        let shared_bytes = self.shared_bytes(shape, caps);
        (1..=self.most_resident())
            .rfind(|&blocks| shared_bytes <= caps.shared_share(blocks))
            .unwrap_or(0)
    }

    /// Whether all items are equally long, as `matmul_stream` needs.
    pub(crate) fn has_equal_splits(&self, shape: &Shape) -> bool {
        shape.chunks().is_multiple_of(self.splits)
    }

    pub(crate) fn row_tiles(&self, shape: &Shape, caps: &Caps) -> u32 {
        shape.pairs.div_ceil(self.instruction.warp_pairs(self.tokens, caps) * self.row_warps)
    }

    /// The tiles of tokens; with routes, the most that there can be.
    pub(crate) fn token_tiles(&self, shape: &Shape) -> u64 {
        let (planes, width) = (u64::from(shape.planes), u64::from(self.tokens));
        match shape.experts {
            // Every expert, and the planes with none, can leave a tile nearly empty.
            Some(experts) => planes.min((planes + (u64::from(experts) + 1) * (width - 1)) / width),
            None => planes * u64::from(shape.tokens.div_ceil(self.tokens)),
        }
    }

    /// The depths of the activations' ring that the kernel can work with.
    fn allows_stages(&self, format: Format, caps: &Caps) -> bool {
        match self.instruction {
            Instruction::Wgmma => (3..=16).contains(&self.activation_stages),
            Instruction::Stream => (2..=stream::MOST_STAGES).contains(&self.activation_stages),
            Instruction::Mma => {
                // Weights ride in the activations' groups of copies, so they must be requested
                // at least as many steps ahead.
                let chunk_steps = chunk_groups(format) / self.stage_groups(format, caps);
                (2..=5).contains(&self.activation_stages)
                    && self.activation_stages - 1 <= self.weight_stages * chunk_steps
            }
            Instruction::Imma => {
                Self { splits: 1, ..*self } == imma::tile(self.tokens, caps.architecture)
            }
            _ => self.activation_stages == 1 && self.weight_stages == 1,
        }
    }

    /// With the deepest useful ring of activations that leaves room for `resident` blocks.
    pub(crate) fn fill_shared_memory(
        self,
        shape: &Shape,
        caps: &Caps,
        resident: u32,
    ) -> Option<Self> {
        (1..=6).rev().map(|activation_stages| Self { activation_stages, ..self }).find(|choice| {
            choice.allows_stages(shape.format, caps)
                && choice.shared_bytes(shape, caps) <= caps.shared_share(resident)
        })
    }

    fn check(&self, op: &Matmul, shape: &Shape, caps: &Caps) -> Result<(), Refusal> {
        let format = shape.format;
        let is_built = self.instruction.widths(format, caps.architecture).contains(&self.tokens);
        require(is_built, "a tile that this device has no kernel for")?;
        require(self.instruction != Instruction::Xmx || caps.has_matrix_unit, "no matrix engines")?;
        require(shape.depth > 0, "empty rows")?;
        let is_mapped = self.instruction != Instruction::Stream || shape.row_classes.is_some();
        require(is_mapped, "rows that TMA cannot describe")?;
        require(format.is_quantized() || shape.wide_weights, "unaligned rows")?;
        let has_whole_pieces = format.row_bytes(shape.depth.into()).is_multiple_of(16);
        let is_staged = !self.instruction.is_direct();
        require(format.is_quantized() || is_staged || has_whole_pieces, "ragged rows")?;
        let kept = match (self.instruction, format) {
            _ if self.instruction.takes_bytes() => Precision::Any,
            (_, Format::BF16 | Format::F32) => Precision::BF16,
            _ => Precision::F16,
        };
        require(op.precision <= kept, "activations that may not be converted")?;
        for tensor in op.addend.iter().chain(op.gate_values()).chain([&op.output]) {
            count(tensor.strides[1])?;
        }

        let has_chunk_stages = self.stage_groups(format, caps) == chunk_groups(format);
        let has_one_strip = self.instruction.strips(self.tokens, caps.architecture) == 1;
        let fits_instruction = match self.instruction {
            Instruction::Wgmma => self.row_warps.is_multiple_of(4) && self.parts == 1,
            Instruction::Stream => {
                self.row_warps.is_multiple_of(4) && self.parts == 1 && self.has_equal_splits(shape)
            }
            Instruction::Mma => self.parts == 1 || has_chunk_stages && has_one_strip,
            _ => self.parts == 1,
        };
        require(
            fits_instruction
                && (1..=self.instruction.max_warps(self.tokens))
                    .contains(&self.row_warps.saturating_mul(self.parts))
                && self.threads(caps) <= caps.max_threads
                && (1..=4).contains(&self.weight_stages)
                && self.allows_stages(format, caps)
                && (self.splits == 1 || self.splits > 1 && shape.experts.is_none()),
            "parameters out of range",
        )?;
        require(self.resident(shape, caps) > 0, "stages beyond shared memory")
    }
}

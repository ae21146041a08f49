//! What every product kernel requires of its operands, and the sizes that plans work with.

use super::{QUANTIZED, count, require};
use crate::{Format, MulMat, Refusal};

/// The sizes of a product that has passed the checks common to all kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The format of the weights.
    pub format: Format,
    /// K, the length of the sums.
    pub depth: u32,
    /// Pairs of weight rows: two neighbours, or a gate row and its up row.
    pub pairs: u32,
    /// Rows of the input in each plane.
    pub tokens: u32,
    /// Matrices in the output.
    pub planes: u32,
    /// Whether all weights are in packed rows aligned to 16 bytes.
    pub wide_weights: bool,
}

impl Shape {
    pub(super) fn of(op: &MulMat) -> Result<Self, Refusal> {
        let MulMat { weights, input, output, .. } = op;
        let format = weights.format;
        if !format.is_float() && !QUANTIZED.contains(&format) {
            return Err(Refusal::Format("weights", format));
        }
        if !input.format.is_float() {
            return Err(Refusal::Format("activations", input.format));
        }
        if output.format != Format::F32 {
            return Err(Refusal::Format("a product", output.format));
        }

        let [depth, rows, ..] = weights.shape;
        let repeats = |d: usize| {
            weights.shape[d] > 0 && input.shape[d].is_multiple_of(weights.shape[d])
        };
        require(
            input.shape[0] == depth
                && depth.is_multiple_of(format.block_elements())
                && output.shape == [rows, input.shape[1], input.shape[2], input.shape[3]]
                && repeats(2)
                && repeats(3),
            "operands whose shapes do not match",
        )?;
        require(output.has_packed_rows(), "a transposed output")?;
        require(!format.is_quantized() || weights.has_packed_rows(), "transposed blocks")?;

        let gate = op.gate.as_ref().map(|gate| &gate.weights);
        require(
            gate.is_none_or(|g| (g.format, g.shape, g.strides) == (format, weights.shape, weights.strides)),
            "gate and up weights that differ in format or layout",
        )?;
        require(
            op.addend.is_none_or(|addend| {
                let fits = |d: usize| addend.shape[d] == 1 || addend.shape[d] == output.shape[d];
                addend.format == Format::F32 && (0..4).all(fits)
            }),
            "an addend that is not F32 or does not broadcast",
        )?;
        let mut operands = [weights, input, output].into_iter().chain(gate).chain(&op.addend);
        require(operands.all(|tensor| tensor.is_aligned()), "an operand with misaligned blocks")?;

        // Kernels hold offsets within a row in 31 bits, whatever its format.
        count(4 * depth)?;
        Ok(Self {
            format,
            depth: count(depth)?,
            pairs: if gate.is_some() { count(rows)? } else { count(rows)?.div_ceil(2) },
            tokens: count(input.shape[1])?,
            planes: count(output.planes())?,
            wide_weights: weights.has_packed_rows()
                && [weights].into_iter().chain(gate).all(|tensor| tensor.rows_aligned_to(16)),
        })
    }

    /// Elements in the part of a row that four lanes decode together: `Chunk` in `staging.h`.
    pub(super) fn chunk_elements(&self) -> u32 {
        if self.format.is_quantized() { 256 } else { 128 }
    }

    /// Chunks in a row.
    pub(super) fn chunks(&self) -> u32 {
        self.depth.div_ceil(self.chunk_elements())
    }

    /// Bytes in a chunk.
    pub(super) fn chunk_bytes(&self) -> u32 {
        self.format.row_bytes(self.chunk_elements().into()) as u32
    }

    /// Shared memory for a staged chunk, which may start anywhere in its first 16 bytes.
    pub(super) fn slot_bytes(&self) -> u32 {
        let skew = if self.format.is_quantized() { 16 - self.format.alignment() as u32 } else { 0 };
        (self.chunk_bytes() + skew).next_multiple_of(16)
    }

    /// As [`slot_bytes`](Self::slot_bytes), for slots that hold the same chunk of different rows.
    /// An odd number of 16-byte units puts neighbouring rows in different banks.
    pub(super) fn row_slot_bytes(&self) -> u32 {
        self.slot_bytes() | 16
    }
}

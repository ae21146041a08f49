//! What every matmul kernel requires of its operands, and the sizes that plans work with.

use ggml_rs_core::{FLOATS, Format, QUANTIZED, Refusal, Tensor};

use super::{count, row_maps};
use crate::common::Precision;
use crate::common::checks::require;
use crate::matmul::Matmul;

/// The sizes of a matmul that has passed the checks common to all kernels.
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
    /// Matrices in the output. With routes each slot of each token is a plane of one token.
    pub planes: u32,
    /// The matrices that routes choose from, if there are routes.
    pub experts: Option<u32>,
    /// Whether the last pair has both its rows.
    pub has_whole_pairs: bool,
    /// Whether all weights are in packed rows aligned to 16 bytes.
    pub wide_weights: bool,
    /// Whether they are also in whole pairs of rows and plainly stacked, as Hopper's TMA
    /// needs.
    pub mappable_weights: bool,
    /// The classes of pairs by which TMA can fetch them, even if they are not aligned.
    pub row_classes: Option<u32>,
    /// Whether the weights are quantized, and no hint forbids rounding the activations to 8 bits.
    pub allows_bytes: bool,
}

impl Shape {
    pub(crate) fn of(op: &Matmul) -> Result<Self, Refusal> {
        let Matmul { weights, input, output, .. } = op;
        let format = weights.format;
        if !FLOATS.contains(&format) && !QUANTIZED.contains(&format) {
            return Err(Refusal::Format("weights", format));
        }
        if !input.format.is_float() {
            return Err(Refusal::Format("activations", input.format));
        }
        if output.format != Format::F32 {
            return Err(Refusal::Format("a matmul", output.format));
        }

        let [depth, rows, ..] = weights.shape;
        require(
            input.shape[0] == depth
                && depth.is_multiple_of(format.block_elements())
                && output.shape[0] == rows
                && planes_match(op),
            "operands whose shapes do not match",
        )?;
        require(output.has_packed_rows(), "a transposed output")?;
        require(!format.is_quantized() || weights.has_packed_rows(), "transposed blocks")?;

        let gate = op.gate_matmul().map(|(weights, _)| weights);
        let layout = |tensor: &Tensor| (tensor.format, tensor.shape, tensor.strides);
        require(
            gate.is_none_or(|gate| layout(gate) == layout(weights)),
            "gate and up weights that differ in format or layout",
        )?;
        let mut operands = [weights, input, output].into_iter().chain(gate).chain(&op.routes);
        require(operands.all(Tensor::is_aligned), "an operand with misaligned blocks")?;
        check_epilogue(op)?;

        // Kernels hold offsets within a row in 31 bits, whatever its format.
        count(4 * depth)?;
        let is_routed = op.routes.is_some();
        let has_whole_pairs = gate.is_some() || rows.is_multiple_of(2);
        let wide_weights = weights.has_packed_rows()
            && [weights].into_iter().chain(gate).all(|tensor| tensor.rows_aligned_to(16));
        let row_classes = row_maps::classes(op).filter(|_| has_whole_pairs);
        Ok(Self {
            format,
            depth: count(depth)?,
            pairs: if gate.is_some() { count(rows)? } else { count(rows)?.div_ceil(2) },
            tokens: if is_routed { 1 } else { count(input.shape[1])? },
            planes: count(if is_routed { output.rows() } else { output.planes() })?,
            experts: is_routed.then(|| count(weights.shape[2])).transpose()?,
            has_whole_pairs,
            wide_weights,
            mappable_weights: wide_weights && row_classes == Some(1),
            row_classes,
            allows_bytes: format.is_quantized() && op.precision == Precision::Any,
        })
    }

    /// The tokens that one matrix of weights multiplies; with routes, on average.
    pub(crate) fn batch(&self) -> u32 {
        self.experts.map_or(self.tokens, |experts| self.planes.div_ceil(experts))
    }

    /// Elements in the part of a row that four lanes decode together: `Chunk` in `staging.h`.
    pub(crate) fn chunk_elements(&self) -> u32 {
        match self.format {
            Format::F32 => 64,
            format if format.is_quantized() => 256,
            _ => 128,
        }
    }

    /// Chunks in a row.
    pub(crate) fn chunks(&self) -> u32 {
        self.depth.div_ceil(self.chunk_elements())
    }

    /// Bytes in a chunk.
    pub(crate) fn chunk_bytes(&self) -> u32 {
        self.format.row_bytes(self.chunk_elements().into()) as u32
    }

    /// Shared memory for a staged chunk, which may start anywhere in its first 16 bytes.
    pub(crate) fn slot_bytes(&self) -> u32 {
        let skew = if self.format.is_quantized() { 16 - self.format.alignment() as u32 } else { 0 };
        (self.chunk_bytes() + skew).next_multiple_of(16)
    }

    /// As `slot_bytes`, for slots that hold the same chunk of different rows.
    /// An odd number of 16-byte units puts neighbouring rows in different banks. Rows of 16 or 32
    /// bits do without, as padding would be fetched too; see `fragments.h`.
    pub fn row_slot_bytes(&self) -> u32 {
        self.slot_bytes() | if self.format.is_float() { 0 } else { 16 }
    }
}

fn planes_match(Matmul { weights, input, output, routes, .. }: &Matmul) -> bool {
    let Some(routes) = routes else {
        let repeats =
            |d: usize| weights.shape[d] > 0 && input.shape[d].is_multiple_of(weights.shape[d]);
        return output.shape[1..] == input.shape[1..] && repeats(2) && repeats(3);
    };
    let [_, slots, tokens, _] = output.shape;
    routes.format == Format::I32
        && routes.shape == [slots, tokens, 1, 1]
        && [[1, tokens, 1], [slots, tokens, 1]].iter().any(|rest| input.shape[1..] == *rest)
        && weights.shape[2] > 0
        && weights.shape[3] == 1
        && output.shape[3] == 1
        && output.is_packed()
}

fn check_epilogue(op: &Matmul) -> Result<(), Refusal> {
    let repeats_over = |tensor: &Tensor, shape: [u64; 4]| {
        let fits = |d: usize| tensor.shape[d] == 1 || tensor.shape[d] == shape[d];
        tensor.format == Format::F32 && tensor.is_aligned() && (0..4).all(fits)
    };
    let [rows, _, channels, samples] = op.output.shape;
    let per_row =
        [rows, 1, if op.routes.is_some() { op.weights.shape[2] } else { channels }, samples];
    let affines = [&op.affine].into_iter().chain(op.gate_matmul().map(|(_, affine)| affine));
    require(
        affines
            .flat_map(|affine| affine.scale.iter().chain(&affine.bias))
            .all(|tensor| repeats_over(tensor, per_row)),
        "a scale or bias that is not F32 or differs between tokens",
    )?;
    require(
        op.addend.is_none_or(|addend| {
            repeats_over(&addend, op.output.shape)
                && op.routes.is_none()
                && op.gate_values().is_none()
        }),
        "an addend that is not F32, does not broadcast, or follows routes or a gate's values",
    )?;
    require(
        !op.squares_relu || op.gate.is_none() && op.addend.is_none(),
        "a squared RELU beside a gate or an addend",
    )?;
    require(
        op.gate_values().is_none_or(|values| {
            repeats_over(values, op.output.shape)
                && values.shape == op.output.shape
                && values.is_packed()
        }),
        "a gate's values that are not laid out as the output",
    )
}

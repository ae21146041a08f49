//! How heads are dealt to threads.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Standing, Tensor};

use crate::common::Teams;
use crate::common::checks::{require, require_float, require_list};
use crate::common::items::{FEW_ELEMENTS, ItemPlan, MAX_ITEMS, THREADS, float_width};
use crate::copy::SetRows;
use crate::fused::heads::{Heads, HeadsPart};
use crate::rope::RopeParameters;

/// The most parts in one launch.
pub const HEADS_PARTS: usize = 3;

/// A thread has two vectors of a head.
const WIDTH: u64 = 8;

/// With more, a batch of 512 tokens would not fill the card.
const MOST_ROUNDS: u64 = 4;

impl HeadsPart {
    /// The part that copies `input` to `output`.
    pub fn new(input: Tensor, output: Tensor) -> Self {
        Self {
            input,
            epsilon: None,
            weight: None,
            rotation: None,
            factor: 1.0,
            indices: None,
            output,
        }
    }

    /// The part that does what `op` does, if there is one.
    pub fn of_rows(op: &SetRows) -> Option<Self> {
        // With nothing to share, any run of a row may count as a head.
        let Tensor { shape: [columns, tokens, ..], strides: [element, row, ..], .. } = op.rows;
        let (shape, strides) =
            ([WIDTH, columns / WIDTH, tokens, 1], [element, WIDTH * element, row, 0]);
        let heads = Tensor { shape, strides, ..op.rows };
        Self::new(heads, heads).followed_by(op)
    }

    /// The part that writes where `op` would, if the rows of `op` are the tokens of our output.
    pub fn followed_by(self, op: &SetRows) -> Option<Self> {
        let (ours, SetRows { rows, indices, output: cache }) = (self.output, op);
        let [size, heads, tokens, streams] = ours.shape;
        let [element, head, token, _] = ours.strides;
        let is_ours = (rows.address, rows.format) == (ours.address, ours.format)
            && (rows.shape, streams) == ([size * heads, tokens, 1, 1], 1)
            && rows.strides[..2] == [element, token]
            && (head == size * element || heads == 1);
        let fits = (cache.shape[0], cache.planes()) == (rows.shape[0], 1)
            && indices.shape == [tokens, 1, 1, 1];
        let [element, row, ..] = cache.strides;
        let (shape, strides) =
            ([size, heads, cache.shape[1], 1], [element, size * element, row, 0]);
        let output = Tensor { shape, strides, ..*cache };
        (is_ours && fits).then_some(Self { indices: Some(*indices), output, ..self })
    }

    /// All that it reads.
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        let rotation = self.rotation.iter();
        [&self.input]
            .into_iter()
            .chain(self.weight.iter().map(|weight| &weight.tensor))
            .chain(rotation.flat_map(|r| [&r.positions].into_iter().chain(&r.frequency_factors)))
            .chain(&self.indices)
    }

    /// How many heads of a token a team takes in turn. Their angles cost more than their traffic.
    pub fn rounds(&self) -> u64 {
        let most = if self.input.elements() > FEW_ELEMENTS { MOST_ROUNDS } else { 1 };
        (1..=most).rfind(|&rounds| self.input.shape[1].is_multiple_of(rounds)).unwrap_or(1)
    }

    /// The teams that share its heads.
    pub fn teams(&self) -> Teams {
        let lanes = (self.input.shape[0] / WIDTH).next_power_of_two();
        Teams {
            count: self.input.rows() / self.rounds(),
            lanes: lanes.try_into().unwrap_or(u32::MAX),
        }
    }

    /// How many of the launch's blocks, which have `threads` each, work on this part.
    pub fn blocks(&self, threads: u32) -> u64 {
        let Teams { count, lanes } = self.teams();
        count.div_ceil((threads / lanes).into())
    }

    fn check(&self, caps: &Caps) -> Result<(), Refusal> {
        let Self { input, output, .. } = self;
        let [size, _, tokens, _] = input.shape;
        require_float("output", output)?;
        let has_vectors = float_width(&[input]) > 1
            && size.is_multiple_of(WIDTH)
            && output.has_packed_rows()
            && output.rows_aligned_to(output.format.row_bytes(WIDTH / 2));
        require(has_vectors, "heads that are not whole, aligned vectors")?;
        // A norm over several warps would put a barrier in the loop over heads, and with one there
        // the results are wrong on Intel's CPU device.
        let most_lanes = if self.epsilon.is_some() { caps.warp_size } else { THREADS };
        require(self.teams().lanes <= most_lanes, "heads that are too long")?;
        let is_countable = (1..=MAX_ITEMS).contains(&input.rows()) && output.shape[2] <= MAX_ITEMS;
        require(is_countable, "more than 2^31 rows")?;
        let matches =
            |d: usize| input.shape[d] == output.shape[d] || d == 2 && self.indices.is_some();
        require((0..4).all(matches), "operands of different shapes")?;
        if let Some(weight) = &self.weight {
            let is_row =
                weight.tensor.shape == [size, 1, 1, 1] && float_width(&[&weight.tensor]) > 1;
            require(is_row && self.epsilon.is_some(), "a weight that is not one row of a norm")?;
        }
        if let Some(rotation) = &self.rotation {
            let RopeParameters { offset, dimensions, .. } = RopeParameters::of(rotation, input)?;
            let is_whole = u64::from(offset | dimensions).is_multiple_of(WIDTH);
            require(is_whole, "a rotation that ends inside a vector")?;
        }
        let Some(indices) = &self.indices else { return Ok(()) };
        let format = if indices.format == Format::I32 { Format::I32 } else { Format::I64 };
        require_list("indices", indices, format, tokens)
    }
}

pub(super) fn kernel() -> Kernel {
    Kernel::new("fused/heads/heads.h", "prepare_heads", THREADS)
}

pub(super) fn heads(Heads { parts }: &Heads, caps: &Caps) -> Result<ItemPlan, Refusal> {
    require((1..=HEADS_PARTS).contains(&parts.len()), "too many parts")?;
    parts.iter().try_for_each(|part| part.check(caps))?;
    let blocks: u64 = parts.iter().map(|part| part.blocks(THREADS)).sum();
    require(blocks <= MAX_ITEMS, "more than 2^31 blocks")?;
    let geometry = Geometry { blocks: blocks as u32, threads: THREADS, shared_bytes: 0 };
    let lanes = parts[0].teams().lanes;
    Ok(ItemPlan { standing: Standing::Preferred, kernel: kernel(), geometry, width: WIDTH, lanes })
}
